"""Heston's step: Andersen's (2008) quadratic-exponential scheme, made an exact martingale."""

import math
from dataclasses import dataclass

import numpy as np

from .._fourier.heston import HESTON
from .._types import Floats
from .dynamics import Dynamics, Step, Walk, compiled

# Andersen's switch: above this ratio of variance to squared mean, v has an atom at 0.
_SWITCH = 1.5
_SHORTEST_STEP = 1 / 4000


@dataclass(frozen=True)
class HestonDynamics(Dynamics):
    """The parameters are those of `HESTON`. The variance never goes negative, Feller or not."""

    def checked(self, values: Floats, horizon: float) -> None:
        HESTON.check(values)

    def longest_step(self, values: Floats, times: Floats) -> Floats | float:
        v0, kappa, theta, xi, _ = np.median(values, axis=0)
        expected = theta + (v0 - theta) * np.exp(-kappa * times)
        # In one step v should neither revert far, nor move by as much as its own size.
        longest = np.minimum(0.25 * expected / max(xi, 1e-8) ** 2, 1 / max(10 * kappa, 125))
        return np.maximum(longest, _SHORTEST_STEP)

    def start(self, walk: Walk) -> None:
        walk.state |= {"v": walk.parameters[0].copy(), "length": 0.0}

    def step(self, walk: Walk, drift: Floats) -> Step:
        length, state = walk.length, walk.state
        if not math.isclose(length, state["length"], rel_tol=1e-9):
            state["length"], state["terms"] = length, _terms(walk.parameters, length)
        normals = walk.normals(), walk.normals()
        move, integral, after = np.empty((3, walk.size))
        _advance(state["v"], state["terms"], length, *normals, move, integral, after)
        state["v"] = after
        move += drift
        if not walk.peaks:
            return move, None
        _, _, _, xi, rho = walk.parameters[:5]
        return move, walk.peak(move, integral, rho * xi * length)

    def variance(self, walk: Walk) -> Floats:
        _, kappa, theta = walk.parameters[:3]
        return theta + (walk.state["v"] - theta) * _mean_decay(kappa * (walk.edges[-1] - walk.time))


def _mean_decay(x: Floats) -> Floats:
    """(1 − exp(−x)) / x."""
    x = np.maximum(x, 1e-12)
    return -np.expm1(-x) / x


def _terms(parameters: Floats, length: float) -> Floats:
    """The next v's mean and variance as lines in v; ln S's loading on it; and 1 − rho²."""
    _, kappa, theta, xi, rho = parameters[:5]
    decay, span = np.exp(-kappa * length), length * _mean_decay(kappa * length)
    # Below this xi the variance is as good as fixed, and xi² could underflow.
    xi = np.maximum(xi, 1e-8)
    pull, noise = kappa * theta * span, xi**2 * span
    loading = rho / xi * (1 + 0.5 * kappa * length) - 0.25 * rho**2 * length
    return np.array([decay, pull, noise * decay, 0.5 * noise * pull, loading, 1 - rho**2])


@compiled
def _advance(
    v: Floats,
    terms: Floats,
    length: float,
    first: Floats,
    second: Floats,
    move: Floats,
    integral: Floats,
    after: Floats,
) -> None:
    decay, pull, noise, least_noise = terms[0], terms[1], terms[2], terms[3]
    loading, apart = terms[4], terms[5]
    # Every path takes the quadratic form (p + q Z)² first, in a loop that has no branch.
    for i in range(len(v)):
        mean, spread = decay[i] * v[i] + pull[i] + 1e-30, noise[i] * v[i] + least_noise[i]
        p2 = math.sqrt(max(mean * mean - 0.5 * spread, 0.0))
        q2 = 0.5 * spread / (mean + p2)
        surprise = 2 * math.sqrt(p2 * q2) * first[i] + q2 * (first[i] * first[i] - 1)
        y = 2 * loading[i] * q2
        # ln E[exp(loading × surprise)], as a series in y, which is near rho xi length / 2.
        growth = y * (loading[i] * p2 * (1 + y * (1 + y * (1 + y))) + y * (0.25 + y / 6))
        after[i] = max(mean + surprise, 0.0)
        move[i] = loading[i] * surprise - growth
    for i in range(len(v)):
        mean, spread = decay[i] * v[i] + pull[i] + 1e-30, noise[i] * v[i] + least_noise[i]
        if spread > _SWITCH * mean * mean:
            size = 0.5 * (spread / mean + mean)
            chance, tail = mean / size, 0.5 * math.erfc(first[i] * math.sqrt(0.5))
            after[i] = size * math.log(chance / tail) if tail < chance else 0.0
            growth = math.log(1 + loading[i] * mean / (1 - loading[i] * size))
            move[i] = loading[i] * after[i] - growth
    for i in range(len(v)):
        integral[i] = 0.5 * length * (v[i] + after[i])
        own = apart[i] * integral[i]
        move[i] += math.sqrt(own) * second[i] - 0.5 * own
