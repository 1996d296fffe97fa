"""The steps of a backward solve, from expiry through the dividends to today."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from .._grids import countdown, implicitness, share_of_steps
from .._types import Floats, Ints


@dataclass(frozen=True)
class Schedule:
    """Per step: the time at its end, its θ, and how many dividends have been paid during it.

    The first step is the payoff, and has no length.
    """

    times: Floats
    implicitness: Floats
    paid: Ints

    @property
    def edges(self) -> Floats:
        return np.concatenate([self.times[:1], self.times])

    @property
    def lengths(self) -> Floats:
        return np.abs(np.diff(self.edges))


def backward_schedule(
    maturity: float,
    dividends: Sequence[float],
    is_call: bool,
    steps: float,
    jumps: Mapping[float, bool],
    split: int,
) -> Schedule:
    """Count down afresh from each dividend. A call may be exercised in the instant before one."""
    marks = [0.0, *(time for time in dividends if time <= maturity), maturity]
    last = len(marks) - 2
    parts = [(np.array([maturity]), np.ones(1), last)]
    for paid in range(last, -1, -1):
        start, end = marks[paid], marks[paid + 1]
        if is_call and paid < last:
            parts.append((np.array([end]), np.ones(1), paid))
        if start < end:
            share = share_of_steps(end - start, maturity)
            times = countdown(start, end, steps * share, jumps, split)[1:]
            parts.append((times, implicitness(len(times)), paid))
    times, thetas, counts = zip(*parts, strict=True)
    paid_by_step = np.repeat(counts, [len(part) for part in times])
    return Schedule(np.concatenate(times), np.concatenate(thetas), paid_by_step)
