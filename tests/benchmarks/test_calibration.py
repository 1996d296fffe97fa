"""Whole fits under the default noise. Only convergence and fit are asserted."""

import time
import tracemalloc

import numpy as np
import pytest
import QuantLib as ql

import calib
from case_studies.studies._simulated_chain import as_quotes, simulated_chain
from tests.benchmarks.timing import show
from tests.peers import TODAY
from tests.problems import real_chain

pytestmark = pytest.mark.bench


def timed(function):
    began = time.perf_counter()
    return function(), time.perf_counter() - began


def levenberg_marquardt(book):
    """QuantLib's least squares in implied volatility, and its time without building the helpers."""
    days, day_count, market = np.arange(0, 2500, 10), ql.Actual365Fixed(), book.market
    rate, dividend = (
        ql.YieldTermStructureHandle(
            ql.DiscountCurve(
                [TODAY + int(d) for d in days], np.exp(-c.integral(days / 365)).tolist(), day_count
            )
        )
        for c in (market.rate, market.dividend_yield)
    )
    spot = ql.QuoteHandle(ql.SimpleQuote(market.spot))
    model = ql.HestonModel(ql.HestonProcess(rate, dividend, spot, 0.02, 2.5, 0.02, 0.8, -0.5))
    engine, helpers = ql.AnalyticHestonEngine(model, 64), []
    for row in book.table.itertuples():
        helpers.append(
            ql.HestonModelHelper(
                ql.Period(round(365 * row.maturity), ql.Days),
                ql.NullCalendar(),
                market.spot,
                row.strike,
                ql.QuoteHandle(ql.SimpleQuote(row.implied_vol)),
                rate,
                dividend,
                ql.BlackCalibrationHelper.ImpliedVolError,
            )
        )
        helpers[-1].setPricingEngine(engine)
    criteria = ql.EndCriteria(200, 20, 1e-6, 1e-6, 1e-6)
    _, seconds = timed(lambda: model.calibrate(helpers, ql.LevenbergMarquardt(), criteria))
    return model.kappa(), seconds


def test_heston_posterior_against_quantlibs_single_point(real_data, pinned):
    path = real_data / "data/chains/cboe_spx_2023-09-14.csv"
    whole = calib.Calibration("heston", calib.read_quotes(path, expiries="monthly"))
    whole.fit(seed=0, draws=50)
    quotes = calib.calibration.subset(whole, np.arange(len(whole.data)) % 3 > 0).quotes
    kappa, theirs = levenberg_marquardt(calib.Calibration("heston", quotes).data)
    for predictive, name, target in (
        (False, "posterior", ">= 2"),
        (True, "with its predictive groups", ""),
    ):
        fit, ours = timed(
            lambda p=predictive: calib.Calibration("heston", quotes).fit(
                seed=0, draws=360, predictive=p
            )
        )
        assert fit.diagnostics.converged and fit.diagnostics.ess_bulk >= 1000
        assert fit.summary.loc["kappa", "q05"] < kappa < fit.summary.loc["kappa", "q95"]
        detail = f"{ours:.2f} s and {theirs:.2f} s, {len(quotes.table):,} quotes"
        show(f"Heston {name}, against QuantLib's point", theirs / ours, target, detail)


def test_scaling_with_the_discrepancy(pinned):
    for strikes in 30, 286, 2860:
        quotes = as_quotes(
            simulated_chain([0.025, 2, 0.045, 0.7, -0.7], np.random.default_rng(0), strikes=strikes)
        )
        fit, seconds = timed(lambda q=quotes: calib.Calibration("heston", q).fit(seed=0))
        tracemalloc.start()
        calib.Calibration("heston", quotes).fit(seed=0)
        peak = tracemalloc.get_traced_memory()[1] / 1e6
        tracemalloc.stop()
        assert fit.diagnostics.converged
        show(
            f"seconds for Heston on {len(fit.problem.data):,} quotes",
            seconds,
            "",
            f"{peak:.0f} MB of arrays",
        )


@pytest.mark.parametrize("name", ["nvda", "spy"])
def test_local_vol_on_all_cores(real_data, name):
    problem = real_chain(real_data, name)
    if name == "nvda":
        problem.with_quotes(problem.quotes).fit(seed=1, draws=50)  # compiles
    fit, seconds = timed(lambda: problem.fit(seed=0))
    inside = calib.calibration.quality(fit.fitted)["inside_bid_ask"]
    assert fit.diagnostics.converged and inside >= 0.8
    checks = fit.diagnostics
    detail = f"{len(problem.data)} quotes, {inside:.0%} inside, "
    detail += f"ESS {checks.ess_bulk:.0f}, R-hat {checks.r_hat:.3f}"
    show(f"seconds for local-vol on {name}", seconds, "", detail)
