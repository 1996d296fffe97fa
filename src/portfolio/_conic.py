"""Convex problems in Clarabel's form, on the few assets and scenarios that matter.

Most weights end on their lower bound and most scenarios outside the tail. So each program is solved
on a working set, which grows until nothing outside it could improve the answer.
"""

from collections.abc import Callable

import clarabel
import numpy as np
from scipy import sparse

from calib.pricing import Floats, Ints

from ._active_set import meet_budget
from ._risk import TailLoss

type Restricted = Callable[[Ints, Floats], tuple[Floats, Floats]]

_TOLERANCE = 1e-11
_ON_BOUND = 1e-8
_NEWCOMERS = 20


def _clarabel(
    hessian: sparse.csc_array, cost: Floats, rows: sparse.coo_array, limits: Floats
) -> tuple[Floats, Floats]:
    """Minimise with rows·x ≤ limits, the first an equality. Return x and the rows' multipliers."""
    settings = clarabel.DefaultSettings()
    settings.verbose, settings.max_threads = False, 1
    settings.tol_gap_abs = settings.tol_gap_rel = settings.tol_feas = _TOLERANCE
    settings.reduced_tol_gap_abs = settings.reduced_tol_gap_rel = settings.reduced_tol_feas = 1e-7
    cones = [clarabel.ZeroConeT(1), clarabel.NonnegativeConeT(len(limits) - 1)]
    solution = clarabel.DefaultSolver(hessian, cost, rows.tocsc(), limits, cones, settings).solve()
    if str(solution.status) not in ("Solved", "AlmostSolved"):
        raise ArithmeticError(f"Clarabel stopped with the status {solution.status}.")
    return np.array(solution.x), np.array(solution.z)


def _box(room: Floats, spare: float, extra: int = 0) -> tuple[sparse.coo_array, Floats]:
    """The rows for Σx = spare and 0 ≤ x ≤ room, with `extra` further variables."""
    each, capped = np.arange(len(room)), np.flatnonzero(room < spare)
    row = np.concatenate([0 * each, 1 + np.arange(len(each) + len(capped))])
    values = np.repeat([1.0, -1.0, 1.0], [len(each), len(each), len(capped)])
    limits = np.concatenate([[spare], np.zeros(len(each)), room[capped]])
    entries = values, (row, np.concatenate([each, each, capped]))
    return sparse.coo_array(entries, shape=(len(limits), len(room) + extra)), limits


def budget_price(weights: Floats, slopes: Floats, low: Floats) -> float:
    """The budget's multiplier at an optimum: the steepest slope of anything that can be sold."""
    sellable = weights > low
    return float(slopes[sellable].max() if sellable.any() else slopes.min())


def _on_working_set(
    restricted: Restricted, low: Floats, high: Floats, budget: float, start: Floats, slopes: Floats
) -> tuple[Floats, Floats]:
    """The optimal weights and the cost's slopes there, given any valid `start` and its slopes."""
    weights, working = start, start > low
    if not working.any() or high.sum() <= budget:
        return weights, slopes
    wanted = np.flatnonzero(~working & (high > low))
    while True:
        working[wanted[np.argsort(slopes[wanted])[: max(_NEWCOMERS, working.sum() // 2)]]] = True
        above, slopes = restricted(np.flatnonzero(working), weights)
        weights = low.copy()
        weights[working] += np.where(above < _ON_BOUND, 0, above)
        weights = np.where(high - weights < _ON_BOUND, high, weights)
        meet_budget(weights, low, high, budget)
        cheap = slopes < budget_price(weights, slopes, low) - 1e-9 * np.abs(slopes).max()
        wanted = np.flatnonzero(cheap & ~working & (high > low))
        if not len(wanted):
            return weights, slopes


def solve_quadratic(
    hessian: Floats, cost: Floats, low: Floats, high: Floats, budget: float, start: Floats
) -> Floats:
    """Minimise  ½ wᵀ·hessian·w + costᵀw  over the box and the budget."""
    size = max(np.diag(hessian).mean(), np.abs(cost).max()) or 1.0
    at_floor = cost + hessian @ low

    def restricted(assets: Ints, _: Floats) -> tuple[Floats, Floats]:
        block = sparse.csc_array(np.triu(hessian[np.ix_(assets, assets)]) / size)
        box = _box((high - low)[assets], budget - low.sum())
        above = _clarabel(block, at_floor[assets] / size, *box)[0]
        return above, at_floor + above @ hessian[assets]

    return _on_working_set(restricted, low, high, budget, start, cost + hessian @ start)[0]


def solve_tail(
    risk: TailLoss,
    weight: float,
    cost: Floats,
    low: Floats,
    high: Floats,
    budget: float,
    start: Floats,
) -> tuple[Floats, Floats]:
    """Minimise  weight·CVaR(w) + costᵀw.  Return w, and each scenario's share of the tail there.

    With a threshold z and excess losses u ≥ 0, u ≥ loss − z, CVaR is the least z + Σu / tail.
    """
    unit = np.abs(risk.scenarios).mean() or 1.0
    returns = risk.scenarios / unit
    size = max(weight * unit, np.abs(cost).max()) or 1.0
    at_floor = returns @ low
    shares = np.zeros(len(returns))

    def restricted(assets: Ints, near: Floats) -> tuple[Floats, Floats]:
        counted = np.zeros(len(returns), dtype=bool)
        batch = int(1.5 * risk.tail) + 2 * len(assets) + 10
        missed = np.argsort(returns @ near)[:batch]
        while len(missed):
            counted[missed] = True
            count = int(counted.sum())
            box, limits = _box((high - low)[assets], budget - low.sum(), 1 + count)
            rows = _with_excess_rows(box, returns[np.ix_(counted, assets)])
            tail_cost = weight * unit * np.append(1, np.full(count, 1 / risk.tail))
            x, multipliers = _clarabel(
                sparse.csc_array((rows.shape[1],) * 2),
                np.concatenate([cost[assets], tail_cost]) / size,
                rows,
                np.concatenate([limits, np.zeros(count), at_floor[counted]]),
            )
            above, threshold = x[: len(assets)], x[len(assets)]
            excess = np.where(counted, 0, -(at_floor + returns[:, assets] @ above) - threshold)
            missed = np.argsort(-excess)[: min(batch, (excess > 1e-9).sum())]
        shares[:] = 0
        shares[counted] = multipliers[-count:] / multipliers[-count:].sum()
        return above, cost - weight * shares @ risk.scenarios

    slopes = cost + weight * risk.gradient(start)
    return _on_working_set(restricted, low, high, budget, start, slopes)[0], shares


def _with_excess_rows(box: sparse.coo_array, returns: Floats) -> sparse.coo_array:
    """`box`, then the rows −u ≤ 0 and −returns·x − z − u ≤ ·, in the variables (x, z, u)."""
    (count, assets), first = returns.shape, box.shape[0]
    dense = np.column_stack([returns, np.ones(count)])
    scenario, variable = np.indices(dense.shape).reshape(2, -1)
    row = np.concatenate([box.row, first + np.arange(2 * count), first + count + scenario])
    column = np.concatenate([box.col, np.tile(assets + 1 + np.arange(count), 2), variable])
    values = np.concatenate([box.data, -np.ones(2 * count), -dense.ravel()])
    return sparse.coo_array((values, (row, column)), shape=(first + 2 * count, box.shape[1]))
