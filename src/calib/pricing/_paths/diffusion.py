"""dS/S = (r − q) dt + σ(S, t) dW, for the surfaces that the PDAS solver prices."""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from calib.runtime import InputError

from .._surface import Surface
from .._types import Floats
from .dynamics import Dynamics, Step, Walk, compiled

# A smile is as wide as √t, so it needs steps that are a share of the time gone.
_SMILE_SHARE, _LONGEST_SMILE_STEP = 1 / 24, 1 / 250


@dataclass(frozen=True)
class SurfaceDynamics(Dynamics):
    """The parameters are the weights of `surface`, whose basis stands still after `held_from`.

    With no smile, a step is exact wherever σ is constant over it. With one, it is Talay's weak
    second-order step, with the drift that makes it an exact martingale.
    """

    surface: Surface
    held_from: float = math.inf
    drops = True

    @property
    def breaks(self) -> tuple[float, ...]:
        return tuple(self.surface.basis.jumps)

    def held(self, time: float) -> Self:
        return replace(self, held_from=time)

    def checked(self, values: Floats, horizon: float) -> None:
        if values.shape[1] != self.surface.size:
            self.surface.checked(values[0], horizon)
        times = np.linspace(0.0, min(horizon, self.held_from), 65)
        lowest = (self.surface.basis(times) @ values.reshape(-1, *self.surface.shape)).min((1, 2))
        if not np.isfinite(values).all():
            raise InputError("A weight of the volatility is not finite.")
        self.surface.checked(values[np.argmin(lowest)], times[-1])

    def longest_step(self, values: Floats, times: Floats) -> Floats | float:
        if (moneyness := self.surface.moneyness) is None:
            return super().longest_step(values, times)
        return np.minimum(_SMILE_SHARE * np.maximum(times, moneyness.shortest), _LONGEST_SMILE_STEP)

    def start(self, walk: Walk) -> None:
        basis = self.surface.basis.averages(np.minimum(walk.edges, self.held_from))
        walk.state["basis"] = basis
        walk.state["changes"] = np.diff(basis, axis=0, prepend=np.nan).any(axis=1)
        walk.state["weights"] = weights = walk.parameters.reshape(*self.surface.shape, -1)
        centre = np.ones(1)
        if self.surface.moneyness is not None:
            centre = self.surface.moneyness.splines(np.zeros(1), np.ones(1))[0]
        central = (basis @ (weights.mean(axis=2) @ centre)) ** 2
        lengths = np.diff(walk.edges)
        ahead = np.cumsum((central * lengths)[::-1]) / np.cumsum(lengths[::-1])
        walk.state["central"], walk.state["ahead"] = central, ahead[::-1]

    def _across(self, walk: Walk) -> Floats:
        """The weights in moneyness during the next step."""
        state = walk.state
        if state["changes"][walk.index]:
            state["across"] = np.tensordot(state["basis"][walk.index], state["weights"], 1)
        return state["across"]

    def _smile(self, walk: Walk) -> Floats:
        """σ and its first two derivatives in ln S, half way through the next step."""
        moneyness = self.surface.moneyness
        assert moneyness is not None
        scale = float(moneyness.deviation(walk.time + 0.5 * walk.length))
        ends = math.asinh(moneyness.low), math.asinh(moneyness.high)
        smile = np.empty((3, walk.size))
        _fill_smile(self._across(walk), walk.moneyness, scale, *ends, smile)
        return smile

    def step(self, walk: Walk, drift: Floats) -> Step:
        length = walk.length
        if self.surface.moneyness is None:
            return walk.brownian(self._across(walk)[0] ** 2 * length, drift)
        smile, move = self._smile(walk), walk.normals()
        _talay(smile, length, move)
        move += drift
        return move, walk.peak(move, smile[0], smile[1])

    def variance(self, walk: Walk) -> Floats:
        now = self._across(walk)[0] if self.surface.moneyness is None else self._smile(walk)[0]
        central, ahead = (walk.state[name][walk.index] for name in ("central", "ahead"))
        return ahead * (now**2 + 1e-8) / (central + 1e-8)


@compiled
def _fill_smile(
    across: Floats, moneyness: Floats, scale: float, low: float, high: float, smile: Floats
) -> None:
    pieces = len(across) - 3
    density = pieces / (high - low)
    for i in range(len(moneyness)):
        z = moneyness[i] / scale
        root = math.sqrt(1.0 + z * z)
        place = (math.copysign(math.log(abs(z) + root), z) - low) * density
        inside = min(max(place, 0.0), pieces - 1e-9)
        j = int(inside)
        u = inside - j
        a, b, c, d = across[j, i], across[j + 1, i], across[j + 2, i], across[j + 3, i]
        linear, square, cube = 0.5 * (c - a), 0.5 * (a + c) - b, (d - a) / 6 + 0.5 * (b - c)
        smile[0, i] = (a + 4 * b + c) / 6 + u * (linear + u * (square + u * cube))
        speed = density / (scale * root) if inside == place else 0.0
        slope = (linear + u * (2 * square + 3 * u * cube)) * speed
        smile[1, i] = slope
        smile[2, i] = (2 * square + 6 * u * cube) * speed**2 - slope * z / (scale * root**2)


@compiled
def _talay(smile: Floats, length: float, move: Floats) -> None:
    """Turn normals into moves a Z + b Z², and leave the bridge's variance and slope in `smile`."""
    root = math.sqrt(length)
    for i in range(len(move)):
        sigma, slope, bend = smile[0, i], smile[1, i], smile[2, i]
        # The expansion holds while σ changes little in a step. In a steep wing it is reined in.
        change = min(max(0.25 * length * sigma * (bend - 3 * slope), -0.25), 0.25)
        a = sigma * root * (1.0 + change)
        b = min(max(0.5 * sigma * slope * length, -0.35 * a, -0.2), 0.35 * a, 0.2)
        z = move[i]
        move[i] = z * (a + b * z) - 0.5 * (a * a / (1 - 2 * b) - math.log(1 - 2 * b))
        smile[0, i], smile[1, i] = (a + b * z) ** 2, 4 * b
