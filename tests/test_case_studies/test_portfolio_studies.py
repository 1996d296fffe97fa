import numpy as np
import pandas as pd
import pytest

from case_studies.studies import _cardinality, _portfolio
from tests.test_portfolio import markets


def _written(outcome, name, folder):
    outcome.files[name](folder / name)
    return pd.read_csv(folder / name)


def test_the_cardinality_study_writes_a_valid_frontier_in_the_files_order(tmp_path, monkeypatch):
    monkeypatch.setattr(_cardinality, "_QUICK", (2, 1))
    estimates = markets.annual(13)
    (tmp_path / "port.txt").write_text(markets.orlib_text(estimates))
    outcome = _cardinality.run(tmp_path / "port.txt", True, 0)
    table = _written(outcome, "frontier.csv", tmp_path)
    levels, weights = table.pop("risk_weight").to_numpy(), table.to_numpy()
    assert levels == pytest.approx(np.linspace(0, 1, 50)) and weights.shape == (50, 13)
    assert ((weights >= 0.01).sum(axis=1) == 10).all() and ((weights == 0).sum(axis=1) == 3).all()
    variances = ((weights @ estimates.covariance) * weights).sum(axis=1)
    costs = levels * variances - (1 - levels) * (weights @ estimates.mean)
    assert outcome.summary["objective"] == pytest.approx(costs, abs=1e-8)
    excess = {name: each["mean_excess"] for name, each in outcome.summary["methods"].items()}
    assert (
        0 == excess["Swarm and finish"] < excess["Swarm alone"] < excess["Random portfolios"] / 10
    )


@pytest.mark.verify
def test_the_cardinality_study_without_data_says_that_it_simulates():
    assert "simulated" in _cardinality.run(None, True, 0).page.html()


@pytest.mark.verify
@pytest.mark.parametrize(("number", "error"), [(1, 1.0956), (2, 2.3131), (3, 0.8467)])
def test_the_cardinality_study_on_or_library(real_data, number, error):
    outcome = _cardinality.run(real_data / "data" / "orlib" / f"port{number}.txt", False, 0)
    assert outcome.summary["methods"]["Swarm and finish"]["mean_error"] == pytest.approx(
        error, abs=2e-4
    )
    assert [finding.level for finding in outcome.page.findings[:2]] == ["good", "good"]


@pytest.mark.parametrize("seeds", [2, pytest.param(10, marks=pytest.mark.verify)])
def test_the_portfolio_study_tests_both_claims(tmp_path, monkeypatch, seeds):
    if seeds < 10:
        monkeypatch.setattr(_portfolio, "_QUICK", (36, seeds))
        monkeypatch.setattr(_portfolio, "_RATES", (10.0,))
    outcome = _portfolio.run(None, True, 0)
    runs = _written(outcome, "runs.csv", tmp_path).groupby(["objective", "trainer"])["mean_gap"]
    assert list(runs.size()) == [seeds] * 8
    for row in outcome.summary["trainers"]:
        assert row["median_gap"] == pytest.approx(runs.median()[row["objective"], row["trainer"]])
    last = _written(outcome, "frontier.csv", tmp_path).iloc[-1]
    assert last[outcome.summary["levelling"]["last_asset"]] == 1
    assert outcome.summary["levelling"]["agrees"]
    assert all("paper" in finding.headline for finding in outcome.page.findings[:3])
