"""Lewis's integral on panels that follow the parameters.

The panels grow geometrically until the tail is negligible, and one that its polynomial does not
resolve is split. Neither choice is made abruptly: near the tolerance both outcomes are blended,
so the price is continuous in the parameters.
"""

import math

import numpy as np

from .._native.compiling import compiled, fused
from .._native.elementary import exponential, real_exp
from .._native.lanes import WIDTH, larger, smaller, total
from .._native.strips import Record, Strip, as_floats, as_lanes
from .filon import (
    ABSCISSAE,
    EXPANSION,
    PART,
    SERIES_REACH,
    TERMS,
    Panel,
    add_moments,
    add_panel,
    add_series,
    expand,
    pull_back,
)
from .layout import ADJOINT, HALF, NODES, PRICES, REGISTER
from .machine import FIRST_SLOPE, HEADROOM, LOG_PHI, SLOPES, VALUES, multiply, output, run

_MAX_PANELS = 4000
_MAX_DEPTH = 40
_BLEND = 0.2
_LEAST_GROWTH = 2.5
# In nepers: revivals of |φ|, and steps between nodes, are harmless below this.
_HARMLESS = 3.0
# Evaluating a panel costs about as much as adding it to this many strikes.
_PANEL_COST = 64

# Offsets in the scratch space, which ends with a series for each parameter.
_PRODUCT, _EXPANSION, _DUAL = 2 * NODES, 6 * NODES, 6 * NODES + EXPANSION
_STACK = _DUAL + EXPANSION * WIDTH
_MOMENTS = _STACK + 3 * (_MAX_DEPTH + 2)


def scratch_size(n_inputs: int) -> int:
    """The floats that `integrate` needs beside the registers."""
    return _MOMENTS + TERMS * n_inputs


@fused
def _acceptance(error: float, tolerance: float) -> float:
    """1 below the tolerance, falling smoothly to 0 just above it."""
    if error <= tolerance:
        return 1.0
    s = min(1.0, (error / tolerance - 1.0) / _BLEND)
    return 1.0 - s * s * (3.0 - 2.0 * s)


@fused
def _pair_size(expansion: Strip, k: int) -> float:
    re, im = expansion + k, expansion + (PART + k)
    return math.sqrt(re[0] * re[0] + im[0] * im[0] + re[1] * re[1] + im[1] * im[1])


@fused
def _error(expansion: Strip, z: float, is_erratic: bool) -> float:
    """An estimate from the last Legendre coefficients, for oscillations of up to `z`."""
    last = _pair_size(expansion, NODES - 2)
    decay = min(1.0, last / (_pair_size(expansion, NODES - 6) + 1e-300))
    if is_erratic:
        # The last two can be small by chance, so the two before them must tell the same story.
        before = _pair_size(expansion, NODES - 4)
        decay = min(1.0, max(decay, before / (_pair_size(expansion, NODES - 8) + 1e-300)))
        last = 2.0 * max(last, before * math.sqrt(decay))
    # What the polynomial lacks is orthogonal to a slow oscillation, and meets a fast one through
    # j₁₆, which is below 0.06.
    contact = min(1.0, z / 14.0) ** 8
    return last * (decay * decay + 0.06 * contact * math.sqrt(decay))


@compiled
def _hidden(log_phi: Strip, headroom: Strip, u: Strip, radius: float) -> float:
    """How much a revival of |φ| could add between nodes too sparse to see it."""
    size, swing = 0.0, 0.0
    for i in range(HALF):
        room = smaller(1.0, larger(0.0, headroom[i] - _HARMLESS))
        size += total(room * real_exp(log_phi[i] + headroom[i])[0] / (u[i] * u[i] + 0.25))
    flat = as_floats(log_phi)
    for j in range(1, NODES):
        swing = max(swing, abs(flat[j] - flat[j - 1]))
    return size * radius * (2.0 / NODES) * min(1.0, max(0.0, swing - _HARMLESS))


@compiled
def _sample(
    data: Strip, plan: Record, part: Record, low: float, high: float, work: Strip
) -> tuple[Panel, float, float]:
    """A panel's integrand and its expansion, into the scratch. Also its error, and the tail's."""
    u, values = as_lanes(work), as_lanes(work + plan.scratch)
    table, expansion = as_lanes(data + plan.table), work + (plan.scratch + _EXPANSION)
    centre, radius = 0.5 * (high + low), 0.5 * (high - low)
    for i in range(HALF):
        u[i], u[HALF + i] = table[i] * radius + centre, -0.5
    run(data, plan, int(VALUES), data, 0.0, u)
    log_phi, headroom = output(data, plan, LOG_PHI, u), output(data, plan, HEADROOM, u)
    flat = as_floats(log_phi)
    tail = math.exp(flat[NODES - 1] + as_floats(headroom)[NODES - 1]) / high

    # φ's own rotation, if it is more than slight, joins the strike's and is integrated exactly.
    turn = (flat[2 * NODES - 1] - flat[NODES]) * (0.5 / ABSCISSAE[NODES - 1])
    turn *= min(1.0, max(0.0, 2.0 * abs(turn) - 1.0))
    for i in range(HALF):
        re, im = exponential(log_phi[i], log_phi[HALF + i] - table[i] * turn, 0.0)
        factor = radius / (u[i] * u[i] + 0.25)
        values[i], values[HALF + i] = re * factor, im * factor
    expand(table, values, expansion)
    x = data + (plan.moneyness + part.first)
    z = max(turn - radius * x[0], radius * x[part.count - 1] - turn)
    error, room = _error(expansion, z, False), total(headroom[0] + headroom[1])
    if room > 0.0:
        # A faint ripple from rare jumps hides behind the smooth part's coefficients, so it is
        # expanded alone.
        ripple, spare = as_lanes(work + (plan.scratch + _PRODUCT)), work + (plan.scratch + _DUAL)
        multiply(values, headroom, ripple)
        expand(table, ripple, spare)
        error += _error(spare, z, True)
    if room > _HARMLESS:
        error += _hidden(log_phi, headroom, u, radius)
    return (centre, radius, turn / radius), error, tail


@compiled
def _add(
    data: Strip,
    plan: Record,
    part: Record,
    mode: int,
    panel: Panel,
    weight: float,
    near: tuple[int, int],
    work: Strip,
) -> None:
    """Add the sampled panel to the results. The strikes in the range `near` take the series."""
    registers, scratch = as_lanes(work), work + plan.scratch
    values, product, expansion = (
        as_lanes(scratch),
        as_lanes(scratch + _PRODUCT),
        scratch + _EXPANSION,
    )
    table, x = as_lanes(data + plan.table), data + (plan.moneyness + part.first)
    sums = work + (plan.sums + part.first)
    start, stop = near if panel[2] == 0.0 else (0, 0)
    if weight < 1.0:
        for i in range(REGISTER):
            values[i] = values[i] * weight
    if mode != PRICES:
        run(data, plan, int(SLOPES), data, 0.0, registers)
    if mode == ADJOINT:
        dual = product + REGISTER
        pull_back(table, panel, x, part.count, sums, as_lanes(scratch + _DUAL), dual)
    for k in range(1 if mode == PRICES else plan.n_inputs):
        if mode != PRICES:
            multiply(values, output(data, plan, FIRST_SLOPE + k, registers), product)
        if mode == ADJOINT:
            for i in range(REGISTER):
                work[plan.gradient + k] += total(product[i] * product[REGISTER + i])
            continue
        integrand, row = values if mode == PRICES else product, sums + k * plan.n_strikes
        if stop > start:
            add_moments(table, integrand, registers, scratch + (_MOMENTS + k * TERMS))
        if stop - start < part.count:
            if mode != PRICES or weight < 1.0:
                expand(table, integrand, expansion)
            add_panel(expansion, panel, x, np.int64(0), start, row)
            add_panel(expansion, panel, x, stop, part.count, row)


@compiled
def _narrow(
    data: Strip,
    plan: Record,
    part: Record,
    rows: int,
    near: tuple[int, int],
    edge: float,
    work: Strip,
) -> tuple[int, int]:
    """The strikes whose series reaches to `edge`. The others get the series as it stands."""
    x, sums = data + (plan.moneyness + part.first), work + (plan.sums + part.first)
    start, stop = near
    while start < stop and not -x[start] * edge < SERIES_REACH:
        start += WIDTH
    while start < stop and not x[stop - 1] * edge < SERIES_REACH:
        stop -= WIDTH
    if stop - start <= WIDTH or edge > 1e6:
        start = stop
    for k in range(rows):
        moments, row = work + (plan.scratch + _MOMENTS + k * TERMS), sums + k * plan.n_strikes
        add_series(moments, x, near[0], start, row)
        add_series(moments, x, stop, near[1], row)
    return start, stop


@compiled
def integrate(data: Strip, plan: Record, part: Record, mode: int, work: Strip) -> int:
    """Add a slice's share to the results of `mode`. Returns the cost, or 0 on failure."""
    stack = work + (plan.scratch + _STACK)
    rows = 1 if mode == PRICES else 0 if mode == ADJOINT else plan.n_inputs
    for i in range(rows * TERMS):
        work[plan.scratch + _MOMENTS + i] = 0.0
    edge, growth, reach, depth, cost = 0.0, part.growth, 1.0, 0, 0
    near = np.int64(0), part.count
    for _ in range(_MAX_PANELS):
        is_outermost = depth == 0
        if is_outermost:
            low, weight = edge, reach
            high = edge = edge * max(growth, _LEAST_GROWTH) if edge else part.edge
            growth *= part.slowing
            near = _narrow(data, plan, part, rows, near, edge if reach else math.inf, work)
            if reach == 0.0:
                return cost
        else:
            depth -= 1
            low, high, weight = stack[3 * depth], stack[3 * depth + 1], stack[3 * depth + 2]
        panel, error, tail = _sample(data, plan, part, low, high, work)
        if not error + tail < math.inf or depth > _MAX_DEPTH:
            break
        if is_outermost:
            reach *= 1.0 - _acceptance(tail, part.tolerance)
        # Narrow panels share a tolerance, or the errors of thousands would add up.
        kept = _acceptance(error, part.tolerance * min(1.0, 3.0 - 3.0 * low / high))
        cost += _PANEL_COST
        if kept > 0.0:
            _add(data, plan, part, mode, panel, weight * kept, near, work)
            cost += part.load
        if kept < 1.0:
            middle, rest = math.sqrt(low * high) if low else 0.5 * high, weight * (1.0 - kept)
            top = stack + 3 * depth
            top[0], top[1], top[2], top[3], top[4], top[5] = middle, high, rest, low, middle, rest
            depth += 2
    return 0
