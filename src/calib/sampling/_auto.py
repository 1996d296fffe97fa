"""The default sampler: the cheapest method whose own check passes."""

from dataclasses import dataclass

from calib.runtime import require

from ._importance import Importance
from ._nuts import NUTS
from ._pymc import SMC
from ._sampler import Job, Run, Sampler

# NUTS spends some 15 solves or more on an effective draw, so below this it is the cheaper method.
# On a shape that one fit cannot follow, it spends far more.
_LEAST_EFFICIENCY, _LEAST_MIXED_EFFICIENCY = 0.07, 0.03


@dataclass(frozen=True)
class Auto(Sampler):
    """Importance sampling where it passes its checks, else NUTS, or SMC for several modes.

    Parameters
    ----------
    starts
        How many points the search for modes starts from. The default is 6, or 2 with more than
        20 dimensions.
    """

    name = "auto"
    starts: int | None = None

    def __post_init__(self) -> None:
        require(self.starts is None or self.starts >= 1, "There must be at least one start.")

    def count_starts(self, job: Job) -> int:
        return self.starts or (6 if job.is_small else 2)

    def run(self, job: Job) -> Run:
        starts = self.count_starts(job)
        job = job.with_modes(starts)
        several = len(job.modes) > 1
        modes = f"{len(job.modes)} modes were" if several else "One mode was"
        found = f"{modes} found from {starts} starts."
        if several and not job.is_small:
            return _nuts(job).after(found)
        least = _LEAST_MIXED_EFFICIENCY if job.is_small else _LEAST_EFFICIENCY
        importance = Importance(least_efficiency=least)
        proposal, pilot = importance.adapt(job)
        if pilot.closeness == 0:
            told: tuple[str, ...] = ("No draw of importance sampling fell inside the posterior.",)
        else:
            run = importance.finish(job, proposal, pilot)
            if importance.passes(job, run):
                return run.after(found)
            told = (*run.steps, "That fails the check, so it was set aside.")
        return (SMC().run(job) if several else _nuts(job)).after(found, *told)


def _nuts(job: Job) -> Run:
    # A few divergences can be all that shows of a tail that the chains never enter. A small model
    # is cheap to run again, so it is allowed none.
    allowed = 0.0 if job.is_small else 0.005
    told: list[str] = []
    for target_accept in 0.85, 0.97, 0.995:
        run = NUTS(target_accept=target_accept).run(job).after(*told)
        if run.stats["diverging"].mean() <= allowed:
            break
        told.append("NUTS diverged, and was run again with smaller steps.")
    return run
