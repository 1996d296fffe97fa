"""Properties that hold for every input, and the order of convergence."""

import numba
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import calib
from calib import Contracts, LookbackContracts, LookbackGrid, Market, Surface
from calib.pricing._listed import constant_grid
from calib.pricing._native import pdas
from calib.pricing._native.strips import FLOAT_STRIP

RATES, VOLATILITIES, MATURITIES = st.floats(-0.03, 0.12), st.floats(0.02, 1.0), st.floats(0.01, 3)
STRIKES = np.array([60, 85, 100, 110, 160.0])


@numba.extending.intrinsic
def strip(_, array):
    def generate(context, builder, signature, values):
        return context.make_array(array)(context, builder, values[0]).data

    return FLOAT_STRIP(array), generate


@numba.njit
def _solve_step(lower, diagonal, upper, rhs, obstacle, edge, u, scratch):
    bands = strip(lower), strip(diagonal)
    matrix = bands[0], bands[1], strip(upper), diagonal[0]
    vectors = strip(rhs), strip(obstacle)
    return pdas.solve_complementarity(matrix, *vectors, len(rhs), edge, strip(u), strip(scratch))


@given(st.integers(0, 2**31), st.integers(2, 300), st.floats(-3, 5))
def test_step_is_complementary_for_any_obstacle(seed, n, log_stiffness):
    """Rough obstacles have many exercise regions, which the first sweep alone gets wrong."""
    rng = np.random.default_rng(seed)
    lower, upper = -rng.uniform(0, 10**log_stiffness, (2, n))
    diagonal, (rhs, obstacle), u = 1 - lower - upper, rng.normal(size=(2, n)), np.zeros(n + 1)
    scratch = np.empty(pdas.SCRATCH_ROWS * (n + 1))
    assert _solve_step(lower, diagonal, upper, rhs, obstacle, seed % n, u, scratch) != pdas.FAILED
    matrix = np.diag(diagonal) + np.diag(lower[1:], -1) + np.diag(upper[:-1], 1)
    multiplier = (matrix @ u[:n] - rhs) / diagonal
    assert np.minimum(multiplier, u[:n] - obstacle) == pytest.approx(0, abs=1e-11)


@settings(max_examples=40)
@given(RATES, RATES, VOLATILITIES, MATURITIES, st.booleans(), st.sampled_from([0.0, 2.0]))
def test_listed_prices_are_ordered(rate, dividend_yield, volatility, maturity, call, cash):
    dividends = calib.Dividends([0.4 * maturity], [cash]) if cash else None
    market = Market(100, rate, dividend_yield, dividends)
    contracts = Contracts(call, np.tile(STRIKES, 2), maturity, np.repeat([True, False], 5))
    operator = calib.ListedOptions(contracts, market, Surface(), around=[volatility])
    for pricer in operator, lambda weights: calib.price(contracts, market, weights):
        prices = pricer([volatility])
        american, european = np.split(prices, 2)
        assert np.all(american >= european - 1e-9) and np.all(european >= 0)
        assert np.all(american >= contracts.sign[:5] * (100 - STRIKES) - 1e-9)
        # Deep in the exercise region the price is flat, and all that moves is the grid's error.
        assert np.all(pricer([1.05 * volatility]) >= prices - 2e-4)


@settings(max_examples=30)
@given(RATES, RATES, VOLATILITIES, MATURITIES)
def test_lookback_prices_are_ordered(rate, dividend_yield, volatility, maturity):
    maxima = np.array([100, 104, 130, 220.0])
    contracts = LookbackContracts(100, np.tile(maxima, 2), maturity, np.repeat([True, False], 4))
    market = Market(100, rate, dividend_yield)
    prices = calib.price(contracts, market, volatility)
    assert np.all(prices[:4] >= prices[4:]) and np.all(prices[:4] >= maxima - 100)
    assert np.all(calib.price(contracts, market, 1.05 * volatility) >= prices - 2e-4)


@settings(max_examples=30)
@given(RATES, RATES, st.floats(0.08, 1.0), st.floats(0.05, 2), st.booleans())
def test_implied_volatility_inverts_both_styles(rate, dividend_yield, volatility, maturity, call):
    market = Market(100, rate, dividend_yield)
    strikes = 100 * np.exp((1 if call else -1) * volatility * maturity**0.5 * np.array([0, 1.5]))
    contracts = Contracts(call, np.tile(strikes, 2), maturity, np.repeat([True, False], 2))
    prices = calib.price(contracts, market, volatility)
    assert calib.implied_volatility(prices, contracts, market) == pytest.approx(
        volatility, abs=3e-4
    )


def test_implied_volatility_of_awkward_quotes():
    put = Contracts("put", 200, 316 / 365, "american")
    found = calib.implied_volatility(1.540983, put, Market(292.75, 0.016, 0.018))
    assert found == pytest.approx(0.2639, abs=5e-5)
    puts = Contracts("put", [100] * 4, 0.5, "american")
    found = calib.implied_volatility([19.5, 20, 101, 22], puts, Market(80, 0.05))
    assert np.isnan(found).tolist() == [True, True, True, False]


def slope(sizes, errors):
    return -np.polyfit(np.log(sizes), np.log(np.abs(errors)), 1)[0]


@pytest.mark.parametrize(("scheme", "order"), [("second-order", 2), ("paper", 1)])
def test_order_of_the_lookback_schemes(scheme, order):
    sizes, errors = [40, 80, 160, 320], []
    for n in sizes:
        grid = LookbackGrid(1.0, scheme, width=1.6, steps=n, nodes=2 * n)
        matrix = calib.AmericanLookbackPut(grid, Surface(), 0.05, 0.05, around=[0.3]).matrix([0.3])
        errors.append(100 * matrix[-1, 0] - 25.23368)
    assert slope(sizes, errors) == pytest.approx(order, abs=0.2)


def test_order_of_the_listed_scheme_before_extrapolation():
    # Andersen, Lake and Offengenden (2016).
    put, columns = Contracts("put", 100, 1, "american"), np.array([[100], [0.075], [0.05], [0.25]])
    problem, splits = constant_grid.Problem(put, Market(1.0), *columns), [2, 4, 8, 16]
    errors = [100 * constant_grid._on_grid(problem, [0], s)[0] - 8.584935826712853 for s in splits]
    assert slope(splits, errors) == pytest.approx(2, abs=0.2)


def test_exercise_boundary_separates_exercise_from_waiting():
    market, put = Market(100, 0.06), Contracts("put", 100, 1, "american")
    times, spots = calib.exercise_boundary(put, market, [0.25], Surface())
    assert times[-1] == pytest.approx(0, abs=1e-12) and np.all(np.diff(spots[5:]) < 0.1)
    below, above = (
        calib.price(put, Market(spots[-1] + d, 0.06), 0.25) - (100 - spots[-1] - d)
        for d in (-0.5, 1)
    )
    assert below == pytest.approx(0, abs=2e-4) and above > 3e-3
    call = Contracts("call", 100, 1, "american")
    assert np.isnan(calib.exercise_boundary(call, market, [0.25], Surface())[1]).all()


def test_lookback_boundary_separates_exercise_from_waiting():
    put = calib.AmericanLookbackPut(LookbackGrid(1.0), Surface(), 0.06, around=[0.2])
    maxima = 100 * put.boundary([0.2])[-1] + np.array([-1.5, 0.5])
    premium = calib.price(LookbackContracts(100, maxima, 1), Market(100, 0.06), 0.2) - (
        maxima - 100
    )
    assert premium[0] > 1e-2 and premium[1] == pytest.approx(0, abs=1e-3)
