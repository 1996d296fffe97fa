"""Prices of calls and puts that each have their own constant volatility, to a set accuracy.

The solvers are imported when a row needs them, because loading Numba takes longer than pricing
a table of European options.
"""

from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from calib.runtime import require

from ._contracts import Contracts, as_column
from ._market import (
    Curve,
    Dividends,
    Market,
    check_positive,
    check_rate,
    check_volatility,
    forward_rates,
    rate_changes,
)
from ._problem import Problem
from ._types import Flags, Floats, Ints

TOLERANCE = 4e-6
"""Grids are split until the price moves by less than this share of the spot."""


def american_price(
    contracts: Contracts, market: Market, volatility: ArrayLike, tolerance: float = TOLERANCE
) -> Floats:
    """Price each contract, American or European, at its own constant `volatility`.

    Closed forms are used where they are exact, and the exercise boundary's integral equation where
    it holds. Elsewhere a grid is split until the extrapolated price moves by less than `tolerance`
    times the spot.
    """
    return _price(contracts, market, (market.spot, 0.0, 0.0, volatility), tolerance)


def black_scholes_price(
    contracts: Contracts,
    spot: ArrayLike,
    rate: ArrayLike | Curve,
    dividend_yield: ArrayLike | Curve,
    volatility: ArrayLike,
    dividends: Dividends | None = None,
) -> Floats:
    """As `american_price`, where each contract also has its own spot, rate and yield.

    A `Curve` and the cash `dividends` are shared by all.
    """
    check_positive("spot", spot)
    curves: list[Curve | float] = []
    columns = []
    for name, given in ("rate", rate), ("dividend yield", dividend_yield):
        curves.append(given if isinstance(given, Curve) else 0.0)
        columns.append(0.0 if isinstance(given, Curve) else given)
        check_rate(name, columns[-1])
    market = Market(1.0, curves[0], curves[1], dividends)
    return _price(contracts, market, (spot, *columns, volatility), TOLERANCE)


def _price(
    contracts: Contracts, market: Market, columns: tuple[ArrayLike, ...], tolerance: float
) -> Floats:
    names = "spots", "rates", "dividend yields", "volatilities"
    problem = Problem(contracts, market, *map(partial(as_column, contracts), names, columns))
    check_volatility(problem.volatility)
    paying, american = problem.paying, contracts.is_american
    if paying.any():
        paid = problem.paid_fractions(np.arange(len(contracts)))[-1]
        require(paid < 1, "The dividends add up to more than the spot.")
    prices = np.where(paying, 0.0, problem.european(contracts.maturity))
    horizon = contracts.maturity.max()
    changes = rate_changes(market, horizon)
    unsolved = paying | (american & _carry_rewards_exercise(problem, [*changes, horizon]))
    if not unsolved.any():
        return prices

    steady = ~paying & (contracts.maturity <= min(changes, default=np.inf))
    unsolved &= ~steady | (problem.volatility > 0)
    if len(rows := np.flatnonzero(unsolved & steady)):
        premia = _premia(problem, rows)
        unsolved[rows] = np.isnan(premia)
        prices[rows] += np.nan_to_num(premia)
    if unsolved.any():
        from ._listed.constant_grid import grid_prices

        rows = np.flatnonzero(unsolved)
        prices[rows] = np.maximum(prices[rows], grid_prices(problem, rows, tolerance))
    now = contracts.sign * (problem.spot - contracts.strike)
    later = np.where(paying, 0.0, problem.european(_best_fixed_time(problem)))
    return np.where(american, np.maximum(prices, np.maximum(now, later)), prices)


def _premia(problem: Problem, rows: Ints) -> Floats:
    """A call is a put with spot and strike exchanged, and rate and yield too."""
    from ._integral.premium import put_premia

    contracts = problem.contracts
    rate, dividend_yield, spot, strike = np.where(
        contracts.is_call,
        [*problem.integrals[::-1], contracts.strike, problem.spot],
        [*problem.integrals, problem.spot, contracts.strike],
    )[:, rows]
    deviation = problem.volatility[rows] * np.sqrt(contracts.maturity[rows])
    return strike * put_premia(rate, dividend_yield, deviation, np.log(spot / strike))


def _carry_rewards_exercise(problem: Problem, ends: list[float]) -> Flags:
    """Whether what exercise brings in ever earns, or what it gives up ever costs."""
    market = problem.market
    rates, yields = (forward_rates(curve, ends) for curve in (market.rate, market.dividend_yield))
    return np.where(
        problem.contracts.is_call,
        (problem.dividend_yield + yields.max() > 0) | (problem.rate + rates.min() < 0),
        (problem.rate + rates.max() > 0) | (problem.dividend_yield + yields.min() < 0),
    )


def _best_fixed_time(problem: Problem) -> Floats:
    """When to exercise at zero volatility. Steps may miss it, so it serves as a lower bound."""
    maturity, (rate, dividend_yield) = problem.contracts.maturity, problem.integrals
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        ratio = rate * problem.contracts.strike / (dividend_yield * problem.spot)
        share = np.log(ratio) / (rate - dividend_yield)
    return np.where((share > 0) & (share < 1), share, 1.0) * maturity
