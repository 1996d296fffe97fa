"""The compiled loops under the stylized facts, on arrays shaped (paths, days).

Those that a generator is trained on come with an adjoint. It takes the cotangent of the result
and the same arguments, and returns the gradient for each array of returns.
"""

import numpy as np
from numba import njit

from calib.pricing import Floats, Ints

_loop = njit(cache=True, nogil=True, error_model="numpy", fastmath={"contract", "reassoc", "nsz"})
# A block with this share of its path's variance is a halt in trading.
_STILL = 1e-12


@_loop
def _overlap(earlier: Floats, later: Floats, lag: int) -> tuple[Floats, Floats]:
    start, stop = max(-lag, 0), len(earlier) - max(lag, 0)
    return earlier[start:stop], later[start + lag : stop + lag]


@_loop
def lagged_products(earlier: Floats, later: Floats, lags: Ints) -> Floats:
    """The sum over t of earlier[t] × later[t + lag], for each path and lag."""
    sums = np.zeros((len(earlier), len(lags)), earlier.dtype)
    for path in range(len(earlier)):
        for k in range(len(lags)):
            a, b = _overlap(earlier[path], later[path], lags[k])
            total = sums[path, k]
            for t in range(len(a)):
                total += a[t] * b[t]
            sums[path, k] = total
    return sums


@_loop
def lagged_products_adjoint(
    cotangent: Floats, earlier: Floats, later: Floats, lags: Ints
) -> tuple[Floats, Floats]:
    d_earlier, d_later = np.zeros_like(earlier), np.zeros_like(later)
    for path in range(len(earlier)):
        for k in range(len(lags)):
            a, b = _overlap(earlier[path], later[path], lags[k])
            d_a, d_b = _overlap(d_earlier[path], d_later[path], lags[k])
            weight = cotangent[path, k]
            for t in range(len(a)):
                d_a[t] += weight * b[t]
            for t in range(len(a)):
                d_b[t] += weight * a[t]
    return d_earlier, d_later


@_loop
def _block(moves: Floats) -> tuple[float, float, float, int, int]:
    """The mean and variance, and the range of the summed deviations with the days of its ends."""
    total = 0.0
    for t in range(len(moves)):
        total += moves[t]
    mean, squares, level, high, low, top, bottom = total / len(moves), 0.0, 0.0, 0.0, 0.0, -1, -1
    for t in range(len(moves)):
        deviation = moves[t] - mean
        squares += deviation * deviation
        level += deviation
        top, bottom = t if level > high else top, t if level < low else bottom
        high, low = level if level > high else high, level if level < low else low
    return mean, squares / len(moves), high - low, top, bottom


@_loop
def range_sums(returns: Floats, spans: Ints) -> Floats:
    """For blocks of each span in which something moves: (paths, spans, [Σ R/S, their number])."""
    sums = np.zeros((len(returns), len(spans), 2), returns.dtype)
    for path in range(len(returns)):
        least = _STILL * _block(returns[path])[1]
        for k, span in enumerate(spans):
            for start in range(0, returns.shape[1] - span + 1, span):
                _, variance, extent, _, _ = _block(returns[path, start : start + span])
                if variance > least:
                    sums[path, k, 0] += extent / np.sqrt(variance)
                    sums[path, k, 1] += 1
    return sums


@_loop
def range_sums_adjoint(cotangent: Floats, returns: Floats, spans: Ints) -> tuple[Floats]:
    gradient = np.zeros_like(returns)
    for path in range(len(returns)):
        least = _STILL * _block(returns[path])[1]
        for k, span in enumerate(spans):
            for start in range(0, returns.shape[1] - span + 1, span):
                moves, d_moves = returns[path, start : start + span], gradient[path, start:]
                mean, variance, extent, top, bottom = _block(moves)
                if variance > least:
                    weight = cotangent[path, k, 0] / np.sqrt(variance)
                    shift, slope = (top - bottom) / span, extent / (span * variance)
                    for t in range(span):
                        d_extent = int(t <= top) - int(t <= bottom) - shift
                        d_moves[t] += weight * (d_extent - slope * (moves[t] - mean))
    return (gradient,)
