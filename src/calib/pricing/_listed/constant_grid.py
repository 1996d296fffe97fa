"""Contracts that each have their own volatility, on grids that are split until they settle."""

from functools import lru_cache

import numpy as np

from calib.runtime import parallel_map

from .._grids import LEAST_DEVIATION, second_difference
from .._native.lanes import WIDTH
from .._native.pdas import NO_OBSTACLE
from .._native.tables import Tables, whole_lanes
from .._operator import Operator
from .._problem import Problem
from .._types import Floats, Ints
from .constant_kernel import KERNEL, PLAN, WORK_ROWS
from .schedule import Schedule, backward_schedule

_HALF_NODES, _STEPS, _MAX_SPLIT = 24, 10, 64
_CHUNK = 32 * WIDTH


def grid_prices(problem: Problem, rows: Ints, tolerance: float) -> Floats:
    """The prices of `rows`, once a split moves them by less than `tolerance` times the spot."""
    # Without cash dividends one schedule, stretched, serves every maturity.
    contracts = problem.contracts
    kinds = np.where(problem.paying, contracts.maturity * contracts.sign, 0.0)[rows]
    chunks = []
    for kind in np.unique(kinds):
        alike = np.flatnonzero(kinds == kind)
        chunks += np.split(alike, range(_CHUNK, len(alike), _CHUNK))
    solved = parallel_map(lambda chunk: _refined(problem, rows[chunk], tolerance), chunks)
    return np.concatenate(solved)[np.argsort(np.concatenate(chunks))]


def _refined(problem: Problem, rows: Ints, tolerance: float) -> Floats:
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


@lru_cache(maxsize=1024)
def _schedule(maturity: float, dividends: tuple[float, ...], is_call: bool, split: int) -> Schedule:
    """An implied volatility asks for the same steps in every round."""
    return backward_schedule(maturity, dividends, is_call, _STEPS, {}, split)


def _on_grid(problem: Problem, chosen: Ints, split: int) -> Floats:
    """Prices over spot on one grid. Arrays here have the contracts along their last axis."""
    rows = np.resize(chosen, whole_lanes(len(chosen)))
    contracts, dividends = problem.contracts, problem.market.dividends
    maturity, sign = contracts.maturity[rows], contracts.sign[rows]
    strike, volatility = contracts.strike[rows] / problem.spot[rows], problem.volatility[rows]

    schedule = _schedule(maturity[0], dividends.times, sign[0] > 0, split)
    stretch = maturity / maturity[0]
    discount, share = problem.carry(rows, schedule.times[:, None] * stretch)
    shift = problem.paid_fractions(rows)[schedule.paid]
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
