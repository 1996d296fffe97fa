"""Prices against published and independently computed values."""

import numpy as np
import pandas as pd
import pytest
import QuantLib as ql

import calib
from calib import Contracts, LookbackContracts, Market, Surface
from tests import peers
from tests.problems import SMILE, SMILE_WEIGHTS

# The reference table gives volatilities as text, which the product never evaluates.
CURVES = {
    **{f"0.3*{w}*exp(t)": (calib.Exponential([1], 0.3), [w]) for w in (0.15, 0.3, 0.45)},
    "0.1+0.15*t+0.2*3**(-t)": ([lambda t: 1, lambda t: t, lambda t: 3**-t], [0.1, 0.15, 0.2]),
    "0.4-0.25*t": (calib.Polynomial(1), [0.4, -0.25]),
}


def assert_close(found, expected, spot):
    assert np.all(np.abs(found - expected) <= np.maximum(1e-5 * spot, 1e-4 * np.abs(expected)))


def test_american_table(real_data):
    for row in pd.read_csv(real_data / "reference/american.csv").itertuples():
        contract = Contracts(row.type, row.strike, row.maturity, row.exercise)
        market = Market(row.spot, row.rate, row.dividend_yield)
        operator = calib.ListedOptions(contract, market, Surface(), around=[row.volatility])
        assert_close(calib.price(contract, market, row.volatility), row.price, row.spot)
        assert_close(operator([row.volatility]), row.price, row.spot)


@pytest.mark.parametrize("style", ["american", "european"])
def test_lookback_tables(real_data, style):
    table = pd.read_csv(real_data / f"reference/lookback_{style}.csv", dtype={"volatility": str})
    for row in table.itertuples():
        basis, weights = CURVES.get(row.volatility) or (
            calib.Polynomial(0),
            [float(row.volatility)],
        )
        contract = LookbackContracts(row.spot, row.running_max, row.maturity, style)
        market, model = Market(row.spot, row.rate, row.dividend_yield), calib.TermStructure(basis)
        assert_close(calib.price(contract, market, weights, model), row.price, row.spot)
        operator = calib.AmericanLookbackPut(contract, model, row.rate, row.dividend_yield)
        assert_close(operator(weights), row.price, row.spot)


@pytest.mark.parametrize(
    ("kind", "spot", "strike", "rate", "dividend_yield", "volatility", "maturity", "expected"),
    [
        # Computed with QuantLib 1.44 or by hand.
        ("put", 36, 40, -0.012, 0, 0.2, 1, 5.795076),
        ("call", 100, 80, -0.05, 0, 0.03, 3, 20),
        ("put", 10, 100, -0.01, -0.04, 0.1, 1, 90.597),
        ("put", 50, 100, -0.01, -0.04, 0.1, 1, 50),
        ("put", 100, 100, -0.01, -0.04, 0.1, 1, 2.98945),
        ("put", 80, 100, 0.05, 0.02, 0.001, 0.5, 20),
        ("put", 100, 100, 0.05, 0.02, 0.001, 0.5, 0.000613),
        ("put", 120, 100, 0.05, 0.02, 0.001, 0.5, 0),
        ("put", 100, 120, 0.01, 0.5, 1e-6, 40, 108.98092),
    ],
)
def test_awkward_americans(
    kind, spot, strike, rate, dividend_yield, volatility, maturity, expected
):
    contract = Contracts(kind, strike, maturity, "american")
    market = Market(spot, rate, dividend_yield)
    operator = calib.ListedOptions(contract, market, Surface(), around=[volatility])
    for found in calib.price(contract, market, volatility), operator([volatility]):
        assert_close(found, expected, spot)
        assert found > 0 or expected == 0
    assert np.isfinite(operator.jacobian([volatility])).all()


@pytest.mark.parametrize(("weights", "expected"), [([0.4, 0.1], 10.2741), ([0.1, 0.4], 9.2542)])
def test_early_exercise_feels_the_order_of_volatilities(weights, expected):
    surface = Surface(calib.Piecewise([182 / 365]))
    found = calib.price(Contracts("put", 100, 1, "american"), Market(100, 0.05), weights, surface)
    assert_close(found, expected, 100)


def test_call_is_exercised_before_a_dividend():
    contract = Contracts("call", 2800, 28 / 365, "american")
    market = Market(2900, dividends=calib.Dividends([27 / 365], [40]))
    assert calib.price(contract, market, 0.2) == pytest.approx(124.303, abs=1e-3)
    operator = calib.ListedOptions(contract, market, Surface())
    assert operator([0.2]) == pytest.approx(124.303, abs=2e-3)


@pytest.mark.parametrize(
    ("running_max", "rate", "dividend_yield", "volatility", "expected"),
    [(100, 0.05, 0.05, 0.3, [24.99469, 25.23368]), (250, 0.07, 0.02, 0.01, [135.078588, 150])],
)
def test_awkward_lookbacks(running_max, rate, dividend_yield, volatility, expected):
    contracts = LookbackContracts(100, running_max, 1, ["european", "american"])
    found = calib.price(contracts, Market(100, rate, dividend_yield), volatility)
    assert found == pytest.approx(expected, abs=2e-4)


@pytest.mark.parametrize(("rate", "dividend_yield"), [(0.05, 0.0), (0.0, 0.08), (-0.01, -0.01)])
def test_european_lookback_solver_meets_the_closed_form(rate, dividend_yield):
    contracts = LookbackContracts(100, [100, 115, 190], 1.5, "european")
    operator = calib.AmericanLookbackPut(contracts, Surface(), rate, dividend_yield, around=[0.3])
    closed = calib.european_lookback_price(100, [100, 115, 190], 1.5, rate, dividend_yield, 0.3)
    assert operator([0.3]) == pytest.approx(closed, abs=2e-4)


def test_lookbacks_follow_a_rate_curve():
    """Where variance and rates run at one pace, a change of clock makes them all constant."""
    contracts = LookbackContracts(100, [[100], [125]], 2, ["european", "american"])
    pace, zero_pace = np.array([1.75, 0.25]), np.array([1.75, 1.0])
    curves = (calib.Curve([1, 2], rate * zero_pace) for rate in (0.08, 0.02))
    surface = Surface(calib.Piecewise([1]))
    found = calib.price(contracts, Market(100, *curves), 0.3 * np.sqrt(pace), surface)
    assert_close(found, calib.price(contracts, Market(100, 0.08, 0.02), 0.3), 100)


def test_a_european_lookback_on_a_curve_against_monte_carlo():
    put, market = (
        LookbackContracts(100, 100, 2, "european"),
        Market(100, calib.Curve([1, 2], [0, 0.08])),
    )
    simulation = calib.pricing.Simulation(Surface(), [0.2], market)
    found = calib.pricing.monte_carlo_price(put, simulation, paths=20_000)
    assert abs(calib.price(put, market, 0.2) - found.price) < 4 * found.standard_error
    constant = calib.price(put, Market(100, 0.08), 0.2)
    assert abs(constant - found.price) > 10 * found.standard_error


def test_european_chain_on_curves_meets_blacks_formula():
    market = Market(100, calib.Curve([0.5, 2], [0.02, 0.05]), calib.Curve([1, 2], [0.03, 0.01]))
    strike, maturity, call = (
        a.ravel() for a in np.meshgrid([60, 100, 150], [0.02, 0.7, 3], [0, 1])
    )
    contracts, weights = Contracts(call > 0, strike, maturity, "european"), [0.2, 0.1]
    found = calib.ListedOptions(contracts, market, Surface(calib.Polynomial(1)))(weights)
    root_mean_square = np.sqrt(0.04 + 0.02 * maturity + 0.01 * maturity**2 / 3)
    terms = market.forward(maturity), strike, maturity, root_mean_square, market.discount(maturity)
    assert found == pytest.approx(calib.black_price(call > 0, *terms), abs=1e-4)


def test_local_volatility_with_dividends_against_quantlib():
    dividends = [(60, 1.5), (150, 1.5)]
    market = Market(100, 0.05, 0.01, calib.Dividends([60 / 365, 150 / 365], [1.5, 1.5]))
    kinds, styles = ["put", "put", "call", "call", "put"], ["american"] * 4 + ["european"]
    contracts = Contracts(kinds, [85, 108, 92, 115, 100], 182 / 365, styles)

    def local(spots, time):
        added_back = (spots - market.forward(time)) / (market.spot * market.growth(time))
        return SMILE.design(time, np.log1p(added_back)) @ SMILE_WEIGHTS

    process = peers.quantlib_process(100, 0.05, 0.01, 0.35, local)
    coarse, fine = (
        peers.quantlib_prices(
            peers.quantlib_options(
                contracts, peers.finite_differences(process, n, 600, True, dividends)
            )
        )
        for n in (500, 1000)
    )
    # QuantLib is first order in time, and reads the surface from a table.
    expected = 2 * fine - coarse
    assert calib.price(contracts, market, SMILE_WEIGHTS, SMILE) == pytest.approx(expected, abs=4e-3)


def test_random_americans_against_quantlib():
    rng = np.random.default_rng(7)
    for _ in range(12):
        rate, dividend_yield = rng.uniform(0, 0.1, 2)
        volatility = np.exp(rng.uniform(np.log(0.05), np.log(1.2)))
        days = rng.integers(2, 1500, 8)
        strikes = 100 * np.exp(rng.normal(0, 1, 8) * volatility * np.sqrt(days / 365))
        contracts = Contracts(rng.random(8) < 0.5, strikes, days / 365, "american")
        process = peers.quantlib_process(100, rate, dividend_yield, volatility)
        engine = ql.QdFpAmericanEngine(process, ql.QdFpAmericanEngine.highPrecisionScheme())
        expected = peers.quantlib_prices(peers.quantlib_options(contracts, engine))
        found = calib.price(contracts, Market(100, rate, dividend_yield), volatility)
        assert_close(found, expected, 100)


def test_paper_scheme_equals_an_independent_implementation():
    grid, basis = calib.LookbackGrid(scheme="paper"), calib.Polynomial(1)
    put = calib.AmericanLookbackPut(grid, Surface(basis), 0.03, 0.01)
    for weights in [0.3, 0.1], [0.04, 0.0]:
        expected = peers.paper_lookback(basis.averages(put.times) @ weights)
        assert put.matrix(weights) == pytest.approx(expected, abs=1e-11)
    assert put.matrix([0.3, 0.1]).shape == (151, 100)
    assert np.isfinite(put.matrix([0.005, 0.0])).all()
