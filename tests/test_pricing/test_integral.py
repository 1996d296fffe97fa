"""The exercise boundary's integral equation, and the choice between it and the grids."""

import numpy as np
import pytest
import QuantLib as ql

import calib
from calib import Contracts, Market
from calib.pricing import black_scholes_price
from calib.pricing._integral.premium import put_premia
from tests import peers


@pytest.mark.parametrize("count", [150, pytest.param(3000, marks=pytest.mark.verify)])
def test_rows_with_their_own_markets_against_quantlib(count):
    """From a day to 40 years, with volatilities from 0.5% to 500% and rates up to 40%."""
    rng = np.random.default_rng(count)
    volatility, days = np.exp(rng.uniform(np.log([0.005, 1]), np.log([5, 14_600]), (count, 2))).T
    rate, dividend_yield = rng.uniform(0, 0.4, (2, count)) * rng.choice([1, 0.1, 1e-3], (2, count))
    maturity = days.round() / 365
    deviation = volatility * np.sqrt(maturity)
    spot = np.exp(rng.normal(size=count) * np.minimum(deviation, 1.5))
    contracts = Contracts(rng.random(count) < 0.5, 1.0, maturity, "american")
    found = black_scholes_price(contracts, spot, rate, dividend_yield, volatility)

    expected = np.empty(count)
    for i, market in enumerate(zip(spot, rate, dividend_yield, volatility, strict=True)):
        scheme = ql.QdFpAmericanEngine.highPrecisionScheme()
        engine = ql.QdFpAmericanEngine(peers.quantlib_process(*market), scheme)
        (expected[i],) = peers.quantlib_prices(peers.quantlib_options(contracts[i], engine))
    errors = np.abs(found - expected) / np.maximum(spot, 10 * expected)
    carry = np.array([rate, dividend_yield]) * maturity
    as_puts = np.where(contracts.is_call, carry[::-1], carry)
    accepted = ~np.isnan(put_premia(*as_puts, deviation, -contracts.sign * np.log(spot)))
    print(f"\n{accepted.mean():.0%} within {errors[accepted].max():.1e}, all {errors.max():.1e}")
    assert accepted.mean() > 0.8 and errors[accepted].max() < 2e-6 and errors.max() < 1e-5


def test_it_takes_ordinary_puts_and_declines_what_it_cannot_vouch_for():
    # Ordinary; no interest but a cost of borrowing; two boundaries; a drift of 50 deviations.
    rate, dividend_yield = np.array([[0.075, 0, -0.01, 0.0001], [0.05, -0.03, -0.04, 0.5]])
    premia = put_premia(rate, dividend_yield, np.array([0.25, 0.2, 0.1, 0.01]), np.zeros(4))
    assert np.isnan(premia).tolist() == [False, False, True, True]
    # Andersen, Lake and Offengenden (2016).
    european = calib.black_price("put", np.exp(0.025), 1, 1, 0.25, np.exp(-0.075))
    assert european + premia[0] == pytest.approx(0.08584935826712853, abs=2e-7)


@pytest.mark.parametrize(("rate", "dividend_yield"), [(0, -0.03), (0.04, -0.02), (-0.02, 0.03)])
def test_it_agrees_with_the_grid_at_negative_rates(rate, dividend_yield):
    contracts = Contracts([[True], [False]], [80, 100, 125], 1.5, "american")
    bent = calib.Curve([1, 2], [rate, rate + 1e-10])
    flat, grid = (calib.price(contracts, Market(100, r, dividend_yield), 0.3) for r in (rate, bent))
    assert flat == pytest.approx(grid, abs=5e-4) and (flat != grid).any()


def test_a_price_does_not_depend_on_the_other_rows():
    contracts = Contracts("put", [90, 100, 100, 110, 100], [1, 1, 2, 1, 1], "american")
    volatility = np.array([0.2, 0.2, 0.2, 0.2, 0.9])
    together = black_scholes_price(contracts, 100, 0.06, 0.01, volatility)
    alone = [black_scholes_price(contracts[i], 100, 0.06, 0.01, volatility[i])[0] for i in range(5)]
    assert together == pytest.approx(alone, rel=1e-13)
