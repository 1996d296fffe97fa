"""The steps of a backward solve, from expiry through the dividends to today."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from .._grids import Countdown, implicitness
from .._types import Floats, Ints

_LEAST_STEPS = 0.3


@dataclass(frozen=True)
class Schedule:
    """Per step: the time at its end, its θ, and the dividends paid at its end and during it.

    The first step is the payoff, and has no length.
    """

    times: Floats
    implicitness: Floats
    paid: Ints
    paid_during: Ints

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
    countdown: Countdown,
    jumps: Sequence[float],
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
            share = max(np.sqrt((end - start) / maturity), _LEAST_STEPS)
            period = Countdown(countdown.steps * share, countdown.hurried)
            times = period.times(start, end, jumps, split)[1:]
            parts.append((times, implicitness(len(times)), paid))
    times, thetas, counts = zip(*parts, strict=True)
    paid_by_step = np.repeat(counts, [len(part) for part in times])
    return Schedule(np.concatenate(times), np.concatenate(thetas), paid_by_step, paid_by_step)
