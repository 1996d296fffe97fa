"""What a model must say to have paths: how its log price moves over one time step."""

from dataclasses import dataclass, field
from typing import Any, ClassVar, Self

import numba
import numpy as np

from .._types import Floats

type Step = tuple[Floats, Floats | None]

compiled = numba.njit(cache=True, nogil=True, error_model="numpy", fastmath=True)


@dataclass
class Walk:
    """A block of paths on their way. Every array has one entry a path along its last axis.

    Attributes
    ----------
    parameters
        One row for each of the model's parameters.
    edges, index
        The times between which steps are taken, and the number of the next step.
    rng
        A step should draw equally many numbers whatever the parameters, so that walks with one
        seed stay comparable.
    peaks
        Whether the highest point of each step is wanted.
    logs, paid
        ln S, and the cash dividends that it has dropped by, in units of the spot grown at r − q.
    state
        Whatever else the model carries from step to step.
    """

    parameters: Floats
    edges: Floats
    rng: np.random.Generator
    peaks: bool
    logs: Floats
    paid: Floats | None = None
    index: int = 0
    state: dict[str, Any] = field(default_factory=dict)
    _normals: list[Floats] = field(default_factory=list, init=False, repr=False)

    @property
    def size(self) -> int:
        """The number of paths."""
        return len(self.logs)

    @property
    def moneyness(self) -> Floats:
        """ln(S / F), with the cash dividends so far added back to both."""
        return self.logs if self.paid is None else np.log(np.exp(self.logs) + self.paid)

    @property
    def time(self) -> float:
        """When the next step starts, in years."""
        return float(self.edges[self.index])

    @property
    def length(self) -> float:
        """The next step's length in years."""
        return float(self.edges[self.index + 1] - self.edges[self.index])

    def normals(self) -> Floats:
        """A standard normal for each path."""
        if not self._normals:
            # Box and Muller's pair from one 64-bit draw runs in SIMD, twice as fast as NumPy's
            # ziggurat. It has 7 digits, and reaches 6.6 deviations.
            halves = self.rng.bit_generator.random_raw(self.size).view(np.int32).reshape(2, -1)
            first, second = halves.astype(np.float32)
            radius = np.sqrt(-2 * np.log(np.abs(first + 0.5) * 2.0**-31))
            angle = second * (np.pi * 2.0**-31)
            self._normals = [(radius * wave(angle)).astype(float) for wave in (np.sin, np.cos)]
        return self._normals.pop()

    def peak(
        self, move: Floats, variance: Floats | float, slope: Floats | float = 0.0
    ) -> Floats | None:
        """The highest point of a Brownian bridge from 0 to `move`, if peaks are wanted.

        `variance` is that of the whole step, and `slope` its derivative in the log price.
        """
        if not self.peaks:
            return None
        depth = self.rng.standard_exponential(self.size)
        # P (P − move) = depth × variance / 2, with the variance taken half way up to the peak P.
        lean = 0.125 * depth * slope
        above = lean + np.sqrt(lean**2 + 0.25 * move**2 + 0.5 * depth * variance)
        return 0.5 * move + np.maximum(above, 0.5 * np.abs(move))

    def brownian(self, variance: Floats, drift: Floats) -> Step:
        """A step of geometric Brownian motion with this total `variance`, which is exact."""
        move = np.sqrt(variance) * self.normals() + (drift - 0.5 * variance)
        return move, self.peak(move, variance)


class Dynamics:
    """A model's time step. To add one, write `step` and `variance`.

    Attributes
    ----------
    drops
        Whether the spot drops by a cash dividend's amount, as in the PDAS solver. If not, it drops
        by that share of the forward, as in Fourier pricing.
    """

    drops: ClassVar[bool] = False

    def step(self, walk: Walk, drift: Floats) -> Step:
        """The move of ln S over the next step, with E[exp(move)] = exp(`drift`), and its peak.

        The peak is the highest value of the move within the step, or None without `walk.peaks`.
        """
        raise NotImplementedError

    def variance(self, walk: Walk) -> Floats:
        """Roughly the variance a year that each path can expect until the walk's end.

        It scales hedges and exercise rules. A poor value costs precision, and adds no bias.
        """
        raise NotImplementedError

    def start(self, walk: Walk) -> None:
        """Fill `walk.state` before the first step."""

    def checked(self, values: Floats, horizon: float) -> None:
        """Refuse rows of parameters that describe no process up to `horizon`."""

    def longest_step(self, values: Floats, times: Floats) -> Floats | float:
        """The longest step in years that is accurate at `times`, for these rows of parameters."""
        return 1 / 64

    def held(self, time: float) -> Self:
        """These dynamics, with whatever depends on the date standing still from `time` on."""
        return self

    @property
    def breaks(self) -> tuple[float, ...]:
        """Times at which a step must end."""
        return ()
