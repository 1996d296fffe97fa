import json
from pathlib import Path

import arviz as az
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import calib
from case_studies.studies._lookback_examples import EXAMPLE_1, EXAMPLE_2, NOISES
from tests import problems


@pytest.mark.parametrize("noise", NOISES)
@pytest.mark.parametrize("example", [*EXAMPLE_1, EXAMPLE_2], ids=lambda example: example.name)
def test_papers_examples_are_recovered_and_agree_with_quadrature(example, noise):
    problem = example.problem(noise)
    fit = problem.fit(seed=0)
    assert fit.diagnostics.converged
    assert np.all(np.abs(fit.summary["mean"] - np.array(example.truth)) < 3 * fit.summary["sd"])
    problems.assert_agrees(fit.summary, *problems.exact_moments(problem))


@pytest.fixture(scope="module")
def fit():
    table = problems.chain_table().assign(spot=100.6)
    return calib.Calibration("local-vol", calib.read_quotes(table, rate=0.04)).fit(seed=0)


def test_local_vol_recovers_spot_and_surface(fit):
    assert fit.diagnostics.converged
    assert fit.summary.loc["spot", "mean"] == pytest.approx(100, abs=0.06)
    assert fit.fitted["model_price"].between(fit.fitted["bid"], fit.fitted["ask"]).mean() > 0.9
    surface, places = fit.problem.model.surface, np.array([-0.1, 0.0, 0.08])
    found = surface.design(0.2, places) @ fit.values()["local_vol"].mean(axis=0).ravel()
    true = problems.SMILE.design(0.2, places) @ problems.SMILE_WEIGHTS
    assert found == pytest.approx(true, abs=0.02)
    assert len(fit.fitted) + len(fit.problem.left_out) == len(fit.problem.quotes.table)


def test_prices_new_contracts_in_the_order_given(fit):
    contracts = pd.DataFrame(
        {
            "type": ["put", "call", "put"],
            "strike": [93.3, 104.1, 111],
            "maturity": [0.29, 0.1, 0.29],
        }
    )
    true = calib.price(
        calib.Contracts(*contracts.to_numpy().T, "american"),
        calib.Market(100, 0.04, 0.01),
        problems.SMILE_WEIGHTS,
        problems.SMILE,
    )
    priced = fit.price(contracts)
    assert priced["price"].to_numpy() == pytest.approx(true, abs=0.06)
    assert (priced["price_q05"] < priced["price"]).all() and (
        priced["price"] < priced["price_q95"]
    ).all()


def test_saves_and_loads_whole(fit, tmp_path):
    fit.save(tmp_path / "posterior.nc")
    loaded = calib.load(tmp_path)
    for name in "model", "noise", "carry":
        assert getattr(loaded.problem, name) == getattr(fit.problem, name)
    pd.testing.assert_frame_equal(loaded.fitted, fit.fitted)
    assert loaded.idata.attrs["seed"] == 0 and "pymc" in json.loads(loaded.idata.attrs["versions"])
    assert np.isfinite(az.loo(az.from_netcdf(tmp_path / "posterior.nc")).elpd)


def test_a_users_functions_are_saved_as_a_table(tmp_path):
    quotes = problems.lookback_problem().quotes
    model = calib.TermStructure([lambda t: 1.0, lambda t: np.exp(-3 * t)])
    fit = calib.Calibration(model, quotes, calib.Gaussian(sigma=0.1)).fit(seed=0)
    fit.save(tmp_path / "fit.nc")
    loaded, contract = calib.load(tmp_path / "fit.nc"), calib.LookbackContracts(100, 107, 0.8)
    assert isinstance(loaded.problem.model.basis, calib.Tabulated)
    pd.testing.assert_frame_equal(loaded.price(contract), fit.price(contract), rtol=1e-5)


def test_damaged_and_foreign_files_are_refused(fit, tmp_path):
    path = tmp_path / "fit.nc"
    fit.save(path)
    changed = xr.load_datatree(path)
    changed.attrs["declaration"] = changed.attrs["declaration"].replace(
        "local-vol", "black-scholes"
    )
    changed.to_netcdf(tmp_path / "changed.nc")
    xr.Dataset({"x": 1}).to_netcdf(tmp_path / "foreign.nc")
    (tmp_path / "cut.nc").write_bytes(path.read_bytes()[:50_000])
    causes = {
        "changed": "damaged",
        "foreign": "not saved by",
        "cut": "not a whole",
        "no": "no saved",
    }
    for name, cause in causes.items():
        with pytest.raises(calib.InputError, match=cause):
            calib.load(tmp_path / f"{name}.nc")


def test_fixed_parameters_and_mixed_contracts():
    listed = problems.chain_table(calib.Surface(), [0.25], strikes=5).drop(
        columns=["date", "expiry"]
    )
    listed["maturity"] = np.repeat(np.tile([36, 106, 197], 5), 2) / 365
    lookback = calib.price(
        calib.LookbackContracts(100, 105, 0.5), calib.Market(100, 0.04, 0.01), 0.25
    )
    row = {
        "type": "lookback_put",
        "exercise": "american",
        "spot": 100,
        "running_max": 105,
        "maturity": 0.5,
    }
    table = pd.concat(
        [pd.DataFrame([row | {"bid": lookback[0] - 0.05, "ask": lookback[0] + 0.05}]), listed]
    )
    quotes = calib.read_quotes(table, rate=0.04, dividend_yield=0.01)
    fit = calib.Calibration("black-scholes", quotes, calib.Gaussian(0.4, "spread")).fit(seed=0)
    assert fit.summary.loc["volatility", "mean"] == pytest.approx(0.25, abs=1e-3)
    assert fit.fitted["model_price"].iloc[-1] == pytest.approx(lookback[0], abs=0.05)


def test_student_noise_ignores_a_stale_quote():
    table = problems.lookback_table(noise=0.02, count=21)
    table.loc[4, "price"] += 3
    quotes = calib.read_quotes(table, rate=0.03, dividend_yield=0.01)
    fit = calib.Calibration("term-structure", quotes, calib.StudentT(freedom=3)).fit(seed=0)
    assert fit.summary["mean"].iloc[:2].to_numpy() == pytest.approx(
        problems.LOOKBACK_TRUTH, abs=2e-3
    )


def test_verdict_names_what_the_quotes_cannot_identify():
    model = calib.TermStructure(calib.Piecewise([0.5, 2.0]))
    fit = calib.Calibration(model, problems.lookback_problem().quotes, calib.Gaussian(0.05)).fit(
        seed=0
    )
    assert "weights[2] is barely identified" in fit.findings[2].detail


@pytest.mark.parametrize(
    ("declare", "message"),
    [
        (lambda: calib.BlackScholes(volatilty=0.2), "Did you mean 'volatility'"),
        (lambda: "local-vol", "does not price lookback"),
        (lambda: calib.TermStructure(calib.Polynomial(1), [0.1, -0.3]), "goes negative"),
        (lambda: calib.TermStructure(weights=calib.Prior("Lognorml")), "Did you mean 'LogNormal'"),
        (lambda: calib.TermStructure(weights=calib.Prior("Normal", sd=1)), "no setting 'sd'"),
        (lambda: calib.TermStructure(weights=calib.Prior("Normal", mu=[1, 2, 3])), "2 entries"),
        (lambda: calib.TermStructure(weights=calib.Prior("Normal", mu=-1, sigma=0.01)), "negative"),
        (lambda: calib.TermStructure(weights=calib.Prior("Normal", mu=0.2, sigma=-1)), "prior"),
        (lambda: calib.BlackScholes(0.2), "nothing to infer"),
    ],
)
def test_bad_declarations_name_their_cause(declare, message):
    with pytest.raises(calib.InputError, match=message):
        calib.Calibration(declare(), problems.lookback_problem().quotes, calib.Gaussian(0.1)).fit()


def test_a_stored_fit_of_format_1_opens_and_prices():
    fit = calib.load(Path(__file__).with_name("format_1.nc"))
    assert fit.summary["mean"].to_numpy() == pytest.approx(problems.LOOKBACK_TRUTH, abs=0.01)
    priced = fit.price(calib.LookbackContracts(100, 100, 0.5))
    assert priced["price"][0] == pytest.approx(problems.lookback_table(0)["price"][0], abs=0.1)
    assert "term-structure" in calib.fit_report(fit).html()
