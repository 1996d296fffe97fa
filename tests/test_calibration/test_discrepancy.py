"""Intervals under a model that is wrong."""

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats

import calib
from calib.bayes._field import Field, Places
from calib.calibration import clustered_error, subset
from case_studies.studies._simulated_chain import as_quotes, simulated_chain
from tests.problems import chain_table

TRUTH = np.array([0.025, 2.0, 0.045, 0.7, -0.7])


def test_field_equals_dense_gaussian_algebra():
    rng = np.random.default_rng(0)
    maturity = np.append(np.repeat([0.1, 0.3, 1.0], 9), [0.3, 0.5])
    everywhere = Places.of(rng.uniform(-3, 2, 29), maturity, rng.uniform(0.001, 0.003, 29))
    settings = np.log([0.01, 1.0, 1.5, 0.2, 1.5, 1.2, 0.5, 0.001, 0.002])
    whole, field = (
        Field(settings, everywhere).covariance_of(np.eye(29)),
        Field(settings, everywhere[:27]),
    )
    known, errors = whole[:27, :27], 0.01 * rng.standard_normal((2, 27))
    precision = np.linalg.inv(known)

    density = stats.multivariate_normal(cov=known).logpdf(errors[0])
    assert field.evidence(errors[:1].T).value == pytest.approx(density + 13.5 * np.log(2 * np.pi))
    tangents = rng.standard_normal((27, 2))
    gradient, information = field.evidence(np.column_stack([tangents, errors[0]])).slopes()
    pulled = precision @ tangents
    restricted = precision - pulled @ np.linalg.solve(tangents.T @ pulled, pulled.T)
    nudged = [Field(settings + step, everywhere[:27]) for step in 1e-6 * np.eye(9)]
    changes = np.array([each.covariance_of(np.eye(27)) - known for each in nudged]) / 1e-6
    moved = changes @ restricted @ errors[0]
    expected = 0.5 * (moved @ restricted @ errors[0] - np.tensordot(changes, restricted))
    assert gradient == pytest.approx(expected, rel=1e-3)
    assert information == pytest.approx(0.5 * moved @ restricted @ moved.T, rel=1e-3)
    means, deviations = field.left_out(errors)
    assert means == pytest.approx(errors - errors @ precision / np.diag(precision))
    assert deviations == pytest.approx(np.diag(precision) ** -0.5)
    means, deviations = field.predict(field.weights(errors), everywhere[27:])
    gains = precision @ whole[:27, 27:]
    assert means == pytest.approx(errors @ gains)
    assert deviations**2 == pytest.approx(np.diag(whole[27:, 27:] - whole[27:, :27] @ gains))


@pytest.fixture(scope="module")
def quotes():
    return as_quotes(simulated_chain(TRUTH, np.random.default_rng(0)))


@pytest.fixture(scope="module")
def fit(quotes):
    return calib.Calibration("heston", quotes).fit(seed=0)


def least_squares(problem, start):
    """The least root mean square error in implied volatility, and that at `start`."""
    book, operator = problem.data, problem.operator

    def errors(x):
        return np.nan_to_num(book.implied(operator.batch([x])[0].clip(0, 1e9))) - book.volatilities

    best = optimize.least_squares(errors, start, diff_step=1e-4, x_scale=np.abs(start), max_nfev=30)
    return np.sqrt((best.fun**2).mean()), np.sqrt((errors(start) ** 2).mean())


def test_covers_the_truth_where_independent_noise_is_confidently_wrong(quotes, fit):
    narrow = calib.Calibration("heston", quotes, calib.Gaussian(units="implied-vol")).fit(seed=0)
    errors = [np.abs(f.summary["mean"][:5] - TRUTH) / f.summary["sd"][:5] for f in (fit, narrow)]
    assert fit.diagnostics.converged and errors[0].max() < 3 < errors[1].max()
    least, found = least_squares(fit.problem, fit.summary["mean"].to_numpy())
    assert found <= 1.25 * least
    ranking = calib.calibration.rank_models({"narrow": narrow, "wide": fit})
    assert ranking["model"][0] == "wide"


def test_hold_out_reports_coverage_and_shifts(fit):
    held = calib.hold_out(fit, "strikes")
    assert len(held.quotes) == len(fit.fitted) and 0.8 < held.summary["coverage"] < 0.98
    assert held.summary["half_width"] < 0.15 and held.shifts.abs().max().max() < 1
    assert "Held-out strikes" in calib.fit_report(fit, held_out=held).html()
    with pytest.raises(calib.InputError, match="Did you mean 'wings'"):
        calib.hold_out(fit, "wing")


def test_intervals_widen_away_from_the_quotes_and_survive_saving(fit, tmp_path):
    contracts = calib.Contracts(
        "put", [4800, 4800, 4800, 2800], [78 / 365, 0.33, 5.0, 78 / 365], "european"
    )
    priced = fit.price(contracts)
    widths = priced["implied_vol_q95"] - priced["implied_vol_q05"]
    assert widths[0] < widths[1] < widths[2] and widths[3] > 5 * widths[0]
    fit.save(tmp_path / "fit.nc")
    pd.testing.assert_frame_equal(calib.load(tmp_path / "fit.nc").price(contracts), priced)


def test_a_fit_to_listed_quotes_prices_lookbacks():
    table = chain_table(calib.Surface(), [0.25])
    fit = calib.Calibration("black-scholes", calib.read_quotes(table, rate=0.04)).fit(seed=0)
    lookback = calib.LookbackContracts(100, 104, 0.4)
    true = calib.price(lookback, calib.Market(100, 0.04, 0.01), 0.25)[0]
    priced = fit.price(lookback, draws=200).iloc[0]
    assert fit.problem.noise.learns and priced["price_q05"] < priced["price"] < priced["price_q95"]
    assert priced["price"] == pytest.approx(true, abs=0.06)


@pytest.mark.verify
def test_coverage_on_200_simulated_chains():
    rng, parameters, prices = np.random.default_rng(1), [], []
    for seed in range(200):
        truth = TRUTH * np.append(np.exp(rng.normal(0, 0.25, 4)), rng.uniform(0.7, 1.15))
        table = simulated_chain(truth, rng)
        held = (table["expiry"] == rng.choice(table["expiry"].unique())) | (
            rng.random(len(table)) < 0.1
        )
        fit = calib.Calibration("heston", as_quotes(table[~held])).fit(
            seed=seed, draws=200, predictive=False
        )
        parameters.append((fit.summary["q05"] < truth) & (truth < fit.summary["q95"]))
        priced, mids = (
            fit.price(table[held], draws=400),
            table[held][["bid", "ask"]].mean(axis=1).to_numpy(),
        )
        prices.append(((priced["price_q05"] < mids) & (mids < priced["price_q95"])).mean())
    print(
        f"\nparameters {np.mean(parameters):.1%} {np.mean(parameters, axis=0)}, prices "
        f"{np.mean(prices):.1%}"
    )
    assert 0.85 <= np.mean(parameters) <= 0.95 and 0.85 <= np.mean(prices) <= 0.95


SPX = {
    "cboe_spx_2023-09-14": {},
    "long_spx_2019-06-07": {},
    "optionmetrics_spx_2005-09-15": {"spot": 1227.73},
    "yfinance_spx_2025-05-23": {
        "spot": 5802.82,
        "rate": 0.043,
        "dividend_yield": 0.011,
        "date": "2025-05-23",
    },
}


@pytest.fixture(scope="module")
def spx(real_data):
    return {
        k: calib.read_quotes(real_data / f"data/chains/{k}.csv", **facts)
        for k, facts in SPX.items()
    }


@pytest.mark.verify
@pytest.mark.parametrize(
    ("kind", "least", "most"),
    [("strikes", 0.82, 0.97), ("expiries", 0.82, 0.97), ("wings", 0.7, 1.0)],
)
def test_coverage_on_real_spx(spx, kind, least, most):
    found = {}
    for name, noise in ("default", None), ("independent", calib.Gaussian(units="implied-vol")):
        fits = {
            k: calib.Calibration("heston", q, noise).fit(seed=0, predictive=False)
            for k, q in spx.items()
        }
        scores = pd.concat(
            [calib.hold_out(fit, kind).scores.assign(file=k) for k, fit in fits.items()]
        )
        scores = scores[scores["fold"] != "call wing"]
        groups = scores.groupby(["file", "maturity"])["covered"].agg(quotes="size", coverage="mean")
        found[name] = coverage, width = scores["covered"].mean(), scores["half_width"].median()
        print(
            f"\n{kind}, {name}: coverage {coverage:.1%} ± "
            f"{clustered_error(groups):.1%}, half-width {width:.3f}, "
            f"score {scores['score'].mean():.3f}; by file "
            f"{scores.groupby('file')['covered'].mean().round(2).tolist()}"
        )
    assert least <= found["default"][0] <= most
    assert kind != "expiries" or found["default"][1] <= max(0.2, found["independent"][1] / 3)


@pytest.mark.verify
@pytest.mark.parametrize("name", SPX)
def test_bare_heston_stays_near_least_squares(spx, name):
    problem = calib.Calibration("heston", spx[name])
    mean = problem.fit(seed=0, predictive=False).summary["mean"].to_numpy()
    least, found = least_squares(problem, mean)
    print(f"\n{name}: RMSE {100 * found:.2f} is {found / least:.2f} of the least")
    assert found <= 1.25 * least


@pytest.mark.verify
@pytest.mark.parametrize("name", SPX)
@pytest.mark.parametrize(
    "split",
    ["half a year", pytest.param("median", marks=pytest.mark.xfail(reason="docs/benchmarks.md"))],
)
def test_fits_to_short_and_long_expiries_overlap(spx, name, split):
    problem = calib.Calibration("heston", spx[name])
    longest = np.median(problem.data.expiries) if split == "median" else 0.5
    short = problem.scales.maturity <= longest
    early, late = (
        subset(problem, rows).fit(seed=0, predictive=False).summary for rows in (short, ~short)
    )
    overlap = (early["q05"] < late["q95"]) & (late["q05"] < early["q95"])
    print(f"\n{name}, {split}: apart: {list(overlap.index[~overlap])}")
    assert overlap.all()
