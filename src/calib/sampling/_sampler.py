"""What every sampler takes and returns."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

import numpy as np

from calib.pricing import Floats
from calib.runtime import Choice, progress

from ._frame import Frame
from ._modes import Mode, find_modes
from ._student import best_frame
from ._target import Target

# Chains keep a variable on the real line if its natural bound is within some three deviations.
_WIDEST = 0.35
_SMALL = 20


@dataclass(frozen=True)
class Job:
    """A request for `chains` × `draws` draws from `target`. Left out, `draws` suits the sampler.

    If `target` holds surrogates, `exact` is the same posterior with the exact operators.
    """

    target: Target
    draws: int | None
    chains: int
    cores: int
    rng: np.random.Generator
    modes: tuple[Mode, ...] = ()
    exact: Target | None = None

    @property
    def is_small(self) -> bool:
        """Whether there are few enough dimensions for mixtures, SMC and repeated runs."""
        return self.target.size <= _SMALL

    def with_modes(self, starts: int = 1) -> "Job":
        """This job with its modes found, unless they already are."""
        if self.modes:
            return self
        with progress("Finding the mode"):
            modes = find_modes(self.target, self.rng, starts, self.cores)
        return replace(self, modes=tuple(modes))

    def seed(self) -> int:
        """A fresh seed for a library that takes a number."""
        return int(self.rng.integers(2**31))

    def frame(self) -> Frame:
        """The coordinates in which the posterior looks most like a standard normal."""
        return best_frame(self.target, self.modes[0], self.seed(), self.cores, _WIDEST)[0]

    def starts(self, frame: Frame) -> Floats:
        """A z in `frame` for each chain, scattered around the modes in turn."""
        starts = []
        for chain in range(self.chains):
            peak = frame.standardise(self.modes[chain % len(self.modes)].point)
            step = self.rng.standard_normal(len(peak))
            # Where the posterior is bent, a draw from the Gaussian can lie far outside it.
            least = frame.logp(self.target, peak) - 5 - 2 * len(peak)
            while frame.logp(self.target, peak + step) < least:
                step *= 0.7
            starts.append(peak + step)
        return np.array(starts)


@dataclass(frozen=True)
class Run:
    """A sampler's draws, and its account of them.

    Attributes
    ----------
    sampler
        The name of the method that made the draws.
    points
        Unconstrained draws, of shape (chains, draws, size).
    stats
        Arrays of shape (chains, draws).
    steps
        What ran and why, in sentences.
    pareto_k, weighted_ess
        For independent draws, by which they are judged in place of R-hat.
    held
        For resampled draws, the most effective draws that they can hold.
    exact
        False for an approximation whose error more draws would not remove.
    faults
        Reasons not to trust the draws that their own statistics would not show.
    """

    sampler: str
    points: Floats
    stats: Mapping[str, Any] = field(default_factory=dict)
    steps: tuple[str, ...] = ()
    pareto_k: float = np.nan
    weighted_ess: float = np.nan
    held: float = np.inf
    exact: bool = True
    faults: tuple[str, ...] = ()

    def after(self, *steps: str) -> "Run":
        """This run, with `steps` told first."""
        return replace(self, steps=(*steps, *self.steps))


class Sampler(Choice):
    """To add a sampler, write a frozen dataclass with a `name` and a `run`, and pass it in."""

    default_draws: ClassVar[int] = 500
    corrects_surrogates: ClassVar[bool] = False

    def prepare(self, job: Job) -> None:
        """Compile what `run` needs, so that set-up is timed apart."""
        job.target.compile()

    def run(self, job: Job) -> Run:
        """Make the draws."""
        raise NotImplementedError

    def draws(self, job: Job) -> int:
        """How many draws each chain is to have."""
        return job.draws or self.default_draws
