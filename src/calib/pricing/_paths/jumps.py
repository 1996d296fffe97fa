"""Merton's jumps on top of another model's step."""

from dataclasses import dataclass

import numpy as np
from scipy.special import pdtr

from .._fourier.process import Process
from .._types import Floats
from .dynamics import Dynamics, Step, Walk

# The jumps of one step come at one moment, so two of them should be rare.
_JUMPS_A_STEP, _SHORTEST_STEP = 0.02, 1 / 4000


@dataclass(frozen=True)
class JumpDynamics(Dynamics):
    """The parameters of `process`: those of `smooth`, then `jump_rate`, `jump_mean`, `jump_sd`.

    The jumps' sum over a step is exact. For the peak, it comes at the step's start or its end.
    """

    smooth: Dynamics
    process: Process

    def checked(self, values: Floats, horizon: float) -> None:
        self.process.check(values)

    def longest_step(self, values: Floats, times: Floats) -> Floats | float:
        own = max(_JUMPS_A_STEP / max(np.median(values[:, -3]), 1e-9), _SHORTEST_STEP)
        return np.minimum(self.smooth.longest_step(values[:, :-3], times), own)

    def start(self, walk: Walk) -> None:
        self.smooth.start(walk)
        rate, mean, sd = walk.parameters[-3:]
        walk.state["compensator"] = rate * np.expm1(mean + 0.5 * sd**2)

    def step(self, walk: Walk, drift: Floats) -> Step:
        rate, mean, sd = walk.parameters[-3:]
        move, peak = self.smooth.step(walk, drift - walk.state["compensator"] * walk.length)
        uniform, normal = walk.rng.random(walk.size), walk.normals()
        expected = rate * walk.length
        (hit,) = np.nonzero(uniform < expected)
        counts = _poisson(1 - uniform[hit], expected[hit])
        jump = counts * mean[hit] + np.sqrt(counts) * sd[hit] * normal[hit]
        move[hit] += jump
        if peak is not None:
            first, last = np.maximum(peak[hit] + jump, 0.0), np.maximum(peak[hit], move[hit])
            peak[hit] = np.where((hit + walk.index) % 2, first, last)
        return move, peak

    def variance(self, walk: Walk) -> Floats:
        rate, mean, sd = walk.parameters[-3:]
        return self.smooth.variance(walk) + rate * (mean**2 + sd**2)


def _poisson(probability: Floats, mean: Floats) -> Floats:
    """Poisson quantiles. Unlike NumPy's draws, they change little when the mean does."""
    counts = np.zeros(len(mean))
    while (more := pdtr(counts, mean) < probability).any():
        counts += more
    return counts


@dataclass(frozen=True)
class ConstantDynamics(Dynamics):
    """Geometric Brownian motion, whose volatility is the first parameter."""

    process: Process

    def checked(self, values: Floats, horizon: float) -> None:
        self.process.check(values)

    def step(self, walk: Walk, drift: Floats) -> Step:
        return walk.brownian(self.variance(walk) * walk.length, drift)

    def variance(self, walk: Walk) -> Floats:
        return walk.parameters[0] ** 2
