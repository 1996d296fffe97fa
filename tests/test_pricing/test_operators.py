"""The contract that every operator keeps."""

import pickle
import tracemalloc

import numpy as np
import pytest

import calib
from calib import Contracts, LookbackContracts, LookbackGrid, Market, Surface
from calib.pricing._scratch import aligned, reusing_memory
from tests.problems import SMILE, SMILE_WEIGHTS

CURVE = Surface(calib.Sine(1) + calib.Spline([0, 0.5, 1], degree=2))
CURVE_WEIGHTS = np.array([0.1, 0.05, 0.1, 0.15, 0.08, 0.12])
STRIKE, MATURITY, CALL = (
    a.ravel() for a in np.meshgrid(np.linspace(78, 121, 12), [0.1, 0.8], [0, 1])
)
CHAIN = Contracts(CALL > 0, STRIKE, MATURITY, np.arange(len(STRIKE)) % 5 > 0)
PAYING = Market(100, 0.05, 0.01, calib.Dividends([0.05, 0.4, 2.0], [1.0, 1.5, 9.0]))


def lookback(priced):
    return calib.AmericanLookbackPut(priced, CURVE, 0.04, 0.01, around=CURVE_WEIGHTS), CURVE_WEIGHTS


def chain(market, surface, weights):
    operator = calib.ListedOptions(
        CHAIN,
        market,
        surface,
        infer=["spot", "borrow", "dividends"],
        borrow_breaks=[0.3],
        around=weights,
        resolution=0.5,
    )
    return operator, operator.parameters(weights)


CASES = {
    "paper matrix": lambda: lookback(LookbackGrid(scheme="paper")),
    "matrix": lambda: lookback(LookbackGrid(0.7, width=1.2, steps=30, nodes=41)),
    "lookbacks": lambda: lookback(
        LookbackContracts(100, [100, 112, 190, 105], [1, 1, 0.5, 0.5], [True] * 3 + [False])
    ),
    "term structure": lambda: chain(Market(100, 0.05, 0.03), CURVE, CURVE_WEIGHTS),
    "local vol": lambda: chain(PAYING, SMILE, SMILE_WEIGHTS),
    "two boundaries": lambda: chain(Market(100, -0.03, -0.06), Surface(), [0.1]),
}


@pytest.fixture(params=CASES, scope="module")
def case(request):
    return CASES[request.param]()


def test_jacobian_against_finite_differences(case):
    operator, theta = case
    steps = 1e-7 * np.maximum(np.abs(theta), 0.1) * np.eye(len(theta))
    differences = [(operator(theta + h) - operator(theta - h)) / (2 * h.sum()) for h in steps]
    jacobian = operator.jacobian(theta)
    assert np.all(
        np.abs(jacobian.T - differences) <= 1e-5 * np.abs(jacobian).max(axis=0)[:, None] + 1e-5
    )


def test_adjoint_is_the_jacobians_transpose(case):
    operator, theta = case
    cotangent = np.random.default_rng(0).normal(size=operator.n_outputs)
    expected = cotangent @ operator.jacobian(theta)
    assert operator.adjoint(theta, cotangent) == pytest.approx(expected, rel=1e-9, abs=1e-9)


def test_batch_equals_single_solves_and_marks_failures(case):
    operator, theta = case
    rows = theta * np.random.default_rng(0).uniform(0.95, 1.05, (19, len(theta)))
    rows[3] *= -1
    before = calib.solve_counts()
    prices = operator.batch(rows)
    assert (calib.solve_counts() - before)[::3] == (19, 1)
    assert np.all(prices[3] == np.inf)
    for i in 0, 4, 9, 18:
        assert prices[i] == pytest.approx(operator(rows[i]), abs=1e-10)


def test_pickles(case):
    operator, theta = case
    assert np.array_equal(pickle.loads(pickle.dumps(operator))(theta), operator(theta))


@pytest.mark.parametrize("bad", [np.nan, np.inf, 1e200])
def test_parameters_that_are_not_finite_fail(case, bad):
    operator, theta = case
    with pytest.raises(calib.SolveError):
        operator(np.full(len(theta), bad))


def test_wrong_length_is_refused(case):
    operator, theta = case
    with pytest.raises(calib.InputError, match=f"takes {len(theta)} parameters"):
        operator(np.ones(len(theta) + 1))


def test_inferred_carry_prices_like_the_market_that_it_describes():
    operator, theta = chain(PAYING, Surface(), [0.3])
    theta[1:] = [101.0, 0.02, 0.02, 0.8, 1.9]
    market = Market(101.0, 0.05, 0.03, calib.Dividends([0.05, 0.4], [0.8, 1.9]))
    assert operator(theta) == pytest.approx(calib.price(CHAIN, market, 0.3), abs=4e-3)


def test_volatility_beyond_the_grid_fails_instead_of_being_wrong():
    operator = calib.ListedOptions(CHAIN, Market(100), Surface(), around=[0.05])
    with pytest.raises(calib.SolveError, match="too high for the grid"):
        operator([1.0])


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: Contracts("put", 100, -1, "american"), "maturity must be positive"),
        (lambda: Contracts("straddle", 100, 1, "american"), "not 'call' or 'put'"),
        (lambda: Contracts("put", [], 1, "american"), "no contracts"),
        (lambda: LookbackContracts(110, 100, 1), "above the running maximum"),
        (lambda: calib.european_lookback_price(110, 100, 1, 0, 0, 0.2), "above the running max"),
        (lambda: calib.european_lookback_price(90, 100, 1, 0, 0, 20), "are decimals"),
        (lambda: calib.black_price("straddle", 100, 100, 1, 0.2), "not 'call' or 'put'"),
        (lambda: calib.implied_volatility([1, 2], CHAIN, Market(100)), "There are 2 prices for"),
        (lambda: Market(100, 5), "rates are decimals"),
        (lambda: calib.price(CHAIN, Market(100), 23.5), "volatilities are decimals"),
        (
            lambda: calib.price(CHAIN, Market(100), [0.1, -0.5], Surface(calib.Polynomial(1))),
            "goes negative",
        ),
        (
            lambda: calib.price(CHAIN, Market(2, dividends=PAYING.dividends), 0.2),
            "more than the spot",
        ),
    ],
)
def test_bad_input_names_its_cause(build, message):
    with pytest.raises(calib.InputError, match=message):
        build()


def test_a_large_tape_is_reused_only_after_its_last_view_is_gone():
    with reusing_memory():
        first = aligned(3_000_000)
        address, view = first.ctypes.data, first[5:10]
        del first
        other = aligned(3_000_000)
        assert other.ctypes.data != address
        del view
        assert aligned(2_500_000).ctypes.data == address


def test_prices_alone_take_no_room_for_derivatives():
    puts = Contracts("put", np.linspace(70, 130, 60), 1, "american")
    operator = calib.ListedOptions(puts, PAYING, SMILE, around=SMILE_WEIGHTS)
    solution = operator.solve(SMILE_WEIGHTS)
    tracemalloc.start()
    prices, (_, peak) = operator(SMILE_WEIGHTS), tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert np.array_equal(prices, solution.prices) and peak < solution.tape.nbytes / 4
