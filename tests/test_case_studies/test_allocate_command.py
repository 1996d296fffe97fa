import json

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

from calib.runtime import InputError
from case_studies.cli import app
from portfolio import MeanVariance, allocate, ledoit_wolf_estimates
from tests.test_portfolio import markets

FAST = ["--inputs", "ledoit-wolf", "--points", "5"]


@pytest.fixture
def run(tmp_path):
    def invoke(prices, *options):
        prices.rename_axis("Date").to_csv(tmp_path / "prices.csv")
        arguments = ["allocate", tmp_path / "prices.csv", "--out", tmp_path / "out", *options]
        done = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
        assert done.exit_code == 0, done.output
        summary = json.loads((tmp_path / "out" / "summary.json").read_text("utf-8"))
        return pd.read_csv(tmp_path / "out" / "weights.csv", index_col="asset"), summary

    return invoke


@pytest.mark.filterwarnings("error:Glyph")
def test_the_default_run_on_an_awkward_file(run, tmp_path):
    prices = markets.prices(5, 260).rename(
        columns={"S4": "茅台", "S0": "=1+1", "S1": "<b>$\\x$</b>"}
    )
    weights, summary = run(prices.assign(S2=prices["S2"].iloc[130:], twin=prices["S3"]))
    assert list(weights.index) == ["'=1+1", "<b>$\\x$</b>", "S2", "S3", "茅台", "twin"]
    assert list(weights) == ["weight", "weight_q05", "weight_q95"]
    assert weights["weight"].sum() == pytest.approx(1) and weights.loc["twin", "weight"] == 0
    frontier = pd.read_csv(tmp_path / "out" / "frontier.csv")
    assert len(frontier) == 50 and frontier["volatility"].round(9).is_monotonic_decreasing
    assert frontier.iloc[:, 5:].sum(axis=1).to_numpy() == pytest.approx(1)
    assert set(summary["backtest"]) == {"this rule", "equal weights", "minimum variance"}
    page = (tmp_path / "out" / "report.html").read_text("utf-8")
    assert page.count("<img") == 4 and "<b>" not in page
    assert "twin (as S3)" in page and "Listed after the first date: S2" in page
    assert "cannot be drawn" in page and "0.1% of each trade" in page
    assert "short positions" not in page and "bend back" not in page and "CVaR" not in page


def test_the_weights_are_the_librarys_on_the_last_window(run):
    prices = markets.prices(6, 120)
    weights, summary = run(prices, *FAST, "--risk-weight", 0.9, "--window", 119, "--market", "S5")
    expected = allocate(ledoit_wolf_estimates(prices.iloc[1:], "S5"), MeanVariance(0.9))
    assert weights["weight"].to_numpy() == pytest.approx(expected.weights.to_numpy(), abs=1e-9)
    assert any(each["headline"] == "There is no backtest." for each in summary["findings"])


def test_a_target_under_rules_on_holdings(run):
    rules = ["--holdings", 3, "--min-position", 0.1, "--max-weight", 0.5, "--no-backtest"]
    weights, summary = run(markets.prices(7, 120), *FAST, *rules, "--target-volatility", 0.22)
    held = weights["weight"][weights["weight"] != 0]
    assert len(held) == 3 and held.between(0.1, 0.5).all()
    assert summary["portfolio"]["volatility"] <= 0.22 + 1e-12


def test_generated_paths_drive_cvar(run, tmp_path):
    paths = np.random.default_rng(0).normal(0, 0.04, (4, 200))
    pd.DataFrame(paths).add_prefix("path_").to_csv(tmp_path / "paths.csv", index=False)
    options = "--objective", "cvar", "--paths", tmp_path / "paths.csv", "--points", 3
    _, summary = run(markets.prices(4, 120), *options)
    assert summary["portfolio"]["volatility"] == pytest.approx(0.04 * 4**0.5, rel=0.35)
    assert "backtest" not in summary
    stated = f"CVaR over the paths' 4 periods is {summary['portfolio']['risk']:.2%}"
    assert stated in summary["findings"][0]["detail"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--max-weight", 0.1], "upper bounds of the 4 assets add up to 0.4"),
        (["--max-weight", 30], "as decimals"),
        (["--target-volatility", 15], "like 0.15"),
        (["--objective", "target-volatility"], "Give --target-volatility"),
        (["--target-volatility", 0.01, *FAST], "below the lowest"),
        (["--target-volatility", 0.2, "--risk-weight", 0.5], "does not apply"),
        (["--objective", "cvr"], "Did you mean 'cvar'"),
        (["--market", "SPX"], "no market column 'SPX'"),
        (["--max-holdings", 2, "--method", "exact"], "not convex"),
    ],
)
def test_bad_options_are_refused_and_nothing_is_written(run, tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        run(markets.prices(4, 40), *options)
    assert not (tmp_path / "out").exists()


def test_one_asset_is_refused(run):
    with pytest.raises(InputError, match=r"prices\.csv: A portfolio needs two assets"):
        run(markets.prices(1, 30))
