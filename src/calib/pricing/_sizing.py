"""How fine and how wide a grid must be for the volatility that is expected."""

import numpy as np
from numpy.typing import ArrayLike

from ._grids import LEAST_DEVIATION
from ._market import check_positive
from ._surface import Surface

# With no weights to go by, grids resolve the first volatility and reach far enough for the second.
_UNKNOWN = (0.1, 0.6)
_SHARP = 1.7
_MAX_REACH = 25.0


class Sizing:
    """Standard deviations of ln S under the weights `around`, up to `horizon` years.

    Attributes
    ----------
    jumps
        For each time at which the volatility jumps, whether it may do so sharply.
    """

    def __init__(
        self, surface: Surface, around: ArrayLike | None, horizon: float, resolution: float
    ) -> None:
        check_positive("resolution", resolution)
        self.resolution = resolution * (1.5 if around is None else 1.0)
        self.weights = None if around is None else surface.checked(around, horizon)
        jumps = [time for time in surface.basis.jumps if 0 < time < horizon]
        self._times = np.union1d(horizon * np.linspace(0, 1, 65) ** 2, jumps)
        middles = 0.5 * (self._times[1:] + self._times[:-1])
        if self.weights is None:
            central, wide, peak = (np.full_like(middles, _UNKNOWN[i]) for i in (0, 1, 1))
        else:
            central = wide = surface.design(middles) @ self.weights
            peak = (surface.basis(middles) @ self.weights.reshape(surface.shape)).max(axis=1)
        after = np.searchsorted(self._times, jumps)
        ratios = (central[after] + 1e-12) / (central[after - 1] + 1e-12)
        sharp = (np.abs(np.log(ratios)) > np.log(_SHARP)) | (around is None)
        self.jumps = dict(zip(jumps, sharp.tolist(), strict=True))
        squares = np.array([central, wide, peak]) ** 2 * np.diff(self._times)
        self._variances = np.pad(np.cumsum(squares, axis=1), ((0, 0), (1, 0)))

    def _deviation(self, row: int, time: float) -> float:
        variance = np.interp(time, self._times, self._variances[row])
        return max(float(np.sqrt(variance)), LEAST_DEVIATION)

    def deviation(self, time: float) -> float:
        """The standard deviation at the money, which the grid must resolve."""
        return self._deviation(0, time)

    def reach(self, time: float) -> float:
        """How far the grid goes in ln S, with room for a sampler to raise the volatility."""
        wide, peak = self._deviation(1, time), self._deviation(2, time)
        return min(max(9 * wide, 3.5 * peak) + 0.5 * wide**2, _MAX_REACH)

    def max_variance(self, time: float) -> float:
        """The variance at the money beyond which the grid's ends would distort prices."""
        return max(self.reach(time) / 2.5, 1.5 * self._deviation(1, time)) ** 2
