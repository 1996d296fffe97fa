"""The lookback put's time loop, its tangent and its adjoint.

A block is one maturity on one grid. Its outputs are either every level in turn (the price
matrix), or weighted sums of its last level (prices of contracts).
"""

from typing import Any

from .._native.compiling import compiled, compiled_sum, inlined
from .._native.kernel import NEGATIVE_VOLATILITY, NOT_CONVERGED, OUTGROWN_GRID, SOLVED, Kernel
from .._native.lanes import WIDTH, Number, if_positive, larger, total
from .._native.pdas import (
    FAILED,
    SCRATCH_ROWS,
    free_extent,
    multiply,
    slack_of,
    solve_complementarity,
    sweep,
    transposed,
)
from .._native.strips import (
    RUN,
    Record,
    Strip,
    as_floats,
    as_lanes,
    as_records,
    lane_count,
    scatter,
)
from .._native.tables import INDEX, N_OUTPUTS, N_PARAMETERS, ROOT, record
from .schemes import BAND_ROWS, matrices, matrix_slopes

PLAN = record("blocks n_blocks floors", "elements")
BLOCK = record(
    "n n_steps steps basis payoff obstacle diffusion readings n_readings tape",
    "rate dividend_yield max_variance",
)
STEP = record("transport", "length implicitness far_value")
READING = record("output node", "weight")

WORK_ROWS = 6 + SCRATCH_ROWS + 2 * BAND_ROWS
# Keeps the paper's weight κ defined when the volatility is exactly 0.
_LEAST_GAMMA = 1e-18


@inlined
def _plan(data: Strip) -> tuple[Record, Record, int, int]:
    sizes = as_records(data, INDEX)
    plan = as_records(data + sizes[ROOT], PLAN)[0]
    return plan, as_records(data + plan.blocks, BLOCK), sizes[N_PARAMETERS], sizes[N_OUTPUTS]


@compiled
def _volatility(data: Strip, block: Record, m: int, weights: Strip, size: int) -> Number:
    basis = data + block.basis + m * size
    sigma = weights[0] * basis[0]
    for k in range(1, size):
        sigma += weights[k] * basis[k]
    return sigma


@compiled
def _gamma(sigma: Number) -> Number:
    return 0.5 * sigma * sigma + _LEAST_GAMMA


@compiled
def _emit(data: Strip, block: Record, m: int, level: Strip, out: Strip, n_outputs: int) -> None:
    """Add level `m`'s share to the outputs: one row of `n_outputs` for each lane."""
    if block.n_readings == 0:
        for i in range(0, block.n, RUN):
            # The last run overlaps the one before it.
            start = min(i, block.n - RUN)
            scatter(level + start, out + m * block.n + start, n_outputs)
    elif m == block.n_steps:
        readings, flat = as_records(data + block.readings, READING), as_floats(level)
        lanes = lane_count(level)
        for lane in range(lanes):
            for k in range(block.n_readings):
                reading = readings[k]
                value = flat[reading.node * lanes + lane]
                out[lane * n_outputs + reading.output] += reading.weight * value


@compiled
def _march(
    elements: float | None,
    data: Strip,
    block: Record,
    weights: Strip,
    levels: Strip,
    keep: int,
    out: Strip,
    work: Strip,
) -> int:
    _, _, size, n_outputs = _plan(data)
    n, stride = block.n, block.n + 1
    steps, obstacle = as_records(data + block.steps, STEP), data + block.obstacle
    rhs, scratch, rows = work, work + stride, work + (1 + SCRATCH_ROWS) * stride
    old = levels
    for i in range(stride):
        old[i] = data[block.payoff + i]
    _emit(data, block, 0, old, out, n_outputs)
    edge, room = n, weights[0] * 0.0 + block.max_variance
    for m in range(block.n_steps):
        sigma = _volatility(data, block, m, weights, size)
        room -= sigma * sigma * steps[m].length
        if total(larger(0.0, 0.0 - sigma)) != 0.0:
            return NEGATIVE_VOLATILITY
        if total(larger(0.0, 0.0 - room)) != 0.0:
            return OUTGROWN_GRID
        implicit, explicit = matrices(elements, data, block, steps[m], _gamma(sigma), rows)
        new = levels + (m + 1 if keep else (m + 1) % 2) * stride
        new[n] = steps[m].far_value
        multiply(explicit, old, n, rhs)
        edge = solve_complementarity(implicit, rhs, obstacle, n, edge, new, scratch)
        if edge == FAILED:
            return NOT_CONVERGED
        _emit(data, block, m + 1, new, out, n_outputs)
        old = new
    return SOLVED


@compiled
def _solve(
    elements: float | None,
    data: Strip,
    weights: Strip,
    tape: Strip,
    keep: int,
    out: Strip,
    work: Strip,
) -> int:
    """Prices for every lane of `weights`. Contracts are never below their payoff."""
    plan, blocks, _, n_outputs = _plan(data)
    lanes = lane_count(weights)
    if plan.floors:
        for i in range(lanes * n_outputs):
            out[i] = 0.0
    for b in range(plan.n_blocks):
        levels = tape + keep * blocks[b].tape
        status = _march(elements, data, blocks[b], weights, levels, keep, out, work)
        if status != SOLVED:
            return status
    if plan.floors:
        for i in range(keep * n_outputs):
            tape[i] = out[i] - data[plan.floors + i]
        for i in range(lanes * n_outputs):
            out[i] = larger(data[plan.floors + i % n_outputs], out[i])
    return SOLVED


@compiled
def _linearise(
    elements: float | None,
    data: Strip,
    block: Record,
    m: int,
    gamma: float,
    tape: Strip,
    work: Strip,
) -> int:
    """Step `m`'s slack, and its residual's derivative in γ, into the first two rows of `work`.

    Returns the number of rows that can be free.
    """
    n, stride = block.n, block.n + 1
    old = tape + block.tape + m * stride
    new, obstacle = old + stride, data + block.obstacle
    slack, source, spare = work, work + stride, work + 2 * stride
    for i in range(n):
        slack[i] = slack_of(new[i], obstacle[i])
    top = free_extent(slack, n)
    step = as_records(data + block.steps, STEP)[m]
    d_implicit, d_explicit = matrix_slopes(elements, data, block, step, gamma, work + 3 * stride)
    multiply(d_explicit, old, top, source)
    multiply(d_implicit, new, top, spare)
    for i in range(top):
        source[i] -= spare[i]
    return top


@compiled
def _tangent(
    elements: float | None,
    data: Strip,
    weights: Strip,
    directions: Strip,
    count: int,
    tape: Strip,
    out: Strip,
    work: Strip,
) -> int:
    plan, blocks, size, n_outputs = _plan(data)
    for i in range(count * n_outputs):
        out[i] = 0.0
    for b in range(plan.n_blocks):
        block = blocks[b]
        n, stride = block.n, block.n + 1
        steps = as_records(data + block.steps, STEP)
        slack, source, rhs, scratch = work, work + stride, work + 2 * stride, work + 3 * stride
        rows = work + 4 * stride
        slopes = rows + BAND_ROWS * stride
        for i in range(count * stride):
            slopes[i] = 0.0
        for m in range(block.n_steps):
            sigma = _volatility(data, block, m, weights, size)
            top = _linearise(elements, data, block, m, _gamma(sigma), tape, work)
            implicit, explicit = matrices(elements, data, block, steps[m], _gamma(sigma), rows)
            for d in range(count):
                slope = slopes + d * stride
                d_gamma = sigma * _volatility(data, block, m, directions + d * size, size)
                multiply(explicit, slope, top, rhs)
                for i in range(top):
                    rhs[i] = if_positive(slack[i], rhs[i] + d_gamma * source[i], 0.0)
                for i in range(top, n):
                    slope[i] = 0.0
                sweep(implicit, rhs, slack, None, top, slope, scratch)
                _emit(data, block, m + 1, slope, out + d * n_outputs, n_outputs)
    if plan.floors:
        for i in range(count * n_outputs):
            out[i] = if_positive(tape[i % n_outputs], out[i], 0.0)
    return SOLVED


@compiled_sum
def _dot(a: Strip, b: Strip, n: int) -> float:
    result = 0.0
    for i in range(n):
        result += a[i] * b[i]
    return result


@compiled
def _adjoint(
    elements: float | None,
    data: Strip,
    weights: Strip,
    cotangent: Strip,
    tape: Strip,
    gradient: Strip,
    work: Strip,
) -> int:
    plan, blocks, size, _ = _plan(data)
    for k in range(size):
        gradient[k] = 0.0
    for b in range(plan.n_blocks):
        block = blocks[b]
        n, stride = block.n, block.n + 1
        steps = as_records(data + block.steps, STEP)
        slack, source, dual, scratch = work, work + stride, work + 2 * stride, work + 3 * stride
        rows = work + 4 * stride
        seed = rows + BAND_ROWS * stride
        for i in range(stride):
            seed[i] = 0.0
        readings = as_records(data + block.readings, READING)
        for k in range(block.n_readings):
            reading = readings[k]
            if tape[reading.output] > 0.0:
                seed[reading.node] += reading.weight * cotangent[reading.output]
        for m in range(block.n_steps - 1, -1, -1):
            sigma = _volatility(data, block, m, weights, size)
            top = _linearise(elements, data, block, m, _gamma(sigma), tape, work)
            implicit, explicit = matrices(elements, data, block, steps[m], _gamma(sigma), rows)
            if block.n_readings == 0:
                for i in range(top):
                    seed[i] += cotangent[(m + 1) * n + i]
            for i in range(top):
                seed[i] = if_positive(slack[i], seed[i], 0.0)
            for i in range(top, stride):
                dual[i] = 0.0
            sweep(transposed(implicit), seed, slack, None, top, dual, scratch)
            multiply(transposed(explicit), dual, n, seed)
            d_sigma = sigma * _dot(dual, source, top)
            for k in range(size):
                gradient[k] += d_sigma * data[block.basis + m * size + k]
    return SOLVED


@compiled
def _element_width(data: Strip) -> float:
    return _plan(data)[0].elements


@compiled
def _no_elements(data: Strip) -> None:
    return None


def _kernel(name: str, elements: Any) -> Kernel:
    """Each scheme is a kernel of its own, so that neither waits for the other to compile."""

    @compiled
    def forward(
        data: Strip, theta: Strip, given: Strip, out: Strip, tape: Strip, work: Strip, keep: int
    ) -> int:
        return _solve(elements(data), data, theta, tape, keep, out, work)

    @compiled
    def tangent(
        data: Strip, theta: Strip, given: Strip, out: Strip, tape: Strip, work: Strip, count: int
    ) -> int:
        return _tangent(elements(data), data, theta, given, count, tape, out, work)

    @compiled
    def adjoint(
        data: Strip, theta: Strip, given: Strip, out: Strip, tape: Strip, work: Strip, count: int
    ) -> int:
        return _adjoint(elements(data), data, theta, given, tape, out, work)

    @compiled
    def batch(
        data: Strip, theta: Strip, given: Strip, out: Strip, tape: Strip, work: Strip, keep: int
    ) -> int:
        size = _plan(data)[2]
        for lane in range(WIDTH):
            for k in range(size):
                work[k * WIDTH + lane] = theta[lane * size + k]
        weights, levels = as_lanes(work), as_lanes(tape)
        return _solve(elements(data), data, weights, levels, keep, out, weights + size)

    return Kernel(f"{__name__}:{name}", forward, tangent, adjoint, batch)


KERNEL, PAPER_KERNEL = _kernel("KERNEL", _no_elements), _kernel("PAPER_KERNEL", _element_width)
