"""Heston prices of an SPX chain, against QuantLib's engines and a NumPy pricer tuned to it."""

import time

import numpy as np
import pytest
import QuantLib as ql
from scipy.special import roots_legendre

import calib
from calib.pricing import HESTON, Contracts, FourierOptions, Market, black_price
from tests.peers import quantlib_options, quantlib_prices, quantlib_process
from tests.test_pricing.test_fourier import heston_phi

pytestmark = pytest.mark.bench

VALUES = np.array([0.012, 2.0, 0.05, 0.8, -0.75])
ENGINES = {
    **{f"Laguerre {n}": (ql.AnalyticHestonEngine, n) for n in (16, 32, 64, 96, 144, 192)},
    **{f"COS {n}": (ql.COSHestonEngine, 16, n) for n in (100, 200, 400, 800)},
    "exponential fitting": (ql.ExponentialFittingHestonEngine,),
    "adaptive": (ql.AnalyticHestonEngine, 1e-7, 100_000),
}


def best_times(*functions, rounds=15, seconds=0.01):
    """Each function's least time, taken in turns."""
    times = np.full(len(functions), np.inf)
    for _ in range(rounds):
        for i, function in enumerate(functions):
            start, count = time.process_time(), 0
            while (spent := time.process_time() - start) < seconds:
                function()
                count += 1
            times[i] = min(times[i], spent / count)
    return times


def quantlib_pricer(contracts, market, engine, *settings):
    """QuantLib counts whole days, so each expiry is priced on its forward with a rescaled clock."""
    curve, options, order = quantlib_process(1.0, 0.0, 0.0, 0.2).riskFreeRate(), [], []
    for t in np.unique(contracts.maturity):
        rows = np.flatnonzero(contracts.maturity == t)
        forward = ql.QuoteHandle(ql.SimpleQuote(float(market.forward(t))))
        scaled = VALUES[:4] * t * 365 / round(365 * t)
        model = ql.HestonModel(ql.HestonProcess(curve, curve, forward, *scaled, VALUES[4]))
        options += quantlib_options(contracts[rows], engine(model, *settings))
        order += rows.tolist()
    back, discount = np.argsort(order), market.discount(contracts.maturity)
    return lambda: discount * quantlib_prices(options)[back]


def numpy_expiry(contracts, market, exact, accuracy):
    """The fewest Gauss-Legendre nodes, over a choice of ranges, that price one expiry."""
    t, strike = contracts.maturity[0], contracts.strike
    forward, discount = market.forward(t), market.discount(t)
    variance = -8 * np.log(heston_phi(0.0, t, *VALUES).real)
    black = black_price(contracts.is_call, forward, strike, t, np.sqrt(variance / t), discount)
    for n in np.geomspace(8, 2048, 49).astype(int):
        nodes, weights = roots_legendre(n)
        for reach in np.geomspace(3, 60, 20) / np.sqrt(variance):
            u = (nodes + 1) / 2 * reach
            phases = np.exp(1j * np.outer(np.log(strike / forward), u)) * weights / (u * u + 0.25)
            phases *= discount * np.sqrt(forward * strike)[:, None] * reach / 2 / np.pi
            matrix = phases.view(float)
            base = black + phases.real @ np.exp(-variance / 2 * (u * u + 0.25))
            if (
                np.abs(base - matrix @ heston_phi(u, t, *VALUES).view(float) - exact).max()
                < accuracy
            ):
                return u, np.full(n, t), matrix, base
    raise AssertionError(f"No rule reaches {accuracy:g} at {t:g} years")


def numpy_pricer(contracts, market, exact, accuracy):
    """One call of φ for all expiries. The strike phases and the Black control are cached."""
    groups = [np.flatnonzero(contracts.maturity == t) for t in np.unique(contracts.maturity)]
    parts = [numpy_expiry(contracts[rows], market, exact[rows], accuracy) for rows in groups]
    u, t, matrices, base = zip(*parts, strict=True)
    ends = 2 * np.cumsum([0, *map(len, u)])
    spans = list(zip(matrices, map(slice, ends, ends[1:]), strict=True))
    u, t, base, back = *map(np.concatenate, (u, t, base)), np.argsort(np.concatenate(groups))

    def price():
        phi = heston_phi(u, t, *VALUES).view(float)
        return (base - np.concatenate([matrix @ phi[span] for matrix, span in spans]))[back]

    return price


def test_an_spx_chain(real_data, capsys):
    path = real_data / "data/chains/cboe_spx_2023-09-14.csv"
    quotes = calib.read_quotes(path, expiries="monthly")
    rows, market = quotes.usable(), quotes.market
    rows = rows[(rows["type"] == "call") == (rows["strike"] > rows["forward"])][::2]
    contracts = Contracts(rows["type"], rows["strike"], rows["maturity"], "european")
    exact = quantlib_pricer(contracts, market, ql.AnalyticHestonEngine, 1e-12, 10**6)()

    def error(pricer):
        return np.abs(pricer() - exact).max() / market.spot

    def build(resolution=1.0):
        return FourierOptions(contracts, market, HESTON, around=VALUES, resolution=resolution)

    fine, coarse = build(), build(0.35)
    pricers = {"ours": lambda: fine.values(VALUES), "ours at 0.35": lambda: coarse.values(VALUES)}
    assert max(map(error, pricers.values())) < 1e-6
    for label, accuracy in [("our error", error(pricers["ours"])), ("1e-6", 1e-6)]:
        pricers[f"NumPy at {label}"] = numpy_pricer(
            contracts, market, exact, accuracy * market.spot
        )
    for name, engine in ENGINES.items():
        pricers[f"QuantLib {name}"] = quantlib_pricer(contracts, market, *engine)
    times = best_times(*pricers.values(), rounds=7)
    solution, ones = fine.solve(VALUES), np.ones(len(contracts))
    others = best_times(lambda: fine.jacobian(VALUES), lambda: solution.adjoint(ones), build)
    with capsys.disabled():
        print(f"\n{len(contracts):,} quotes, {len(set(contracts.maturity))} expiries")
        for (name, pricer), seconds in zip(pricers.items(), times, strict=True):
            ratios = f"{seconds / times[0]:7.1f}× ours {seconds / times[1]:7.1f}× ours at 0.35"
            print(f"{name:30} error {error(pricer):.1e} {seconds * 1e6:9,.0f} µs {ratios}")
        print("Jacobian {:.0f} µs, adjoint {:.0f} µs, construction {:.0f} µs".format(*others * 1e6))


def test_growth_with_the_contracts(capsys):
    for count in (2_000, 20_000):
        t = np.repeat(np.geomspace(0.01, 5, count // 100), 100)
        strike = 100 * np.exp(np.resize(np.linspace(-1, 0.3, 100), count) * np.sqrt(t))
        terms = Contracts("put", strike, t, "european"), Market(100, 0.03), HESTON
        operator = FourierOptions(*terms)
        assert (operator(VALUES) < strike).all()
        solve, build = best_times(lambda o=operator: o(VALUES), lambda a=terms: FourierOptions(*a))
        with capsys.disabled():
            size = f"{operator.data.nbytes / 1e3:.0f} kB"
            print(f"\n{count:,}: solve {solve * 1e3:.2f} ms, build {build * 1e3:.1f} ms, {size}")
