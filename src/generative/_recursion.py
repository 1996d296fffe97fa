"""The causal generator's step from one day to the next, and its adjoint.

Returns here are standardised. A path's state is the network's input, in this order:

- the last `LAGS` returns, each limited to ±4;
- one exponentially weighted sum of those for each decay, at unit variance;
- one exponentially weighted mean `a` of absolute returns for each decay, as 4 (a^¼ − 1);
- the constant 1.

Rows 0 and 1 of `first` lead straight to the mean and to the volatility's level, and its other rows
to hidden units, which `second` adds to those two. The level stays within ±`limit`, and the
volatility is (1 + level / 4)⁴. Fourth roots stand in for logarithms, and paths lie along the last
axis, so that every inner loop is vectorised.
"""

from typing import Any

import numpy as np
from numba import njit
from numpy.typing import NDArray

type Singles = NDArray[np.float32]

LAGS = 20
_RETURN_LIMIT = np.float32(4)
_ONE, _FOUR, _QUARTER = np.float32(1), np.float32(4), np.float32(0.25)
# A typical absolute return becomes 1, and a run of unchanged prices stays clear of 0.
_GAIN, _FLOOR = np.float32(1.4), np.float32(0.02)

_kernel = njit(cache=True, nogil=True, error_model="numpy", fastmath={"contract", "nsz"})


def innovations(normals: Any, shape: Any, library: Any = np) -> Any:
    """Johnson's SU variates of mean 0, with `shape` as their tail weight and skew."""
    tail, skew = shape
    centre = library.sinh(skew) * library.exp(tail * tail / 2)
    # On a CPU, one exponential is many times faster than sinh and its derivative.
    growth = library.exp(tail * normals + skew)
    return (growth - 1 / growth - 2 * centre) / (2 * tail)


@_kernel
def _shrinkage(value: Any, limit: Any) -> Any:
    """`value` times this stays within ±`limit`, and the slope of that product is its 5th power."""
    square = (value / limit) * (value / limit)
    return _ONE / np.sqrt(np.sqrt(_ONE + square * square))


@_kernel
def _cube(value: Any) -> Any:
    return value * value * value


@_kernel
def _slope(value: Any, limit: Any) -> Any:
    shrinkage = _shrinkage(value, limit)
    return _cube(shrinkage) * shrinkage * shrinkage


@_kernel
def _observe(now: Singles, x: Singles, decays: Singles, then: Singles) -> None:
    count, paths = len(decays), len(x)
    for p in range(paths):
        then[0, p] = x[p] * _shrinkage(x[p], _RETURN_LIMIT)
        then[-1, p] = _ONE
    for i in range(1, LAGS):
        for p in range(paths):
            then[i, p] = now[i - 1, p]
    for k in range(count):
        decay, trend, size = decays[k], LAGS + k, LAGS + count + k
        weight = np.sqrt(_ONE - decay * decay)
        for p in range(paths):
            then[trend, p] = decay * now[trend, p] + weight * then[0, p]
        for p in range(paths):
            root = _ONE + _QUARTER * now[size, p]
            mean = decay * root * _cube(root) + (_ONE - decay) * (_GAIN * abs(x[p]) + _FLOOR)
            then[size, p] = _FOUR * (np.sqrt(np.sqrt(mean)) - _ONE)


@_kernel
def observed_states(returns: Singles, decays: Singles) -> Singles:
    """The state before each of these returns and after the last: (days + 1, inputs, 1)."""
    states = np.zeros((len(returns) + 1, LAGS + 2 * len(decays) + 1, 1), np.float32)
    states[0, -1, 0] = _ONE
    for t in range(len(returns)):
        _observe(states[t], returns[t : t + 1], decays, states[t + 1])
    return states


@_kernel
def simulate(
    first: Singles,
    second: Singles,
    decays: Singles,
    limit: np.float32,
    noise: Singles,
    states: Singles,
    units: Singles,
) -> Singles:
    """Returns (days, paths) for these innovations, starting from `states[0]`.

    `states` (·, inputs, paths) and `units` (·, rows, paths) are written in rotation: two days'
    room is enough to sample, and days + 1 keeps the tape for `pull_back`.
    """
    days, paths = noise.shape
    returns = np.empty_like(noise)
    for t in range(days):
        now, sums = states[t % len(states)], units[t % len(units)]
        np.dot(first, now, sums)
        for j in range(2, len(first)):
            to_mean, to_level = second[0, j - 2], second[1, j - 2]
            for p in range(paths):
                hidden = sums[j, p] * _shrinkage(sums[j, p], _ONE)
                sums[0, p] += to_mean * hidden
                sums[1, p] += to_level * hidden
        for p in range(paths):
            root = _ONE + _QUARTER * sums[1, p] * _shrinkage(sums[1, p], limit)
            returns[t, p] = sums[0, p] + root * _cube(root) * noise[t, p]
        _observe(now, returns[t], decays, states[(t + 1) % len(states)])
    return returns


@_kernel
def pull_back(
    first: Singles,
    second: Singles,
    decays: Singles,
    limit: np.float32,
    noise: Singles,
    states: Singles,
    units: Singles,
    returns: Singles,
    cotangent: Singles,
) -> tuple[Singles, Singles, Singles]:
    """The gradients for `first`, `second` and `noise`, given the one for `simulate`'s returns."""
    (days, paths), count = noise.shape, len(decays)
    d_first, d_noise = np.zeros_like(first), np.empty_like(noise)
    d_second = np.zeros((2, len(first) - 2, paths), np.float32)
    later, d_state = np.zeros_like(states[0]), np.zeros_like(states[0])
    d_sums, d_today = np.empty_like(units[0]), np.empty_like(first)
    for t in range(days - 1, -1, -1):
        now, then, sums, x = states[t], states[t + 1], units[t], returns[t]
        for p in range(paths):
            d_sums[0, p] = cotangent[t, p]
        for k in range(count):
            decay, trend, size = decays[k], LAGS + k, LAGS + count + k
            weight = np.sqrt(_ONE - decay * decay)
            for p in range(paths):
                later[0, p] += weight * later[trend, p]
                later[trend, p] *= decay
            for p in range(paths):
                d_mean = later[size, p] / _cube(_ONE + _QUARTER * then[size, p])
                d_sums[0, p] += d_mean * (_ONE - decay) * np.copysign(_GAIN, x[p])
                later[size, p] = d_mean * decay * _cube(_ONE + _QUARTER * now[size, p])
        for p in range(paths):
            d_x = d_sums[0, p] + later[0, p] * _slope(x[p], _RETURN_LIMIT)
            root = _ONE + _QUARTER * sums[1, p] * _shrinkage(sums[1, p], limit)
            d_noise[t, p] = d_x * root * _cube(root)
            d_sums[0, p] = d_x
            d_sums[1, p] = d_x * noise[t, p] * _cube(root) * _slope(sums[1, p], limit)
        for j in range(2, len(first)):
            to_mean, to_level = second[0, j - 2], second[1, j - 2]
            for p in range(paths):
                hidden = sums[j, p] * _shrinkage(sums[j, p], _ONE)
                d_second[0, j - 2, p] += d_sums[0, p] * hidden
                d_second[1, j - 2, p] += d_sums[1, p] * hidden
            for p in range(paths):
                d_hidden = to_mean * d_sums[0, p] + to_level * d_sums[1, p]
                d_sums[j, p] = d_hidden * _slope(sums[j, p], _ONE)
        np.dot(d_sums, now.T, d_today)
        for j in range(len(first)):
            for i in range(len(now)):
                d_first[j, i] += d_today[j, i]
        np.dot(first.T, d_sums, d_state)
        for i in range(len(now) - 1):
            source = i + 1 if i < LAGS else i
            if i != LAGS - 1:
                for p in range(paths):
                    d_state[i, p] += later[source, p]
        later, d_state = d_state, later
    return d_first, d_second, d_noise
