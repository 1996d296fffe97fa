"""The time loop over one block, with its tangent and its adjoint.

A level holds ``n + 1`` entries for each group of lanes. Level 0 is zero, and step m leads from
level m to level m + 1. The strips are floats for a block of width 1, and else lanes.
"""

import math

from .._native.compiling import compiled
from .._native.kernel import NEGATIVE_VOLATILITY, NOT_CONVERGED, OUTGROWN_GRID, SOLVED
from .._native.lanes import if_positive, total
from .._native.pdas import FAILED, Bands
from .._native.strips import Record, Strip, as_kind_of, as_records
from . import steps
from .layout import STEP
from .state import loaded, pull_loaded, shifts_of, state_size
from .steps import Payoff
from .volatility import fill_volatility, pull_volatility

# The loops keep rows of floats in `rows`, and rows of their own kind in `work`.
FLOAT_ROWS = 7
WORK_ROWS = steps.STEP_ROWS + 2


@compiled
def level_size(block: Record) -> int:
    return block.n_groups * (block.n + 1)


@compiled
def _exercise_value(
    data: Strip, plan: Record, block: Record, m: int, state: Strip
) -> tuple[float, float]:
    """The slope of g at the end of step `m`, and the shift there."""
    step = as_records(data + block.steps, STEP)[m]
    log_scale = step.log_scale + loaded(plan, data + block.loadings + m * plan.n_carry, state)
    return block.sign * math.exp(log_scale), shifts_of(plan, state)[step.paid]


@compiled
def _payoff(
    data: Strip, block: Record, m: int, slope: float, shift: float, group: int, kind: Strip
) -> Payoff:
    discount = as_records(data + block.steps, STEP)[m].discount
    offset = -slope * shift - block.sign * discount * as_kind_of(data + block.strikes, kind)[group]
    if m > 0:
        offset += as_kind_of(data + block.penalties, kind)[group]
    return data + block.nodes, slope, offset


@compiled
def _matrix(
    data: Strip, plan: Record, block: Record, m: int, state: Strip, rows: Strip
) -> tuple[Bands, float]:
    """Step `m`'s matrix, and a lower bound on its volatility, which is left first in `rows`."""
    step, n = as_records(data + block.steps, STEP)[m], block.n
    lowest = fill_volatility(data, plan, block, m, state, rows, rows + FLOAT_ROWS * (n + 1))
    shift, length = shifts_of(plan, state)[step.paid], step.implicitness * step.length
    nodes, stencil = data + block.nodes, data + block.stencil
    return steps.assemble(nodes, stencil, rows, shift, length, n, rows + (n + 1)), lowest


@compiled
def _rate_slopes(data: Strip, block: Record, shift: float, rows: Strip) -> tuple[Strip, Strip]:
    """The log diffusion's derivatives in the volatility and in the shift, after `_matrix`."""
    nodes, stride = data + block.nodes, block.n + 1
    in_sigma, in_shift = rows + 4 * stride, rows + 5 * stride
    for i in range(block.n):
        in_sigma[i] = if_positive(rows[i], 2.0 / rows[i], 0.0)
        in_shift[i] = if_positive(nodes[i] - shift, 2.0 / (shift - nodes[i]), 0.0)
    return in_sigma, in_shift


@compiled
def may_exercise(data: Strip, plan: Record, block: Record, state: Strip) -> bool:
    """False if waiting raises g at every node and strike, so that the premium is exactly 0."""
    table, nodes = as_records(data + block.steps, STEP), data + block.nodes
    slope, shift = _exercise_value(data, plan, block, 0, state)
    for m in range(1, block.n_steps):
        later_slope, later_shift = slope, shift
        slope, shift = _exercise_value(data, plan, block, m, state)
        for node in (nodes[0], nodes[block.n - 1]):
            for strike in (block.least_strike, block.greatest_strike):
                cash = block.sign * strike * (table[m].discount - table[m - 1].discount)
                if slope * (node - shift) - later_slope * (node - later_shift) > cash:
                    return True
    return False


@compiled
def march(
    data: Strip,
    plan: Record,
    block: Record,
    state: Strip,
    levels: Strip,
    depth: int,
    rows: Strip,
    work: Strip,
) -> int:
    """Solve the block. Level m goes to place ``m % depth`` in `levels`."""
    n, stride, size = block.n, block.n + 1, level_size(block)
    table = as_records(data + block.steps, STEP)
    edges = rows + FLOAT_ROWS * stride + 5 * plan.n_across
    for i in range(size):
        levels[i] = 0.0
    for group in range(block.n_groups):
        edges[group] = n
    variance = 0.0
    for m in range(block.n_steps):
        old, new = levels + (m % depth) * size, levels + ((m + 1) % depth) * size
        slope, shift = _exercise_value(data, plan, block, m, state)
        if table[m].length == 0.0:
            for group in range(block.n_groups):
                g = _payoff(data, block, m, slope, shift, group, levels)
                steps.settle(g, old + group * stride, n, new + group * stride, work)
            continue
        matrix, lowest = _matrix(data, plan, block, m, state, rows)
        variance += rows[block.centre] ** 2 * table[m].length
        if not lowest >= 0.0:
            return NEGATIVE_VOLATILITY
        if not variance <= block.max_variance:
            return OUTGROWN_GRID
        theta = table[m].implicitness
        for group in range(block.n_groups):
            before, after = old + group * stride, new + group * stride
            if group >= block.n_american:
                steps.diffuse(matrix, theta, before, n, after, work)
                continue
            g = _payoff(data, block, m, slope, shift, group, levels)
            edge = steps.diffuse_above(matrix, theta, g, before, n, int(edges[group]), after, work)
            if edge == FAILED:
                return NOT_CONVERGED
            edges[group] = edge
    return SOLVED


@compiled
def step_tangent(
    data: Strip,
    plan: Record,
    block: Record,
    m: int,
    state: Strip,
    d_states: Strip,
    count: int,
    levels: Strip,
    d_levels: Strip,
    rows: Strip,
    work: Strip,
) -> None:
    """Carry `count` levels in `d_levels` through step `m`, one for each of `d_states`."""
    n, stride, size = block.n, block.n + 1, level_size(block)
    step = as_records(data + block.steps, STEP)[m]
    slope, shift = _exercise_value(data, plan, block, m, state)
    matrix, _ = _matrix(data, plan, block, m, state, rows)
    in_sigma, in_shift = _rate_slopes(data, block, shifts_of(plan, state)[step.paid], rows)
    d_rate, slack = rows + 6 * stride, work + steps.STEP_ROWS * stride
    theta = step.implicitness
    for d in range(count):
        d_state = d_states + d * state_size(plan)
        d_shifts = shifts_of(plan, d_state)
        d_slope = slope * loaded(plan, data + block.loadings + m * plan.n_carry, d_state)
        d_g = data + block.nodes, d_slope, -d_slope * shift - slope * d_shifts[step.paid]
        fill_volatility(data, plan, block, m, d_state, d_rate, rows + FLOAT_ROWS * stride)
        for i in range(n):
            d_rate[i] = in_sigma[i] * d_rate[i] + in_shift[i] * d_shifts[step.paid]
        for group in range(block.n_groups):
            old = levels + m * size + group * stride
            new, d_u = old + size, d_levels + d * size + group * stride
            g = _payoff(data, block, m, slope, shift, group, levels)
            if step.length == 0.0:
                steps.settle_tangent(g, d_g, old, n, d_u, work)
            elif group >= block.n_american:
                steps.diffuse_tangent(matrix, theta, None, d_g, d_rate, old, new, n, d_u, work)
            else:
                steps.fill_slack(g, new, n, slack)
                steps.diffuse_tangent(matrix, theta, slack, d_g, d_rate, old, new, n, d_u, work)


@compiled
def step_adjoint(
    data: Strip,
    plan: Record,
    block: Record,
    m: int,
    state: Strip,
    by_state: Strip,
    levels: Strip,
    seeds: Strip,
    rows: Strip,
    work: Strip,
) -> None:
    """Pull the level in `seeds` back through step `m`, adding to `by_state`."""
    n, stride, size = block.n, block.n + 1, level_size(block)
    step = as_records(data + block.steps, STEP)[m]
    slope, shift = _exercise_value(data, plan, block, m, state)
    matrix, _ = _matrix(data, plan, block, m, state, rows)
    slack = work + steps.STEP_ROWS * stride
    by_rate, theta = slack + stride, step.implicitness
    for i in range(n):
        by_rate[i] = 0.0
    by_slope = by_offset = 0.0
    for group in range(block.n_groups):
        old, seed = levels + m * size + group * stride, seeds + group * stride
        new, g = old + size, _payoff(data, block, m, slope, shift, group, levels)
        if step.length == 0.0:
            steps.settle_adjoint(g, old, n, seed, work)
        elif group >= block.n_american:
            steps.diffuse_adjoint(matrix, theta, None, old, new, n, seed, by_rate, work)
            continue
        else:
            steps.fill_slack(g, new, n, slack)
            steps.diffuse_adjoint(matrix, theta, slack, old, new, n, seed, by_rate, work)
        first, zeroth = steps.moments(data + block.nodes, work, n)
        by_slope += total(first)
        by_offset += total(zeroth)

    by_shifts = shifts_of(plan, by_state)
    by_shifts[step.paid] -= slope * by_offset
    by_log_scale = slope * (by_slope - shift * by_offset)
    pull_loaded(plan, data + block.loadings + m * plan.n_carry, by_log_scale, by_state)
    in_sigma, in_shift = _rate_slopes(data, block, shifts_of(plan, state)[step.paid], rows)
    by_shift = 0.0
    for i in range(n):
        summed = total(by_rate[i])
        by_shift += summed * in_shift[i]
        in_sigma[i] *= summed
    by_shifts[step.paid] += by_shift
    pull_volatility(data, plan, block, m, in_sigma, by_state, rows + FLOAT_ROWS * stride)
