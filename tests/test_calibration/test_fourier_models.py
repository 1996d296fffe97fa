"""Declared Fourier models, and what a posterior prices."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import calib
from calib import pricing
from case_studies.studies._simulated_chain import MARKET, as_quotes, simulated_chain
from tests import problems

HESTON = np.array([0.025, 2.0, 0.045, 0.7, -0.7])
NOISE = calib.Gaussian(units="spread")


@pytest.mark.parametrize(
    ("name", "process", "truth"),
    [
        ("merton", pricing.MERTON, [0.13, 0.5, -0.15, 0.12]),
        ("variance-gamma", pricing.VARIANCE_GAMMA, [0.18, 0.05, -0.4]),
        pytest.param("bates", pricing.BATES, [*HESTON, 0.3, -0.15, 0.1], marks=pytest.mark.verify),
    ],
)
def test_recovers_its_own_parameters(name, process, truth):
    quotes = as_quotes(simulated_chain(truth, np.random.default_rng(0), process, discrepancy=0))
    fit = calib.Calibration(name, quotes, NOISE).fit(seed=0, predictive=False)
    summary = fit.summary.loc[list(process.parameters)]
    assert fit.diagnostics.converged and np.all(
        np.abs(summary["mean"] - truth) < 3.5 * summary["sd"]
    )


def test_one_expiry_with_tiny_prices_leaves_kappa_and_theta_open():
    strikes = np.linspace(55, 150, 60)
    calls = calib.Contracts(strikes > 100, strikes, 0.1, "european")
    prices = calib.fourier_price(
        calls, calib.Market(100), pricing.HESTON, [0.04, 1.5, 0.04, 0.5, -0.7]
    )
    prices = np.maximum(prices * (1 + 0.003 * np.random.default_rng(0).standard_normal(60)), 1e-9)
    table = pd.DataFrame(
        {"type": np.where(strikes > 100, "call", "put"), "strike": strikes, "price": prices}
    )
    facts = {"spot": 100, "rate": 0.0, "dividend_yield": 0.0, "exercise": "european"}
    fit = calib.Calibration("heston", calib.read_quotes(table.assign(maturity=0.1), **facts)).fit(
        seed=0, draws=150, chains=2
    )
    assert prices.min() == 1e-9 and fit.summary.loc["rho", "mean"] == pytest.approx(-0.7, abs=0.05)
    assert "kappa and theta are barely identified" in str(fit)


@pytest.mark.verify
def test_priors_reach_the_dax_fit(real_data):
    quotes = calib.read_quotes(real_data / "reference/dax_2002.csv", exercise="european")
    fit = calib.Calibration("heston", quotes).fit(seed=0, predictive=False)
    assert len(fit.problem.data) == 104 and fit.summary.loc["xi", "q95"] > 3.36
    assert fit.summary.loc["kappa", "q05"] < 15.7 < fit.summary.loc["kappa", "q95"]


def test_american_quotes_have_their_premium_removed():
    market = calib.Market(100.0, 0.08)
    table = problems.chain_table(calib.Surface(), [0.25], strikes=9, market=market)
    model = calib.Merton(jump_rate=0.0, jump_mean=0.0, jump_sd=0.1)
    fit = calib.Calibration(
        model, calib.read_quotes(table, rate=0.08, dividend_yield=0), NOISE
    ).fit(seed=0)
    assert fit.summary.loc["volatility", "mean"] == pytest.approx(0.25, abs=6e-4)
    assert "premium removed by the PDAS solver" in calib.fit_report(fit).html()
    put = calib.Contracts("put", 112, 0.8, "american")
    assert fit.price(put)["price"][0] == pytest.approx(calib.price(put, market, 0.25)[0], abs=0.03)


def test_greeks_meet_the_closed_forms():
    quotes = as_quotes(simulated_chain([0.2], np.random.default_rng(0), pricing.BLACK_SCHOLES, 0))
    fit = calib.Calibration("black-scholes", quotes, NOISE).fit(seed=0)
    strike, years, spot, sigma = np.array([4700, 5300]), 0.6, MARKET.spot, 0.2
    priced = fit.price(calib.Contracts("call", strike, years, "european"), greeks=True)
    d = np.log(MARKET.forward(years) / strike) / (sigma * years**0.5) + 0.5 * sigma * years**0.5
    share, cash = (
        np.exp(-0.015 * years),
        strike * MARKET.discount(years) * stats.norm.cdf(d - sigma * years**0.5),
    )
    vega, delta = spot * share * stats.norm.pdf(d) * years**0.5, share * stats.norm.cdf(d)
    expected = {
        "implied_vol": np.full(2, sigma),
        "delta": delta,
        "gamma": vega / (spot**2 * sigma * years),
        "vega": vega,
        "theta": -vega * sigma / (2 * years) - 0.04 * cash + 0.015 * spot * delta,
    }
    for name, values in expected.items():
        assert priced[name].to_numpy() == pytest.approx(values, rel=3e-3), name
        assert (priced[f"{name}_q05"] < priced[f"{name}_q95"]).all()


def test_a_fixed_parameter_outside_its_domain_is_refused():
    quotes = as_quotes(simulated_chain(HESTON, np.random.default_rng(0)))
    with pytest.raises(calib.InputError, match="rho of heston cannot be -2"):
        calib.Calibration(calib.Heston(rho=-2), quotes)
    with pytest.raises(
        calib.InputError, match=r"Heston has no parameter 'kapa'. Did you mean 'kappa'"
    ):
        calib.Heston(kapa=1)
