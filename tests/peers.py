"""Independent implementations that tests and benchmarks compare against."""

import numpy as np
import QuantLib as ql
from scipy.linalg import solve_banded

GAUSS_POINTS, GAUSS_WEIGHTS = np.polynomial.legendre.leggauss(8)


def paper_lookback(sigma, rate=0.03, dividend_yield=0.01, width=1.6, steps=150, nodes=100):
    """The paper's scheme in vectorised NumPy, with κ integrated by quadrature. T = 1.

    `sigma` holds each step's volatility, from expiry backwards.
    """
    h, dt = width / nodes, 1 / steps
    x = h * np.arange(nodes + 1)
    g = np.expm1(x)
    s, weights = (GAUSS_POINTS + 1) / 2, GAUSS_WEIGHTS / 2
    shapes = np.array([np.ones_like(s), (1 - s) ** 2, s * (1 - s), s**2]) * weights * h
    levels = np.empty((steps + 1, nodes + 1))
    levels[:] = g
    active = np.zeros(nodes, dtype=bool)
    for m in range(steps):
        gamma = sigma[m] ** 2 / 2
        slope = (dividend_yield - rate - gamma) / gamma
        whole, left, cross, right = np.outer(shapes @ np.exp(slope * h * s), np.exp(slope * x[:-1]))
        mass = left.copy()
        mass[1:] += right[:-1]
        stiffness = whole.copy()
        stiffness[1:] += whole[:-1]
        off = (1 + dividend_yield * dt) * cross - gamma * dt * whole / h**2
        diagonal = (1 + dividend_yield * dt) * mass + gamma * dt * stiffness / h**2
        rhs = mass * levels[m, :-1] + cross * levels[m, 1:]
        rhs[1:] += cross[:-1] * levels[m, :-2]
        rhs[-1] -= off[-1] * g[-1]
        while True:
            bands = np.zeros((3, nodes))
            bands[0, 1:] = np.where(active[:-1], 0, off[:-1])
            bands[1] = np.where(active, 1, diagonal)
            bands[2, :-1] = np.where(active[1:], 0, off[:-1])
            u = solve_banded((1, 1), bands, np.where(active, g[:-1], rhs), check_finite=False)
            multiplier = diagonal * u - rhs
            multiplier[:-1] += off[:-1] * u[1:]
            multiplier[1:] += off[:-1] * u[:-1]
            updated = multiplier / diagonal + (g[:-1] - u) > 0
            if np.array_equal(updated, active):
                break
            active = updated
        levels[m + 1, :-1] = u
    return levels[:, :-1]


TODAY = ql.Date(2, 1, 2025)
ql.Settings.instance().evaluationDate = TODAY


def quantlib_process(spot, rate, dividend_yield, volatility, local=None):
    """A Black-Scholes process. `local` is an optional function σ(S, t), which gets tabulated."""
    day_count = ql.Actual365Fixed()
    parts = [
        ql.QuoteHandle(ql.SimpleQuote(spot)),
        ql.YieldTermStructureHandle(ql.FlatForward(TODAY, dividend_yield, day_count)),
        ql.YieldTermStructureHandle(ql.FlatForward(TODAY, rate, day_count)),
        ql.BlackVolTermStructureHandle(
            ql.BlackConstantVol(TODAY, ql.NullCalendar(), volatility, day_count)
        ),
    ]
    if local is None:
        return ql.BlackScholesMertonProcess(*parts)
    times, spots = np.linspace(0, 1.5, 300) ** 2 + 1e-6, spot * np.exp(np.linspace(-2.5, 2.5, 2000))
    table = np.column_stack([local(spots, time) for time in times])
    surface = ql.FixedLocalVolSurface(
        TODAY, times.tolist(), spots.tolist(), ql.Matrix(table.tolist()), day_count
    )
    surface.enableExtrapolation()
    return ql.GeneralizedBlackScholesProcess(*parts, ql.LocalVolTermStructureHandle(surface))


def quantlib_options(contracts, engine):
    """QuantLib's instruments for contracts whose maturities are whole days."""
    options = []
    for call, strike, maturity, american in zip(*vars(contracts).values(), strict=True):
        expiry = TODAY + round(365 * maturity)
        exercise = ql.AmericanExercise(TODAY, expiry) if american else ql.EuropeanExercise(expiry)
        payoff = ql.PlainVanillaPayoff(ql.Option.Call if call else ql.Option.Put, strike)
        options.append(ql.VanillaOption(payoff, exercise))
        options[-1].setPricingEngine(engine)
    return options


def quantlib_prices(options):
    for option in options:
        option.recalculate()
    return np.array([option.NPV() for option in options])


def finite_differences(process, steps, nodes, local=False, dividends=()):
    """QuantLib's finite differences. `dividends` are pairs of days and amounts."""
    schedule = [ql.FixedDividend(amount, TODAY + days) for days, amount in dividends]
    return ql.FdBlackScholesVanillaEngine(
        process, schedule, steps, nodes, 0, ql.FdmSchemeDesc.Douglas(), local
    )
