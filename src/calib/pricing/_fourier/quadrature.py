"""Lewis's integral on panels that follow the parameters.

The panels are (0, 1), (1, 4), (4, 16) and so on until the tail is negligible, and one that its
polynomial does not resolve is split. Neither choice is made abruptly: near the tolerance both
outcomes are blended, so the price is continuous in the parameters.
"""

import math

import numpy as np

from .._native.lanes import compiled, larger, smaller, total
from .._native.strips import Record, Strip, as_floats, as_lanes
from .elementary import exponential, fused, real_exp
from .filon import ABSCISSAE, EXPANSION, PART, TABLE, add_panel, expand
from .layout import HALF, NODES
from .machine import FIRST_SLOPE, HEADROOM, LOG_PHI, SLOPES, VALUES, output, run

_GROWTH = 4.0
_MAX_PANELS = 4000
_MAX_DEPTH = 40
_BLEND = 0.2

CONSTANTS = np.concatenate([ABSCISSAE, TABLE])
SCRATCH = 4 * NODES + EXPANSION + 3 * (_MAX_DEPTH + 2)


@compiled
def _acceptance(error: float, tolerance: float) -> float:
    """1 below the tolerance, falling smoothly to 0 just above it."""
    s = min(1.0, max(0.0, (error / tolerance - 1.0) / _BLEND))
    return 1.0 - s * s * (3.0 - 2.0 * s)


@fused
def _pair_size(expansion: Strip, k: int) -> float:
    re, im = expansion + k, expansion + (PART + k)
    return math.sqrt(re[0] * re[0] + im[0] * im[0] + re[1] * re[1] + im[1] * im[1])


@fused
def _error(expansion: Strip, z: float) -> float:
    """An estimate from the last Legendre coefficients, for oscillations of up to `z`."""
    last = _pair_size(expansion, NODES - 2)
    decay = min(1.0, last / (_pair_size(expansion, NODES - 6) + 1e-300))
    # What the polynomial lacks is orthogonal to a slow oscillation, and meets a fast one through
    # j₁₆, which is below 0.06.
    contact = min(1.0, z / 14.0) ** 8
    return last * (decay * decay + 0.06 * contact * math.sqrt(decay))


@fused
def _hidden(log_phi: Strip, headroom: Strip, u: Strip, radius: float) -> float:
    """How much a revival of |φ| could add between nodes too sparse to see it."""
    size, swing = 0.0, 0.0
    for i in range(HALF):
        room = smaller(1.0, larger(0.0, headroom[i] - 3.0))
        size += total(room * real_exp(log_phi[i] + headroom[i])[0] / (u[i] * u[i] + 0.25))
    flat = as_floats(log_phi)
    for j in range(1, NODES):
        swing = max(swing, abs(flat[j] - flat[j - 1]))
    return size * radius * (2.0 / NODES) * min(1.0, max(0.0, swing - 3.0))


@compiled
def integrate(
    data: Strip, plan: Record, part: Record, slopes: int, sums: Strip, work: Strip
) -> bool:
    """Add J to a slice's `sums`, or its derivatives to `slopes` rows of them. False on failure."""
    registers, scratch = as_lanes(work), work + plan.scratch
    values, product = as_lanes(scratch), as_lanes(scratch + 2 * NODES)
    expansion, stack = scratch + 4 * NODES, scratch + (4 * NODES + EXPANSION)
    nodes, table = as_lanes(data + plan.constants), data + (plan.constants + NODES)
    log_phi, headroom = (
        output(data, plan, LOG_PHI, registers),
        output(data, plan, HEADROOM, registers),
    )
    flat, moneyness = as_floats(log_phi), data + (plan.moneyness + part.first)
    edge, reach, depth = 0.0, 1.0, 0
    for _ in range(_MAX_PANELS):
        is_outermost = depth == 0
        if is_outermost:
            if reach == 0.0:
                return True
            low, high, weight = edge, max(1.0, _GROWTH * edge), reach
            edge = high
        else:
            depth -= 1
            low, high, weight = stack[3 * depth], stack[3 * depth + 1], stack[3 * depth + 2]
        centre, radius = 0.5 * (high + low), 0.5 * (high - low)
        for i in range(HALF):
            registers[i], registers[HALF + i] = nodes[i] * radius + centre, -0.5
        run(data, plan, int(VALUES), data, 0.0, registers)

        # φ's own mean rotation over the panel joins the strike's, and is integrated exactly too.
        turn = (flat[2 * NODES - 1] - flat[NODES]) / (2 * ABSCISSAE[NODES - 1])
        room = 0.0
        for i in range(HALF):
            re, im = exponential(log_phi[i], log_phi[HALF + i] - nodes[i] * turn, 0.0)
            factor = radius / (registers[i] * registers[i] + 0.25)
            values[i], values[HALF + i] = re * factor, im * factor
            room += total(headroom[i])
        expand(table, values, expansion)
        drift = turn / radius
        error = _error(
            expansion, radius * max(drift - moneyness[0], moneyness[part.count - 1] - drift)
        )
        if room > 3.0:
            error += _hidden(log_phi, headroom, registers, radius)
        if not error < math.inf or depth > _MAX_DEPTH:
            return False
        if is_outermost:
            tail = math.exp(flat[NODES - 1] + as_floats(headroom)[NODES - 1]) / high
            reach *= 1.0 - _acceptance(tail, part.tolerance)

        kept = _acceptance(error, part.tolerance)
        if kept < 1.0:
            middle, rest = math.sqrt(low * high) if low else centre, weight * (1.0 - kept)
            top = stack + 3 * depth
            top[0], top[1], top[2], top[3], top[4], top[5] = middle, high, rest, low, middle, rest
            depth += 2
        if kept == 0.0:
            continue
        if slopes:
            run(data, plan, int(SLOPES), data, 0.0, registers)
        for k in range(max(1, slopes)):
            if slopes:
                slope = output(data, plan, FIRST_SLOPE + k, registers)
                for i in range(HALF):
                    x, y, p, q = values[i], values[HALF + i], slope[i], slope[HALF + i]
                    product[i], product[HALF + i] = x * p - y * q, x * q + y * p
                expand(table, product, expansion)
            if weight * kept < 1.0:
                for j in range(EXPANSION):
                    expansion[j] *= weight * kept
            row = sums + k * plan.n_strikes
            add_panel(expansion, centre, radius, drift, moneyness, part.count, row)
    return False
