"""The Fourier operator's derivatives, continuity and refusals, and users' own processes."""

import cmath
import multiprocessing
import pickle
import re
from cmath import sqrt
from concurrent.futures import ProcessPoolExecutor
from math import gamma
from pathlib import Path

import numpy as np
import pytest
from scipy import integrate

from calib.pricing import (
    BATES,
    BLACK_SCHOLES,
    HESTON,
    MERTON,
    VARIANCE_GAMMA,
    Contracts,
    FourierOptions,
    Market,
    Process,
    SolveError,
    fourier_price,
    fourier_prices,
    solve_counts,
)
from calib.runtime import InputError

MARKET = Market(100, 0.03, 0.01)
STRIKE, MATURITY = (a.ravel() for a in np.meshgrid(np.geomspace(40, 160, 45), [0.01, 0.3, 4]))
CHAIN = Contracts(np.arange(len(STRIKE)) % 3 == 0, STRIKE, MATURITY, "european")


def make_kou():
    def kou(u, t, volatility, jump_rate, p_up, eta_up, eta_down):
        up, down = eta_up / (eta_up - 1j * u), eta_down / (eta_down + 1j * u)
        return t * (jump_rate * (p_up * up + (1 - p_up) * down - 1) - (volatility * u) ** 2 / 2)

    return Process.of(kou)


def normal_inverse_gaussian(u, t, alpha, beta, delta):
    return delta * t * (sqrt(alpha**2 - beta**2) - cmath.sqrt(alpha**2 - (beta + 1j * u) ** 2))


def cgmy(u, t, c, g, m, y):
    return t * c * gamma(-y) * ((m - 1j * u) ** y - m**y + (g + 1j * u) ** y - g**y)


def meixner(u, t, a, b, d):
    z = (a * u - 1j * b) / 2
    return 2 * d * t * (np.log(2 * np.cos(b / 2)) - z - np.log(1 + cmath.exp(-2 * z)))


def textbook_heston(u, t, v0, kappa, theta, xi, rho):
    b = kappa - rho * xi * 1j * u
    d = np.sqrt(b**2 + xi**2 * (1j * u + u**2))
    g, e = (b - d) / (b + d), np.exp(-d * t)
    level = kappa * theta * ((b - d) * t - 2 * np.log((1 - g * e) / (1 - g)))
    return 0.07j * u * t + (level + v0 * (b - d) * (1 - e) / (1 - g * e)) / xi**2


VARIANCE = [0.03, 2.0, 0.05, 0.9, -0.7]
OWN = {
    normal_inverse_gaussian: [15.0, -5.0, 0.5],
    cgmy: [0.5, 5.0, 8.0, 0.7],
    meixner: [0.3, -1.0, 0.8],
    textbook_heston: VARIANCE,
}
MODELS = [
    (BLACK_SCHOLES, [0.25]),
    (MERTON, [0.15, 1.5, -0.1, 0.15]),
    (VARIANCE_GAMMA, [0.2, 0.3, -0.2]),
    (HESTON, VARIANCE),
    (BATES, [*VARIANCE, 0.5, -0.1, 0.15]),
    (make_kou(), [0.16, 1.0, 0.4, 10.0, 5.0]),
    *((Process.of(function), values) for function, values in OWN.items()),
]


@pytest.mark.parametrize(
    ("process", "values", "method"),
    [*((*model, "auto") for model in MODELS), (*MODELS[1], "carr-madan")],
    ids=lambda value: getattr(value, "name", ""),
)
def test_derivatives_match_finite_differences(process, values, method):
    operator = FourierOptions(CHAIN, MARKET, process, around=values, method=method)
    steps = np.diag(1e-4 * np.abs(values))
    expected = (operator(values + steps) - operator(values - steps)).T / (2 * np.diag(steps))
    jacobian = operator.jacobian(values)
    assert (np.abs(jacobian - expected).max(axis=0) < 2e-5 * np.abs(expected).max(axis=0)).all()
    rng = np.random.default_rng(0)
    cotangent, directions = rng.normal(size=len(CHAIN)), rng.normal(size=(11, len(values)))
    assert operator.adjoint(values, cotangent) == pytest.approx(cotangent @ jacobian, rel=1e-7)
    assert operator.solve(values).tangent(directions) == pytest.approx(directions @ jacobian.T)


@pytest.mark.parametrize("function", OWN)
def test_own_functions_against_adaptive_quadrature(function):
    values, t, strikes = OWN[function], 0.5, np.array([60.0, 95.0, 130.0])
    x, drift = np.log(strikes / MARKET.forward(t)), function(-1j, t, *values)

    def integrand(u):
        log_phi = function(u - 0.5j, t, *values) - 1j * (u - 0.5j) * drift
        return np.exp(log_phi - 1j * u * x + x / 2).real / (u * u + 0.25) / np.pi

    covered = integrate.quad_vec(integrand, 0, 2000, epsabs=1e-11)[0]
    contracts = Contracts("call", strikes, t, "european")
    prices = fourier_price(contracts, MARKET, Process.of(function), values)
    assert prices == pytest.approx(MARKET.discount(t) * MARKET.forward(t) * (1 - covered), abs=1e-5)


@pytest.mark.parametrize("name", ["sinh", "cosh", "tanh", "sin", "cos", "tan", "log", "sqrt"])
def test_recorded_functions_equal_numpys(name):
    def function(u, t, a):
        return t * getattr(np, name)(a + u) + 2**u / (a + u) ** -2

    u = np.array([0.3 - 0.5j, -2 + 1j])
    expected = function(u, 2, 0.7) - 1j * u * function(-1j, 2, 0.7)
    assert Process.of(function).log_characteristic(u, 2, [0.7]) == pytest.approx(expected)


@pytest.mark.parametrize(("process", "values"), MODELS[1:4], ids=["merton", "vg", "heston"])
def test_prices_do_not_jump_where_the_panels_change(process, values):
    """Fourth differences along a long path would show a step, even one of the error's size."""
    contracts = Contracts("put", [70, 99, 120], 0.3, "european")
    rows = np.tile(values, (20_000, 1))
    rows[:, 0] *= np.geomspace(0.2, 5, len(rows))
    coarse, fine = (FourierOptions(contracts, MARKET, process, resolution=r) for r in (0.35, 3))
    errors = (coarse.batch(rows, cores=1) - fine.batch(rows, cores=1)) / MARKET.spot
    step = np.abs(np.diff(errors, 4, axis=0)).max() / 3
    print(f"\nlargest error {np.abs(errors).max():.1e}, largest step {step:.1e}")
    assert step < 1e-10 < 1e-9 < np.abs(errors).max() < 1e-6


def test_a_process_made_inside_a_function_reaches_a_spawned_worker():
    process, values = MODELS[5]
    assert pickle.loads(pickle.dumps(process)) == process == make_kou()
    operator = FourierOptions(CHAIN, MARKET, process)
    prices = operator(values)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        assert (pool.submit(operator.values, values).result() == prices).all()


def test_a_changed_constant_changes_the_process():
    def scaled(factor):
        return Process.of(lambda u, t, sigma: -factor * t * (sigma * u) ** 2, name="scaled")

    doubled = fourier_price(CHAIN, MARKET, scaled(2.0), [0.1])
    assert doubled == pytest.approx(fourier_price(CHAIN, MARKET, scaled(0.5), [0.2]), abs=1e-9)


@pytest.mark.parametrize(
    ("model", "index", "value", "message"),
    [
        (0, 0, -0.2, "volatility must be from 0 to 10, not -0.2"),
        (1, 1, -1.0, "jump_rate must be at least 0"),
        (1, 2, np.nan, "jump_mean must be a finite number"),
        (2, 2, 3.4, "nu 0.3, drift 3.4, .* no finite mean"),
        (3, 3, 0.0, "xi must be positive"),
        (3, 4, -1.01, "rho must be from -1 to 1"),
        (4, 0, np.inf, "v0 must be at least 0"),
        (5, 3, 0.8, "eta_up 0.8, .* no finite mean"),
    ],
)
def test_outside_the_domain_is_a_failed_solve(model, index, value, message):
    process, good = MODELS[model]
    rows = np.tile(good, (3, 1))
    rows[1, index] = value
    operator, before = FourierOptions(CHAIN, MARKET, process), solve_counts()
    assert np.isposinf(operator.batch(rows)).mean(axis=1).tolist() == [0, 1, 0]
    assert (solve_counts() - before).failures == 1
    with pytest.raises(SolveError, match=message):
        operator(rows[1])
    with pytest.raises(InputError, match=message) as caught:
        fourier_prices(CHAIN[:3], 100, 0.0, 0.0, process, rows)
    assert caught.value.position == 1


def test_where_accuracy_cannot_be_held_there_is_no_price():
    lattice, smooth = [0.0, 2.0, -0.3, 0.0], MODELS[1][1]
    with pytest.raises(SolveError, match="cannot be priced") as caught:
        fourier_prices(CHAIN[60:63], 100, 0.0, 0.0, MERTON, [smooth, smooth, lattice])
    assert caught.value.position == 2
    fft = FourierOptions(CHAIN, MARKET, BLACK_SCHOLES, around=[0.5], method="carr-madan")
    with pytest.raises(SolveError, match="FFT's grid"):
        fft([0.01])


def test_mistakes_are_named():
    with pytest.raises(InputError, match="European options only, and 1 of these"):
        FourierOptions(Contracts("put", 100, 1, ["european", "american"]), MARKET, HESTON)
    with pytest.raises(InputError, match="Did you mean 'carr-madan'"):
        FourierOptions(CHAIN, MARKET, HESTON, method="carr_madan")
    with pytest.raises(InputError, match="takes v0, kappa, theta, xi, rho"):
        fourier_price(CHAIN, MARKET, HESTON, [0.04])
    with pytest.raises(InputError, match="cannot compare or branch"):
        Process.of(lambda u, t, a: -a * t * u**2 if a > 0 else 0)
    with pytest.raises(InputError, match="cannot use arctan"):
        Process.of(lambda u, t, a: np.arctan(a * u))
    with pytest.raises(InputError, match="no parameter 'alfa'"):
        Process.of(normal_inverse_gaussian, bounds={"alfa": (0, 1)})
    without_the_log = Process.of(lambda u, t, a: np.exp(-a * t * u**2))
    with pytest.raises(InputError, match="not the log of a characteristic function"):
        fourier_price(CHAIN, MARKET, without_the_log, [0.02])


def test_the_manual_runs_and_its_kou_price_is_the_published_one():
    manual = (Path(__file__).parents[2] / "docs/fourier.md").read_text(encoding="utf-8")
    scope = {}
    for block in re.findall(r"```python\n(.*?)```", manual, re.DOTALL):
        exec(block, scope)
    assert scope["kou_price"] == pytest.approx(9.14732, abs=1e-5)  # Kou (2002)
