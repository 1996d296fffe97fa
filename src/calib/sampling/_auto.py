"""The default sampler: the cheapest method whose own check passes."""

from dataclasses import dataclass

from ._importance import Importance
from ._nuts import NUTS
from ._pymc import SMC
from ._sampler import Job, Run, Sampler
from ._screen import MOST_DIMENSIONS

_SMALL = 20
# NUTS spends some 15 solves or more on an effective draw, so below this it is the cheaper method.
_LEAST_EFFICIENCY = 0.07
# Screened draws this uneven mean a shape, such as a funnel, whose tails Pareto k can miss.
_LEAST_SCREENED_EFFICIENCY = 0.3


@dataclass(frozen=True)
class Auto(Sampler):
    """Importance sampling where it passes its checks, else NUTS; SMC if there are several modes.

    Parameters
    ----------
    starts
        How many points the search for modes starts from. The default is 6, or 2 with more than
        20 dimensions.
    """

    name = "auto"
    starts: int | None = None

    def prepare(self, job: Job) -> None:
        Importance().prepare(job)

    def count_starts(self, job: Job) -> int:
        return self.starts or (6 if job.target.size <= _SMALL else 2)

    def run(self, job: Job) -> Run:
        small, starts = job.target.size <= _SMALL, self.count_starts(job)
        job = job.with_modes(starts)
        if len(job.modes) > 1:
            told = (
                f"{len(job.modes)} modes were found from {starts} starts, so one fit would not do."
            )
            return (SMC().run(job) if small else _nuts(job)).after(told)

        found = f"One mode was found from {starts} starts."
        screened = job.target.size <= MOST_DIMENSIONS
        least = _LEAST_SCREENED_EFFICIENCY if screened else _LEAST_EFFICIENCY
        importance = Importance(least_efficiency=least)
        proposal, pilot = importance.adapt(job)
        if pilot.efficiency < least:
            told = (
                f"Importance sampling was too inefficient ({pilot.efficiency:.1%}) to go on with."
            )
            return _nuts(job).after(found, told)
        run = importance.finish(job, proposal, pilot)
        if importance.passes(job, run):
            return run.after(found)
        return _nuts(job).after(found, *run.steps, "That fails the check, so it was set aside.")


def _nuts(job: Job) -> Run:
    # A few divergences can be all that shows of a tail that the chains never enter. A small model
    # is cheap to run again, so it is allowed none.
    allowed = 0.0 if job.target.size <= _SMALL else 0.005
    told: list[str] = []
    for target_accept in 0.85, 0.97, 0.995:
        run = NUTS(target_accept=target_accept).run(job).after(*told)
        if run.stats["diverging"].mean() <= allowed:
            break
        told.append("NUTS diverged, and was run again with smaller steps.")
    return run
