"""An exact solver for  min ½ xᵀHx + cᵀx  over a box and a budget, from a nearby start.

It alternates a Newton step on the weights that are off their bounds with a trade between the pair
that most violates the optimality conditions. Each lowers the cost, and H may be singular.
"""

import numpy as np
from numba import njit

from calib.pricing import Floats

_TOLERANCE = 1e-13
# Added to the Newton matrix only, so it shortens steps along flat directions and biases nothing.
_DAMPING = 1e-12


@njit(cache=True, nogil=True)
def meet_budget(x: Floats, low: Floats, high: Floats, budget: float) -> None:
    """Move `x` into its box and onto the budget, leaving weights on their bounds if it can."""
    missing = budget
    for i in range(len(x)):
        x[i] = min(max(x[i], low[i]), high[i])
        missing -= x[i]
    for any_weight in (False, True):
        for i in range(len(x)):
            if low[i] < x[i] < high[i] or (any_weight and abs(missing) > 1e-14):
                moved = min(max(x[i] + missing, low[i]), high[i])
                missing -= moved - x[i]
                x[i] = moved


@njit(cache=True, nogil=True, fastmath={"reassoc", "contract"}, error_model="numpy")
def _newton_step(H: Floats, g: Floats, low: Floats, high: Floats, size: float, x: Floats) -> bool:
    """Go towards the minimum over the free weights. Return whether a bound was in the way."""
    free, count = np.empty(len(x), np.int64), 0
    for i in range(len(x)):
        if low[i] < x[i] < high[i]:
            free[count] = i
            count += 1
    if count < 2:
        return False
    # The last free weight pays for the others, which takes the budget out of the problem.
    last, m = free[count - 1], count - 1
    factor, step = np.empty((m, m)), np.empty(count)
    for a in range(m):
        i = free[a]
        for b in range(a + 1):
            j = free[b]
            entry = H[i, j] - H[i, last] - H[last, j] + H[last, last]
            for k in range(b):
                entry -= factor[a, k] * factor[b, k]
            if a == b:
                factor[a, a] = np.sqrt(max(entry, 0.0) + _DAMPING * size)
            else:
                factor[a, b] = entry / factor[b, b]
        entry = g[last] - g[i]
        for k in range(a):
            entry -= factor[a, k] * step[k]
        step[a] = entry / factor[a, a]
    step[m] = 0.0
    for a in range(m - 1, -1, -1):
        step[a] /= factor[a, a]
        step[m] -= step[a]
        for k in range(a):
            step[k] -= factor[a, k] * step[a]
    slope = curvature = 0.0
    for a in range(count):
        slope += (g[free[a]] - g[last]) * step[a]
        for b in range(count):
            curvature += step[a] * H[free[a], free[b]] * step[b]
    if not slope < 0:
        return False
    length, blocking = 1.0 if curvature <= -slope else -slope / curvature, -1
    for a in range(count):
        room = (high if step[a] > 0 else low)[free[a]] - x[free[a]]
        if step[a] != 0 and room / step[a] < length:
            length, blocking = room / step[a], a
    for a in range(count):
        i = free[a]
        x[i] = min(max(x[i] + length * step[a], low[i]), high[i])
        if a == blocking:
            x[i] = high[i] if step[a] > 0 else low[i]
    return blocking >= 0


@njit(cache=True, nogil=True, error_model="numpy")
def minimise(H: Floats, c: Floats, low: Floats, high: Floats, budget: float, x: Floats) -> None:
    """Replace the start `x` by the minimum. Weights on a bound equal it exactly."""
    count, size = len(x), 1e-300
    for i in range(count):
        size = max(size, H[i, i], abs(c[i]))
    meet_budget(x, low, high, budget)
    g, newton = np.empty(count), True
    for _ in range(200 + 50 * count):
        for j in range(count):
            g[j] = c[j]
        for i in range(count):
            if x[i] != 0:
                for j in range(count):
                    g[j] += H[i, j] * x[i]
        buy = sell = -1
        for i in range(count):
            if x[i] < high[i] and (buy < 0 or g[i] < g[buy]):
                buy = i
            if x[i] > low[i] and (sell < 0 or g[i] > g[sell]):
                sell = i
        if buy < 0 or sell < 0 or g[sell] - g[buy] <= _TOLERANCE * size:
            break
        if newton:
            newton = _newton_step(H, g, low, high, size, x)
            continue
        curvature = H[buy, buy] + H[sell, sell] - 2 * H[buy, sell]
        wanted = (g[sell] - g[buy]) / curvature if curvature > 0 else np.inf
        room, stock = high[buy] - x[buy], x[sell] - low[sell]
        amount = min(wanted, room, stock)
        x[buy] = high[buy] if amount == room else x[buy] + amount
        x[sell] = low[sell] if amount == stock else x[sell] - amount
        newton = True
    # Rounding leaves crumbs, which would count as holdings.
    for i in range(count):
        if x[i] - low[i] < 1e-13:
            x[i] = low[i]
    meet_budget(x, low, high, budget)
