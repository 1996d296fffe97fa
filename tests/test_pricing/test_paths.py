"""Paths and Monte Carlo prices against the operators, closed forms and QuantLib."""

import numpy as np
import pytest
import QuantLib as ql
from scipy import stats

import calib
from calib import pricing
from calib.pricing import Contracts, LookbackContracts, Simulation, monte_carlo_price
from tests.problems import SMILE, SMILE_WEIGHTS

EUROPEAN_BIAS, AMERICAN_BIAS = 0.01, 0.04
STRIKES = np.array([80.0, 90, 100, 110, 120])
FLAT = calib.Market(100, 0.05, 0.01)
CURVED = calib.Market(
    100,
    calib.Curve([0.2, 1], [0.02, 0.06]),
    calib.Curve([0.4, 1], [0.02, 0.0]),
    calib.Dividends([0.15, 0.45], [2.0, 3.0]),
)
HESTON, WILD_HESTON = [0.04, 1.5, 0.04, 0.5, -0.7], [0.012, 4, 0.04, 1.5, -0.7]
TERM = calib.Surface(calib.Piecewise([0.2]) + calib.Exponential([1.0]))
MODELS = {
    "black-scholes": (calib.Surface(), [0.25]),
    "term-structure": (TERM, [0.3, 0.05, 0.1]),
    "local-vol": (SMILE, SMILE_WEIGHTS),
    "merton": (pricing.MERTON, [0.13, 2.0, -0.08, 0.1]),
    "variance-gamma": (pricing.VARIANCE_GAMMA, [0.18, 0.2, -0.2]),
    "heston": (pricing.HESTON, HESTON),
    "wild heston": (pricing.HESTON, WILD_HESTON),
    "bates": (pricing.BATES, [*HESTON, 0.5, -0.1, 0.1]),
}
DIFFUSIONS = list(MODELS)[:3]
SIZES = [8192, pytest.param(400_000, marks=pytest.mark.verify)]


def exact(contracts, market, model, values):
    if isinstance(model, pricing.Process):
        return calib.fourier_price(contracts, market, model, values)
    return calib.price(contracts, market, values, model)


def assert_agrees(found, expected, bias):
    gaps = found.price - expected
    print(f"\ngaps {gaps.round(4)}\nerrors {found.standard_error.round(4)}")
    assert np.all(np.abs(gaps) <= 3.5 * found.standard_error + bias)


@pytest.mark.parametrize("paths", SIZES)
@pytest.mark.parametrize("name", MODELS)
def test_european_prices_meet_the_operators(name, paths):
    contracts = Contracts(STRIKES > 100, STRIKES, [[0.05], [0.5]], "european")
    found = monte_carlo_price(contracts, Simulation(*MODELS[name], CURVED), paths=paths)
    assert_agrees(found, exact(contracts, CURVED, *MODELS[name]), EUROPEAN_BIAS)


@pytest.mark.parametrize("paths", SIZES)
@pytest.mark.parametrize("name", DIFFUSIONS)
def test_american_prices_meet_the_solver(name, paths):
    contracts = Contracts([["put"], ["call"]], STRIKES[1:4], 0.5, "american")
    found = monte_carlo_price(contracts, Simulation(*MODELS[name], CURVED), paths=paths)
    assert_agrees(found, exact(contracts, CURVED, *MODELS[name]), AMERICAN_BIAS / 2)


@pytest.mark.parametrize("paths", SIZES)
@pytest.mark.parametrize("name", DIFFUSIONS[:2])
def test_lookback_prices_meet_the_solver(name, paths):
    contracts = LookbackContracts([100, 50], [100, 60], 0.5, [["american"], ["european"]])
    found = monte_carlo_price(contracts, Simulation(*MODELS[name], FLAT), paths=paths)
    assert_agrees(found, exact(contracts, FLAT, *MODELS[name]), AMERICAN_BIAS / 2)


@pytest.mark.parametrize(
    ("contract", "market", "volatility", "expected"),
    [
        (("put", 40, 1), (36, -0.012), 0.2, 5.795076),
        (("call", 80, 3), (100, -0.05), 0.03, 20),
        (("put", 100, 1), (10, -0.01, -0.04), 0.1, 90.597),
        (("put", 100, 1), (100, -0.01, -0.04), 0.1, 2.98945),
        (("put", 100, 0.5), (80, 0.05, 0.02), 0.0, 20),
        (("call", 2800, 28 / 365), (2900, 0, 0, calib.Dividends([27 / 365], [40])), 0.2, 124.303),
    ],
)
def test_awkward_american_contracts(contract, market, volatility, expected):
    simulation = Simulation(calib.Surface(), [volatility], calib.Market(*market))
    found = monte_carlo_price(Contracts(*contract, "american"), simulation, paths=8192)
    assert_agrees(found, expected, 1e-4 * market[0])


@pytest.mark.parametrize(
    ("values", "paths"),
    [
        (HESTON, 8192),
        pytest.param(HESTON, 400_000, marks=pytest.mark.verify),
        pytest.param(WILD_HESTON, 400_000, marks=pytest.mark.verify),
    ],
)
def test_american_heston_meets_quantlib(values, paths):
    today = ql.Settings.instance().evaluationDate
    rate, dividend_yield = (
        ql.YieldTermStructureHandle(ql.FlatForward(today, each, ql.Actual365Fixed()))
        for each in (0.05, 0.01)
    )
    process = ql.HestonProcess(rate, dividend_yield, ql.QuoteHandle(ql.SimpleQuote(100)), *values)
    grid = (400, 150, 50) if paths > 8192 else (60, 70, 20)
    engine = ql.FdHestonVanillaEngine(ql.HestonModel(process), *grid)

    def solved(strike, exercise):
        option = ql.VanillaOption(ql.PlainVanillaPayoff(ql.Option.Put, strike), exercise)
        option.setPricingEngine(engine)
        return option.NPV()

    strikes, expiry = STRIKES[1:4], today + 365
    styles = ql.AmericanExercise(today, expiry), ql.EuropeanExercise(expiry)
    premia = [solved(strike, styles[0]) - solved(strike, styles[1]) for strike in strikes]
    european = exact(Contracts("put", strikes, 1, "european"), FLAT, pricing.HESTON, values)
    simulation, puts = Simulation(pricing.HESTON, values, FLAT), Contracts("put", strikes, 1, True)
    found = monte_carlo_price(puts, simulation, paths=paths, european=european)
    assert_agrees(found, european + premia, AMERICAN_BIAS)


def test_the_running_maximum_is_exact_over_long_steps():
    simulation = Simulation(pricing.BLACK_SCHOLES, [0.3], FLAT, drift=0.045, resolution=0.01)
    paths = simulation.paths([0.5, 1.0], 400_000, running_max=True)
    # At this drift the log price has none, so its maximum is the size of a normal.
    assert (
        stats.kstest(np.log(paths.running_max[:, -1] / 100), stats.halfnorm(0, 0.3).cdf)[1] > 0.01
    )
    assert np.all(paths.running_max >= np.maximum.accumulate(paths.prices, axis=1))


@pytest.mark.parametrize("paths", [30_000, pytest.param(400_000, marks=pytest.mark.verify)])
@pytest.mark.parametrize("name", ["merton", "variance-gamma"])
def test_the_maximum_with_jumps_meets_spitzers_identity(name, paths):
    """For a Lévy process, E[max ln S] is the integral of E[(ln S_t)⁺] / t."""
    (process, values), market, years = MODELS[name], calib.Market(1.0), 0.25
    nodes, weights = np.polynomial.legendre.leggauss(24)
    roots, logs = 0.5 * (nodes + 1), np.linspace(0, 1, 401) ** 2
    calls = Contracts("call", np.exp(logs), years * roots[:, None] ** 2, "european")
    prices = exact(calls, market, process, values).reshape(len(roots), -1)
    # (ln S)⁺ is one call at 1, less calls above it in the density 1 / K².
    positive = prices[:, 0] - np.trapezoid(prices * np.exp(-logs), logs)
    highest = Simulation(process, values, market).paths(years, paths, running_max=True).running_max
    found = np.log(highest[:, -1])
    print(f"\ngap {found.mean() - weights @ (positive / roots):.5f} ± {stats.sem(found):.5f}")
    assert found.mean() == pytest.approx(
        weights @ (positive / roots), abs=3.5 * stats.sem(found) + 1e-4
    )


@pytest.mark.verify
@pytest.mark.parametrize("name", ["local-vol", "heston", "wild heston", "bates"])
def test_lookbacks_with_no_operator_have_converged(name):
    contract = LookbackContracts(100, 100, 0.25, "european")
    usual, fine = (
        monte_carlo_price(contract, Simulation(*MODELS[name], FLAT, resolution=r), paths=200_000)
        for r in (1, 5)
    )
    error = np.hypot(usual.standard_error, fine.standard_error)
    print(f"\ngap {usual.price - fine.price} ± {error}")
    assert abs(usual.price - fine.price) < 3.5 * error + EUROPEAN_BIAS


def test_heston_without_noise_in_its_variance_is_black_scholes():
    contract = LookbackContracts(100, 105, 0.5, "european")
    simulation = Simulation(pricing.HESTON, [0.04, 2, 0.04, 1e-9, -0.7], FLAT)
    found = monte_carlo_price(contract, simulation, paths=8192)
    assert_agrees(found, calib.price(contract, FLAT, 0.2), EUROPEAN_BIAS)


def test_standard_errors_are_honest():
    simulation, put = Simulation(*MODELS["bates"], FLAT), Contracts("put", 100, 0.1, "european")
    runs = [monte_carlo_price(put, simulation, paths=2000, seed=seed) for seed in range(60)]
    true = exact(put, FLAT, *MODELS["bates"])
    assert 0.75 < np.sqrt(np.mean([((r.price - true) / r.standard_error) ** 2 for r in runs])) < 1.3


def test_each_path_takes_one_draw_and_its_market():
    markets = [calib.Market(100, 0.05), calib.Market(50, 0.05, 0.2)]
    paths = Simulation(calib.Surface(), [[0.1], [0.4]], markets).paths(np.arange(1, 51) / 50, 4000)
    for draw, (volatility, market) in enumerate(zip([0.1, 0.4], markets, strict=True)):
        own = paths.draws == draw
        assert paths.returns[own].std() * 50**0.5 == pytest.approx(volatility, rel=0.02)
        assert paths.prices[own, -1].mean() == pytest.approx(market.forward(1), rel=0.03)


@pytest.mark.parametrize("name", ["local-vol", "bates", "variance-gamma"])
def test_a_seed_gives_the_same_on_any_number_of_cores(name):
    simulation, times = Simulation(*MODELS[name], CURVED), [0.01, 0.02]
    one, many = (simulation.paths(times, 9000, seed=3, running_max=True, cores=n) for n in (1, 5))
    assert np.array_equal(one.prices, many.prices) and len(np.unique(one.prices[:, 2])) > 8000
    assert np.array_equal(one.running_max, many.running_max)
    streamed = [block.prices for block in simulation.blocks(times, 9000, seed=3, running_max=True)]
    assert np.array_equal(np.vstack(streamed), one.prices)
    assert not np.array_equal(simulation.paths(times, 9000, seed=4).prices, one.prices)


def test_a_price_is_the_same_on_any_number_of_cores():
    simulation, puts = Simulation(*MODELS["heston"], FLAT), Contracts("put", [99, 105], 0.1, True)
    one, many = (monte_carlo_price(puts, simulation, paths=9000, cores=n) for n in (1, 3))
    assert np.array_equal(one.price, many.price)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda s: s.paths([0.2, 0.1], 10), "must be positive and rise"),
        (lambda s: s.paths([252], 10), "over the limit of 100"),
        (lambda s: s.paths([1], 0), "at least 1"),
        (lambda s: Simulation(pricing.HESTON, [0.04, 1, 0.04, 1, -2], FLAT).paths(1, 9), "rho"),
        (lambda s: Simulation(TERM, [0.1, -0.5, 0.1], FLAT).paths(1, 9), "goes negative"),
        (lambda s: Simulation(pricing.HESTON, HESTON, FLAT, drift=7), "decimals"),
        (lambda s: monte_carlo_price(Contracts("put", 1, 1, True), s), "risk-neutral"),
        (
            lambda s: Simulation(pricing.Process.of(lambda u, t, a: -a * t * u**2), [1], FLAT),
            "has no time step",
        ),
    ],
)
def test_bad_requests_are_refused(call, cause):
    with pytest.raises(calib.InputError, match=cause):
        call(Simulation(pricing.HESTON, HESTON, FLAT, drift=0.07))
