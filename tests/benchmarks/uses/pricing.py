from functools import partial

import numpy as np

import calib
import calib.pricing
from tests.benchmarks.uses import use

HESTON = [0.03, 1.7, 0.05, 0.6, -0.65]


def chain(count, exercise="american"):
    """Calls and puts in 12 expiries, from a week to two years."""
    rng = np.random.default_rng(0)
    maturity = rng.choice(np.geomspace(0.02, 2, 12), count)
    strike = 100 * np.exp(0.3 * np.sqrt(maturity) * rng.normal(size=count))
    return calib.Contracts(rng.random(count) < 0.5, strike, maturity, exercise)


def lookbacks(count):
    rng = np.random.default_rng(0)
    maturity = rng.choice(np.geomspace(0.1, 2, 6), count)
    return calib.LookbackContracts(100, rng.uniform(100, 140, count), maturity)


def flat():
    return calib.Market(100, 0.045, 0.012)


def paying():
    """A rate curve, and a cash dividend each quarter."""
    curve = calib.Curve([0.1, 0.5, 1, 2], [0.05, 0.047, 0.043, 0.04])
    return calib.Market(100, curve, 0.002, calib.Dividends(0.1 + np.arange(8) / 4, [0.6] * 8))


def smile():
    surface = calib.Surface(calib.Piecewise([0.1, 0.5]), calib.Moneyness(0.3, 0.02))
    skew = 0.3 - 0.05 * np.tanh(surface.moneyness.centres() / 2)
    return surface, np.outer([1.1, 1, 0.95], skew).ravel()


def local_operator(large):
    surface, weights = smile()
    contracts = chain(5000 if large else 100)
    return calib.ListedOptions(contracts, paying(), surface, around=weights), weights


@use("calib.price", "20 American options, constant rates", "1,000,000")
def price_flat(large, folder):
    return partial(calib.price, chain(1_000_000 if large else 20), flat(), 0.3)


@use("calib.price", "20 American options, a curve and cash dividends", "5,000")
def price_paying(large, folder):
    return partial(calib.price, chain(5000 if large else 20), paying(), 0.3)


@use("calib.price", "20 American options, local volatility", "5,000")
def price_local(large, folder):
    surface, weights = smile()
    return partial(calib.price, chain(5000 if large else 20), paying(), weights, surface)


@use("calib.price", "5 American lookbacks", "100,000")
def price_lookbacks(large, folder):
    return partial(calib.price, lookbacks(100_000 if large else 5), flat(), 0.3)


def implied(contracts, market):
    prices = calib.price(contracts, market, 0.3) * 1.02
    return partial(calib.implied_volatility, prices, contracts, market)


@use("calib.implied_volatility", "20 European options", "1,000,000")
def implied_european(large, folder):
    return implied(chain(1_000_000 if large else 20, "european"), flat())


@use("calib.implied_volatility", "20 American options, constant rates", "50,000")
def implied_flat(large, folder):
    return implied(chain(50_000 if large else 20), flat())


@use("calib.implied_volatility", "20 American options, a curve and cash dividends", "5,000")
def implied_paying(large, folder):
    return implied(chain(5000 if large else 20), paying())


@use("calib.black_price", "20 options", "1,000,000")
def black(large, folder):
    terms = chain(1_000_000 if large else 20)
    return partial(calib.black_price, terms.is_call, 101, terms.strike, terms.maturity, 0.3, 0.98)


@use("calib.european_lookback_price", "5 lookbacks", "1,000,000")
def european_lookback(large, folder):
    puts = lookbacks(1_000_000 if large else 5)
    terms = puts.spot, puts.running_max, puts.maturity, 0.045, 0.012, 0.3
    return lambda: calib.european_lookback_price(*terms)


@use("calib.fourier_price", "20 options, Heston", "1,000,000")
def fourier(large, folder):
    contracts = chain(1_000_000 if large else 20, "european")
    return lambda: calib.fourier_price(contracts, flat(), calib.pricing.HESTON, HESTON)


@use("calib.exercise_boundary", "A put, constant volatility", "Local volatility, dividends")
def boundary(large, folder):
    put = calib.Contracts("put", 105, 2, "american")
    surface, weights = smile() if large else (calib.Surface(), [0.3])
    return lambda: calib.exercise_boundary(put, paying() if large else flat(), weights, surface)


@use("calib.ListedOptions", "100 American options, local volatility", "20,000")
def listed(large, folder):
    contracts, (surface, weights) = chain(20_000 if large else 100), smile()
    return lambda: calib.ListedOptions(contracts, paying(), surface, around=weights)


@use("calib.FourierOptions", "100 options, Heston", "100,000")
def fourier_operator(large, folder):
    contracts = chain(100_000 if large else 100, "european")
    return lambda: calib.FourierOptions(contracts, flat(), calib.pricing.HESTON, around=HESTON)


@use("calib.AmericanLookbackPut", "5 lookbacks", "100,000")
def lookback_operator(large, folder):
    contracts = lookbacks(100_000 if large else 5)
    return lambda: calib.AmericanLookbackPut(contracts, calib.Surface(), 0.045, around=[0.3])


def lookback_grid(large):
    grid = calib.LookbackGrid(steps=2000, nodes=2000) if large else calib.LookbackGrid()
    return calib.AmericanLookbackPut(grid, calib.Surface(), 0.045, around=[0.3])


@use("calib.AmericanLookbackPut.matrix", "The default grid", "2,000 × 2,000")
def lookback_matrix(large, folder):
    return partial(lookback_grid(large).matrix, [0.3])


@use("calib.AmericanLookbackPut.boundary", "The default grid", "2,000 × 2,000")
def lookback_boundary(large, folder):
    return partial(lookback_grid(large).boundary, [0.3])


@use("calib.Operator.values", "100 American options, local volatility", "5,000")
def values(large, folder):
    operator, weights = local_operator(large)
    return partial(operator.values, weights)


@use("calib.Operator.adjoint", "100 American options, 27 weights", "5,000")
def adjoint(large, folder):
    operator, weights = local_operator(large)
    return partial(operator.adjoint, weights, np.ones(operator.n_outputs))


@use("calib.Operator.jacobian", "100 American options, 27 weights", "5,000")
def jacobian(large, folder):
    operator, weights = local_operator(large)
    return partial(operator.jacobian, weights)


@use("calib.Operator.batch", "8 Heston vectors, 2,000 options", "10,000 vectors")
def batch(large, folder):
    operator = calib.FourierOptions(chain(2000, "european"), flat(), calib.pricing.HESTON)
    rows = HESTON * np.random.default_rng(0).uniform(0.8, 1.2, (10_000 if large else 8, 5))
    return partial(operator.batch, rows)


@use("calib.Process.of", "Kou's model")
def process(large, folder):
    def kou(u, t, volatility, rate, p, up, down):
        jump = p * up / (up - 1j * u) + (1 - p) * down / (down + 1j * u)
        return t * (rate * (jump - 1) - 0.5 * volatility**2 * u**2)

    return lambda: calib.Process.of(kou)


@use("calib.Process.check", "One Heston vector", "100,000")
def process_check(large, folder):
    rows = HESTON * np.random.default_rng(0).uniform(0.8, 1.2, (100_000 if large else 1, 5))
    return partial(calib.pricing.HESTON.check, rows)


@use("calib.Contracts", "20 options", "1,000,000")
def contracts(large, folder):
    terms = chain(1_000_000 if large else 20)
    kinds = np.where(terms.is_call, "call", "put")
    return partial(calib.Contracts, kinds, terms.strike, terms.maturity, "american")


@use("calib.Market.forward", "20 times, a curve and cash dividends", "1,000,000")
def forward(large, folder):
    return partial(paying().forward, chain(1_000_000 if large else 20).maturity)


@use("calib.Surface.design", "20 points, 27 weights", "1,000,000")
def design(large, folder):
    points = chain(1_000_000 if large else 20)
    return partial(smile()[0].design, points.maturity, np.log(points.strike / 100))


@use("calib.pricing.monte_carlo_price", "One American option, Heston", "10")
def monte_carlo(large, folder):
    simulation = calib.pricing.Simulation(calib.pricing.HESTON, HESTON, flat())
    return partial(calib.pricing.monte_carlo_price, chain(10 if large else 1), simulation)


def contract_table(folder, count, kinds):
    """Every row has its own market and parameters. `kinds` gives each kind's share."""
    import pandas as pd

    rng = np.random.default_rng(0)
    spot, maturity = rng.uniform(20, 500, count), np.exp(rng.uniform(-4, 1, count))
    table = pd.DataFrame(
        rng.choice(list(kinds), count, p=list(kinds.values())),
        columns=["type", "exercise", "model"],
    ).assign(
        spot=spot,
        strike=spot * np.exp(0.3 * np.sqrt(maturity) * rng.normal(size=count)),
        running_max=spot * rng.uniform(1, 1.3, count),
        maturity=maturity,
        rate=rng.uniform(0, 0.07, count),
        dividend_yield=rng.uniform(0, 0.04, count),
        volatility=rng.uniform(0.1, 0.8, count),
    )
    table[["v0", "kappa", "theta", "xi", "rho"]] = HESTON * rng.uniform(0.7, 1.3, (count, 5))
    table.round(4).to_csv(folder / f"{count}.csv", index=False)
    return ["price", f"{count}.csv"]


@use("calib price", "10 American options", "100,000 rows of mixed kinds")
def price_command(large, folder):
    puts, calls = ((kind, "american", "black-scholes") for kind in ("put", "call"))
    if not large:
        return contract_table(folder, 10, {puts: 0.5, calls: 0.5})
    others = {
        ("call", "european", "black-scholes"): 0.2,
        ("put", "european", "heston"): 0.2,
        ("lookback_put", "european", "black-scholes"): 0.098,
        ("lookback_put", "american", "black-scholes"): 0.002,
    }
    return contract_table(folder, 100_000, {puts: 0.25, calls: 0.25} | others)
