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

# Tolerance and regularisation. A degenerate problem can break down short of the first.
_ATTEMPTS = ((1e-11, 1e-8), (1e-9, 1e-7), (1e-8, 1e-10))
_ON_BOUND = 1e-8
_NEWCOMERS = 20


def _clarabel(
    hessian: sparse.csc_array, cost: Floats, rows: sparse.coo_array, limits: Floats
) -> tuple[Floats, Floats]:
    """Minimise with rows·x ≤ limits, the first an equality. Return x and the rows' multipliers."""
    cones = [clarabel.ZeroConeT(1), clarabel.NonnegativeConeT(len(limits) - 1)]
    settings = clarabel.DefaultSettings()
    settings.verbose, settings.max_threads = False, 1
    settings.reduced_tol_gap_abs = settings.reduced_tol_gap_rel = settings.reduced_tol_feas = 1e-7
    for tolerance, settings.static_regularization_constant in _ATTEMPTS:
        settings.tol_gap_abs = settings.tol_gap_rel = settings.tol_feas = tolerance
        found = clarabel.DefaultSolver(hessian, cost, rows.tocsc(), limits, cones, settings).solve()
        if str(found.status) in ("Solved", "AlmostSolved"):
            return np.array(found.x), np.array(found.z)
    raise ArithmeticError(f"Clarabel stopped with the status {found.status}.")


def _box(
    low: Floats, high: Floats, budget: float, assets: Ints, extra: int = 0
) -> tuple[sparse.coo_array, Floats]:
    """The budget and bounds of `assets`, the others being at `low`, with `extra` more variables."""
    spare, low, high = budget - low.sum(), low[assets], high[assets]
    each, capped = np.arange(len(low)), np.flatnonzero(high - low < spare)
    row = np.concatenate([0 * each, 1 + np.arange(len(each) + len(capped))])
    values = np.repeat([1.0, -1.0, 1.0], [len(each), len(each), len(capped)])
    limits = np.concatenate([[spare + low.sum()], -low, high[capped]])
    entries = values, (row, np.concatenate([each, each, capped]))
    return sparse.coo_array(entries, shape=(len(limits), len(low) + extra)), limits


def _with(low: Floats, assets: Ints, held: Floats | float) -> Floats:
    weights = low.copy()
    weights[assets] = held
    return weights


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
    # A short position is seldom as large as it may be.
    working |= (low < 0) & (high > low)
    wanted = np.flatnonzero(~working & (high > low))
    while True:
        working[wanted[np.argsort(slopes[wanted])[: max(_NEWCOMERS, working.sum() // 2)]]] = True
        weights, slopes = restricted(np.flatnonzero(working), weights)
        weights = np.where(weights - low < _ON_BOUND, low, weights)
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

    def restricted(assets: Ints, _: Floats) -> tuple[Floats, Floats]:
        block = sparse.csc_array(np.triu(hessian[np.ix_(assets, assets)]) / size)
        linear = (cost + hessian @ _with(low, assets, 0))[assets] / size
        weights = _with(low, assets, _clarabel(block, linear, *_box(low, high, budget, assets))[0])
        return weights, cost + hessian @ weights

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
    shares = np.zeros(len(returns))

    def restricted(assets: Ints, near: Floats) -> tuple[Floats, Floats]:
        counted, fixed = np.zeros(len(returns), dtype=bool), returns @ _with(low, assets, 0)
        batch = int(1.5 * risk.tail) + 2 * len(assets) + 10
        missed = np.argsort(returns @ near)[:batch]
        while len(missed):
            counted[missed] = True
            count = int(counted.sum())
            box, limits = _box(low, high, budget, assets, 1 + count)
            rows = _with_excess_rows(box, returns[np.ix_(counted, assets)])
            tail_cost = weight * unit * np.append(1, np.full(count, 1 / risk.tail))
            x, multipliers = _clarabel(
                sparse.csc_array((rows.shape[1],) * 2),
                np.concatenate([cost[assets], tail_cost]) / size,
                rows,
                np.concatenate([limits, np.zeros(count), fixed[counted]]),
            )
            weights, threshold = _with(low, assets, x[: len(assets)]), x[len(assets)]
            excess = np.where(counted, 0, -(returns @ weights) - threshold)
            missed = np.argsort(-excess)[: min(batch, (excess > 1e-9).sum())]
        shares[:] = 0
        shares[counted] = multipliers[-count:] / multipliers[-count:].sum()
        return weights, cost - weight * shares @ risk.scenarios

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
