"""Random-walk Metropolis-Hastings at one solve a step. PyMC's solves the current point again."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from calib.pricing import Floats
from calib.runtime import parallel_map, progress, require

from ._modes import prior_sample
from ._sampler import Job, Run, Sampler


def _walk(
    sampler: Sampler,
    job: Job,
    density: Callable[[Floats], float],
    starts: Floats,
    length: float,
    tune: int,
    told: str,
) -> Run:
    steps, done = tune + sampler.draws(job), np.zeros(job.chains, dtype=int)
    stopped: list[bool] = []

    def run_chain(task: tuple[int, np.random.Generator]) -> tuple[Floats, Floats]:
        chain, rng = task
        points = length * rng.standard_normal((steps, job.target.size))
        thresholds, accepted = np.log(rng.random(steps)), np.zeros(steps, dtype=bool)
        point, logp = starts[chain], density(starts[chain])
        for step in range(steps):
            proposed = point + points[step]
            proposed_logp = density(proposed)
            if proposed_logp > logp + thresholds[step]:
                point, logp, accepted[step] = proposed, proposed_logp, True
            points[step] = point
            if step % 100 == 0:
                done[chain] = step
                advance(int(done.sum()))
            if stopped:
                break
        return points[tune:], accepted[tune:]

    with progress(f"Sampling with {sampler.name}", job.chains * steps) as advance:
        tasks = enumerate(job.rng.spawn(job.chains))
        chains = parallel_map(run_chain, tasks, job.cores, on_error=lambda: stopped.append(True))
    points, accepted = map(np.array, zip(*chains, strict=True))
    told += f" It accepted {accepted.mean():.0%} of its steps."
    return Run(sampler.name, points, {"accepted": accepted}, (told,))


@dataclass(frozen=True)
class Metropolis(Sampler):
    """The random walk of Tao, Zhu, Qian and Xu (2024), with their settings as the defaults.

    Parameters
    ----------
    proposal_variance
        Of each unconstrained coordinate's step.
    tune
        Steps that are discarded. The chains start from draws of the prior.
    """

    name = "mh"
    default_draws = 15_000
    proposal_variance: float = 1e-6
    tune: int = 5000

    def __post_init__(self) -> None:
        require(self.proposal_variance > 0, "The proposal's variance must be positive.")
        require(self.tune >= 0, "The number of tuning steps cannot be negative.")

    def run(self, job: Job) -> Run:
        candidates = np.vstack([prior_sample(job.target, job.rng)[0], job.target.start])
        usable = np.argsort(job.target.logp_batch(candidates, job.cores) == -np.inf, kind="stable")
        starts = candidates[np.resize(usable, job.chains)]
        told = (
            f"A random walk with proposal variance {self.proposal_variance:g} ran from the prior."
        )
        return _walk(
            self, job, job.target.logp, starts, self.proposal_variance**0.5, self.tune, told
        )


@dataclass(frozen=True)
class WhitenedMetropolis(Sampler):
    """The same random walk, started near the mode, with steps shaped by the curvature there.

    Parameters
    ----------
    scale
        Step length in standard deviations, times √dimensions. 2.38 is best for a Gaussian.
    """

    name = "mh-whitened"
    default_draws = 5000
    scale: float = 2.38
    tune: int = 500

    def __post_init__(self) -> None:
        require(self.scale > 0, "The proposal's scale must be positive.")
        require(self.tune >= 0, "The number of tuning steps cannot be negative.")

    def run(self, job: Job) -> Run:
        job = job.with_modes()
        frame, length = job.frame(), self.scale / np.sqrt(job.target.size)
        told = "A random walk ran, whitened by the curvature at the mode."
        density = partial(frame.logp, job.target)
        run = _walk(self, job, density, job.starts(frame), length, self.tune, told)
        return replace(run, points=frame.points(run.points)[0])
