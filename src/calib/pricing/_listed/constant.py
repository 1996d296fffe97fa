"""Prices of calls and puts that each have their own constant volatility, to a set accuracy."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from calib.runtime import parallel_map, require

from .._black import black_price
from .._contracts import Contracts
from .._grids import LEAST_DEVIATION, second_difference
from .._market import Market, check_positive, check_rate, check_volatility
from .._native.lanes import WIDTH
from .._native.pdas import NO_OBSTACLE
from .._native.tables import Tables, whole_lanes
from .._operator import Operator
from .._types import Floats, Ints
from .constant_kernel import KERNEL, PLAN, WORK_ROWS
from .schedule import backward_schedule

_HALF_NODES, _STEPS, _MAX_SPLIT = 24, 10, 64
_CHUNK = 32 * WIDTH
TOLERANCE = 4e-6
"""Grids are split until the price moves by less than this share of the spot."""


@dataclass(frozen=True)
class _Problem:
    """Contracts on a `market` to which each row adds its own `rate` and `dividend_yield`."""

    contracts: Contracts
    market: Market
    spot: Floats
    rate: Floats
    dividend_yield: Floats
    volatility: Floats

    def carry(self, rows: Ints | slice, times: Floats) -> tuple[Floats, Floats]:
        """Today's values of 1 and of one share before cash dividends, delivered at `times`."""
        market = self.market
        return (
            np.exp(-market.rate.integral(times) - self.rate[rows] * times),
            np.exp(-market.dividend_yield.integral(times) - self.dividend_yield[rows] * times),
        )

    def european(self, times: Floats) -> Floats:
        """Closed-form prices for exercise at `times`, with no cash dividend."""
        contracts = self.contracts
        discount, share = self.carry(slice(None), times)
        forward = self.spot * share / discount
        return black_price(
            contracts.is_call, forward, contracts.strike, times, self.volatility, discount
        )


def american_price(
    contracts: Contracts, market: Market, volatility: ArrayLike, tolerance: float = TOLERANCE
) -> Floats:
    """Price each contract, American or European, at its own constant `volatility`.

    Closed forms are used where they are exact. Elsewhere the grid is split until the
    extrapolated price moves by less than `tolerance` times the spot.
    """
    horizon = contracts.maturity.max()
    require(market.forward(horizon) > 0, "The dividends add up to more than the spot.")
    return _price(contracts, market, (market.spot, 0.0, 0.0, volatility), tolerance)


def black_scholes_price(
    contracts: Contracts,
    spot: ArrayLike,
    rate: ArrayLike,
    dividend_yield: ArrayLike,
    volatility: ArrayLike,
) -> Floats:
    """As `american_price`, where each contract also has its own spot, rate and yield."""
    check_positive("spot", spot)
    check_rate("rate", rate)
    check_rate("dividend yield", dividend_yield)
    return _price(contracts, Market(1.0), (spot, rate, dividend_yield, volatility), TOLERANCE)


def _price(
    contracts: Contracts, market: Market, columns: tuple[ArrayLike, ...], tolerance: float
) -> Floats:
    shape, maturity = len(contracts), contracts.maturity
    problem = _Problem(
        contracts, market, *(np.broadcast_to(np.asarray(c, dtype=float), shape) for c in columns)
    )
    check_volatility(problem.volatility)
    paying = np.searchsorted(market.dividends.times, maturity, "right") > 0
    prices = np.where(paying, 0.0, problem.european(maturity))
    solve = paying | (contracts.is_american & _carry_rewards_exercise(problem))
    if not solve.any():
        return prices

    # Without cash dividends one schedule, stretched, serves every maturity.
    kinds = np.where(paying, maturity * contracts.sign, 0.0)
    chunks = []
    for kind in np.unique(kinds[solve]):
        rows = np.flatnonzero(solve & (kinds == kind))
        chunks += np.split(rows, range(_CHUNK, len(rows), _CHUNK))
    solved = parallel_map(lambda rows: _refined(problem, rows, tolerance), chunks)
    rows = np.concatenate(chunks)
    prices[rows] = np.maximum(prices[rows], np.concatenate(solved))

    now = contracts.sign * (problem.spot - contracts.strike)
    later = np.where(paying, 0.0, problem.european(_best_fixed_time(problem)))
    return np.where(contracts.is_american, np.maximum(prices, np.maximum(now, later)), prices)


def _carry_rewards_exercise(problem: _Problem) -> np.ndarray:
    """Whether what exercise brings in ever earns, or what it gives up ever costs."""
    extremes = []
    for curve, own in (
        (problem.market.rate, problem.rate),
        (problem.market.dividend_yield, problem.dividend_yield),
    ):
        times = np.array([0.0, *curve.times, curve.times[-1] + 1])
        forwards = np.diff(curve.integral(times)) / np.diff(times)
        extremes.append((own + forwards.min(), own + forwards.max()))
    (least_rate, most_rate), (least_yield, most_yield) = extremes
    return np.where(
        problem.contracts.is_call,
        (most_yield > 0) | (least_rate < 0),
        (most_rate > 0) | (least_yield < 0),
    )


def _best_fixed_time(problem: _Problem) -> Floats:
    """When to exercise at zero volatility. Steps may miss it, so it serves as a lower bound."""
    maturity = problem.contracts.maturity
    rate, dividend_yield = -np.log(problem.carry(slice(None), maturity)) / maturity
    with np.errstate(divide="ignore", invalid="ignore"):
        ratio = rate * problem.contracts.strike / (dividend_yield * problem.spot)
        time = np.log(ratio) / (rate - dividend_yield)
    return np.where((time > 0) & (time < maturity), time, maturity)


def _refined(problem: _Problem, rows: Ints, tolerance: float) -> Floats:
    coarse, fine = _on_grid(problem, rows, 1), _on_grid(problem, rows, 2)
    prices = fine + (fine - coarse) / 3
    unsettled, split = np.arange(len(rows)), 4
    while len(unsettled) and split <= _MAX_SPLIT:
        finer = _on_grid(problem, rows[unsettled], split)
        better = finer + (finer - fine) / 3
        moved = np.abs(better - prices[unsettled]) > tolerance * np.maximum(1.0, 10 * better)
        prices[unsettled] = better
        unsettled, fine, split = unsettled[moved], finer[moved], 2 * split
    return prices * problem.spot[rows]


def _on_grid(problem: _Problem, chosen: Ints, split: int) -> Floats:
    """Prices over spot on one grid. Arrays here have the contracts along their last axis."""
    rows = np.resize(chosen, whole_lanes(len(chosen)))
    contracts, dividends = problem.contracts, problem.market.dividends
    maturity, sign = contracts.maturity[rows], contracts.sign[rows]
    strike, volatility = contracts.strike[rows] / problem.spot[rows], problem.volatility[rows]

    schedule = backward_schedule(maturity[0], dividends.times, sign[0] > 0, _STEPS, {}, split)
    stretch = maturity / maturity[0]
    discount, share = problem.carry(rows, schedule.times[:, None] * stretch)
    shift = problem.market.paid_fractions()[schedule.paid][:, None]
    offset = -sign * (share * shift + discount * strike)
    offset[1:] += np.where(contracts.is_american[rows], 0.0, NO_OBSTACLE)
    terms = np.broadcast_arrays(schedule.lengths[:, None] * stretch, shift, sign * share, offset)

    deviation = np.maximum(volatility * np.sqrt(maturity), LEAST_DEVIATION)
    to_strike = np.abs(np.log(strike * discount[0] / share[0] + shift[0]))
    reach = np.minimum(4.5 * deviation + np.minimum(to_strike, 4 * deviation), 25.0)
    scale = np.minimum(deviation, 1.0)
    along = np.linspace(-1, 1, 2 * _HALF_NODES * split + 1)[:, None]
    nodes = np.exp(sign * scale * np.sinh(along * np.arcsinh(reach / scale)))

    def grouped(columns: Floats) -> int:
        return tables.floats(columns.reshape(-1, len(rows) // WIDTH, WIDTH).swapaxes(0, 1))

    tables = Tables()
    root = tables.records(
        PLAN,
        n=len(nodes),
        n_steps=len(schedule.times),
        n_groups=len(rows) // WIDTH,
        implicitness=tables.floats(np.where(schedule.lengths > 0, schedule.implicitness, 0.0)),
        nodes=grouped(nodes),
        stencils=grouped(np.array(second_difference(nodes))),
        terms=grouped(np.stack(terms, axis=1)),
    )
    data = tables.pack(root, len(rows), len(rows), WIDTH * WORK_ROWS * (len(nodes) + 1))
    return Operator(KERNEL, data).values(volatility)[: len(chosen)]
