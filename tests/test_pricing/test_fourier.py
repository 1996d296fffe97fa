"""Fourier prices against published values and against methods that share nothing with them."""

import numpy as np
import pandas as pd
import pytest
import QuantLib as ql
from scipy import integrate, optimize, stats

from calib.pricing import (
    BATES,
    BLACK_SCHOLES,
    HESTON,
    MERTON,
    VARIANCE_GAMMA,
    Contracts,
    Curve,
    Dividends,
    FourierOptions,
    Market,
    Process,
    black_implied_vol,
    black_price,
    fourier_price,
    fourier_prices,
)
from tests.peers import quantlib_options, quantlib_prices, quantlib_process

SPOT, RATE, YIELD = 100.0, 0.03, 0.01
MARKET = Market(SPOT, RATE, YIELD)
DAX = [0.196, 15.7, 0.0746, 3.36, -0.511]


def kou(u, t, volatility, jump_rate, p_up, eta_up, eta_down):
    jump = p_up * eta_up / (eta_up - 1j * u) + (1 - p_up) * eta_down / (eta_down + 1j * u)
    return t * (jump_rate * (jump - 1) - 0.5 * volatility**2 * u**2)


PROCESSES = {p.name: p for p in (HESTON, BATES, MERTON, VARIANCE_GAMMA, Process.of(kou))}


def smile(days, count=9):
    """Out-of-the-money options, far into both wings."""
    maturity = days / 365
    x = np.linspace(-1.5, 0.8, count) * min(1.5, maturity**0.35)
    return Contracts(x > 0, SPOT * np.exp(x), maturity, "european")


def black(contracts, variance, shift=0.0):
    """Prices given the log price's total variance, and the log of its mean over the forward."""
    t = contracts.maturity
    forward, volatility = MARKET.forward(t) * np.exp(shift), np.sqrt(variance / t)
    return black_price(
        contracts.is_call, forward, contracts.strike, t, volatility, MARKET.discount(t)
    )


def merton_series(contracts, volatility, jump_rate, jump_mean, jump_sd):
    t, growth = contracts.maturity[0], jump_mean + jump_sd**2 / 2
    n = np.arange(int(60 + 3 * jump_rate * t))[:, None]
    shift = n * growth - jump_rate * t * np.expm1(growth)
    given_n = black(contracts, volatility**2 * t + n * jump_sd**2, np.clip(shift, -600, 600))
    return stats.poisson.pmf(n.ravel(), jump_rate * t) @ given_n


def gamma_mixture(contracts, volatility, nu, drift):
    """Puts averaged over the quantiles of the gamma clock, and calls by parity."""
    t, growth = contracts.maturity[0], drift + volatility**2 / 2
    puts = Contracts("put", contracts.strike, t, "european")

    def given(logit):
        tail = 1 / (1 + np.exp(logit))
        clock = stats.gamma.isf(tail, t / nu, scale=nu)
        shift = growth * clock + t / nu * np.log(1 - nu * growth)
        return tail * (1 - tail) * black(puts, volatility**2 * clock, shift)

    prices = integrate.quad_vec(given, -25, 25, epsabs=1e-7, points=range(-9, 10, 3))[0]
    return prices + contracts.is_call * MARKET.discount(t) * (MARKET.forward(t) - contracts.strike)


def quantlib_heston(contracts, *values):
    flat = quantlib_process(SPOT, RATE, YIELD, 0.2)
    market = flat.riskFreeRate(), flat.dividendYield(), ql.QuoteHandle(ql.SimpleQuote(SPOT))
    engine = ql.AnalyticHestonEngine(
        ql.HestonModel(ql.HestonProcess(*market, *values)), 1e-10, 10**6
    )
    return quantlib_prices(quantlib_options(contracts, engine))


def heston_phi(u, t, v0, kappa, theta, xi, rho):
    """φ(u − i/2)."""
    b = kappa - rho * xi * (0.5 + 1j * u)
    d = np.sqrt(b * b + xi * xi * (u * u + 0.25))
    less = b - d
    g, e = less / (b + d), np.exp(-d * t)
    rest = 1 - g * e
    level = kappa * theta * (less * t - 2 * np.log(rest / (1 - g)))
    return np.exp((level + v0 * less * (1 - e) / rest) / xi**2)


def bates_by_brute_force(contracts, *values):
    """Gauss-Legendre on short equal panels. QuantLib's adaptive Bates engine can be off by 7e-5."""
    *variance, rate, mean, sd = values
    t = contracts.maturity[0]
    reach = next(u for u in 2.0 ** np.arange(2, 24) if abs(heston_phi(u, t, *variance)) < 1e-9 * u)
    nodes, weights = np.polynomial.legendre.leggauss(16)
    edges = np.concatenate([np.arange(0, 50, 0.5), np.arange(50, reach + 52, 2.0)])
    radius = np.diff(edges)[:, None] / 2
    u = (edges[:-1, None] + radius * (nodes + 1)).ravel()
    s = 0.5 + 1j * u
    jumps = np.expm1(mean * s + (sd * s) ** 2 / 2) - s * np.expm1(mean + sd**2 / 2)
    terms = heston_phi(u, t, *variance) * np.exp(rate * t * jumps) / (u * u + 0.25)
    terms *= (radius * weights).ravel()
    forward, strike = MARKET.forward(t), contracts.strike
    sums = np.array([(np.exp(-1j * u * x) @ terms).real for x in np.log(strike / forward)])
    covered = np.sqrt(forward * strike) * sums / np.pi
    return MARKET.discount(t) * (np.where(contracts.is_call, forward, strike) - covered)


def spread(rng, low, high):
    return np.exp(rng.uniform(np.log(low), np.log(high)))


def draw_heston(rng):
    ranges = (0.005, 1), (0.05, 30), (0.005, 1), (0.02, 5)
    return [*(spread(rng, *pair) for pair in ranges), rng.uniform(-0.97, 0.9)]


def draw_jumps(rng):
    return [spread(rng, 0.01, 20), rng.uniform(-0.5, 0.2), spread(rng, 0.003, 0.5)]


def draw_variance_gamma(rng):
    return [spread(rng, 0.03, 0.6), spread(rng, 0.01, 2), rng.uniform(-0.8, 0.2)]


PEERS = {
    BLACK_SCHOLES: (
        lambda rng: [spread(rng, 0.001, 3)],
        lambda contracts, volatility: black(contracts, volatility**2 * contracts.maturity),
        100,
    ),
    MERTON: (lambda rng: [spread(rng, 0.02, 1), *draw_jumps(rng)], merton_series, 200),
    VARIANCE_GAMMA: (draw_variance_gamma, gamma_mixture, 12),
    HESTON: (draw_heston, quantlib_heston, 40),
    BATES: (lambda rng: draw_heston(rng) + draw_jumps(rng), bates_by_brute_force, 40),
}


@pytest.mark.parametrize("repeats", [1, pytest.param(15, marks=pytest.mark.verify)])
@pytest.mark.parametrize("process", PEERS, ids=lambda process: process.name)
def test_random_parameters_with_no_guess_a_true_one_and_a_poor_one(process, repeats):
    draw, peer, count = PEERS[process]
    rng, worst = np.random.default_rng(repeats), 0.0
    for _ in range(count * repeats):
        values, contracts = draw(rng), smile(round(spread(rng, 1, 5500)))
        expected = peer(contracts, *values)
        for around in (None, values, draw(rng)):
            prices = FourierOptions(contracts, MARKET, process, around=around)(values)
            assert prices.min() >= 0
            worst = max(worst, np.abs(prices - expected).max() / SPOT)
    print(f"\n{process.name}, {count * repeats} draws: {worst:.1e} of the spot")
    assert worst < 1e-6


@pytest.mark.parametrize("table", ["heston", "bates", "levy"])
def test_reference_tables(real_data, table):
    frame = pd.read_csv(real_data / f"reference/{table}.csv", dtype={"price": str})
    printed = frame["price"].str.extract(r"\.(\d+)$")[0].str.len()
    frame["precision"] = frame.get("check_tol", (0.5 * 10.0**-printed).fillna(0))
    for name, rows in frame.groupby("model"):
        process = PROCESSES[name]
        contracts = Contracts(rows["type"], rows["strike"], rows["maturity"], rows["exercise"])
        market = rows["spot"], rows["rate"], rows["dividend_yield"]
        prices = fourier_prices(contracts, *market, process, rows[list(process.parameters)])
        errors = np.abs(prices - rows["price"].astype(float))
        assert (errors <= np.maximum(1e-6 * rows["spot"], rows["precision"])).all()
        assert prices.min() >= 0


def test_least_squares_on_the_dax(real_data):
    rows = pd.read_csv(real_data / "reference/dax_2002.csv")
    curve = rows.groupby("maturity")["rate"].first()
    market, t = Market(rows["spot"][0], Curve(curve.index, curve)), rows["maturity"].to_numpy()
    operator = FourierOptions(Contracts("call", rows["strike"], t, "european"), market, HESTON)

    def errors(values):
        terms = market.forward(t), rows["strike"], t, market.discount(t)
        return 100 * (black_implied_vol(operator(values), True, *terms) - rows["implied_vol"])

    fit = optimize.least_squares(
        errors, [0.1, 1, 0.1, 0.5, -0.5], bounds=np.array(HESTON.bounds).T.clip(-1, 99)
    )
    print(f"\nsquared error {2 * fit.cost:.2f} at {fit.x}")
    assert 2 * fit.cost == pytest.approx(177.2, abs=0.1)
    assert fit.x == pytest.approx(DAX, rel=0.01)


def test_a_week_from_expiry_and_far_from_the_money():
    """The first price is QuantLib 1.44's."""
    market = Market(100, 0.05)
    near, far = Contracts("call", 100, 0.02, "european"), Contracts("call", 150, 0.1, "european")
    price = fourier_price(near, market, HESTON, [0.04, 1.5, 0.04, 0.3, -0.7])
    assert price == pytest.approx(1.177516, abs=1e-6)
    assert 0 <= fourier_price(far, market, HESTON, [0.04, 1.5, 0.04, 0.5, -0.7])[0] < 1e-6


@pytest.mark.parametrize(("resolution", "vol_points"), [(1.0, 0.005), (0.35, 0.1)])
@pytest.mark.parametrize("days", [1, 7, 90, 365, 1825])
def test_implied_volatilities_down_to_the_smallest_index_quote(days, resolution, vol_points):
    values, t = [0.015, 2.0, 0.05, 0.9, -0.75], days / 365
    x = np.linspace(-4, 1, 41) * t**0.65
    contracts = Contracts(x > 0, SPOT * np.exp(x), t, "european")
    expected = quantlib_heston(contracts, *values)
    prices = FourierOptions(contracts, MARKET, HESTON, around=values, resolution=resolution)(values)
    terms = contracts.is_call, MARKET.forward(t), contracts.strike, t, MARKET.discount(t)
    gaps = 100 * np.abs(black_implied_vol(prices, *terms) - black_implied_vol(expected, *terms))
    quoted = expected > SPOT * 0.05 / 4500
    print(f"\n{days} days, resolution {resolution}: {gaps[quoted].max():.1e} vol points")
    assert 10 < quoted.sum() < 41
    assert gaps[quoted].max() < vol_points


@pytest.mark.parametrize(
    "values", [[0.03, 20, -0.3, 0.003], [0.02, 8, 0.2, 0.0], [0.0, 1, -0.1, 0.1], [0.2, 0, 0, 0]]
)
@pytest.mark.parametrize("days", [1, 365, 3650])
def test_jumps_of_one_size_and_jumps_alone(values, days):
    """With the first two, |φ| falls below 1e-20 and then comes back."""
    contracts = smile(days, 41)
    prices = fourier_price(contracts, MARKET, MERTON, values)
    assert prices == pytest.approx(merton_series(contracts, *values), abs=1e-6 * SPOT)


@pytest.mark.parametrize("kappa", [0.0, 1e-9, 3.0])
def test_heston_tends_to_black_scholes(kappa):
    contracts = smile(730)
    prices = fourier_price(contracts, MARKET, HESTON, [0.04, kappa, 0.04, 1e-9, -0.5])
    assert prices == pytest.approx(black(contracts, 0.08), abs=1e-6 * SPOT)


def test_curves_dividends_and_both_types_in_any_order():
    market = Market(50, Curve([0.5, 2], [-0.01, 0.04]), 0.01, Dividends([0.3, 1.1], [1.0, 1.5]))
    rng = np.random.default_rng(0)
    strike, t = rng.integers(20, 90, 20_000), rng.choice(np.geomspace(0.003, 12, 40), 20_000)
    contracts = Contracts(rng.random(20_000) < 0.5, strike, t, "european")
    expected = black_price(contracts.is_call, market.forward(t), strike, t, 0.3, market.discount(t))
    assert np.abs(fourier_price(contracts, market, BLACK_SCHOLES, [0.3]) - expected).max() < 5e-5


@pytest.mark.parametrize("sized", [False, True])
@pytest.mark.parametrize("volatility", [0.05, 0.2, 1.0])
@pytest.mark.parametrize("days", [1, 30, 365, 3650])
def test_carr_madan_equals_black_scholes(days, volatility, sized):
    contracts, around = smile(days, 101), [volatility] if sized else None
    fft = FourierOptions(contracts, MARKET, BLACK_SCHOLES, around=around, method="carr-madan")
    error = np.abs(fft([volatility]) - black(contracts, volatility**2 * days / 365)).max() / SPOT
    print(f"\n{error:.1e} of the spot")
    assert error < 1e-6


@pytest.mark.parametrize("values", [DAX, [0.04, 1.0, 0.04, 0.8, 0.3]], ids=["DAX", "heavy tail"])
def test_carr_madan_equals_quantlib(values):
    contracts = smile(1095)
    prices = FourierOptions(contracts, MARKET, HESTON, around=values, method="carr-madan")(values)
    assert prices == pytest.approx(quantlib_heston(contracts, *values), abs=1e-6 * SPOT)
