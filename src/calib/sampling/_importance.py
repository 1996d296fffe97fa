"""Importance sampling from the cheapest proposal whose weights pass their check."""

from dataclasses import dataclass

import numpy as np

from calib.runtime import InputError, progress, require

from ._diagnostics import MAX_PARETO_K, resampled_ess
from ._frame import Frame
from ._mixture import Mixture
from ._proposal import Proposal, Weighted, kish, resample
from ._sampler import Job, Run, Sampler
from ._screen import MOST_DIMENSIONS, Screen, solves_to_fit
from ._student import GOOD_EFFICIENCY, MOST_FLIPS, Student, adapted, best_frame, matched

EFFECTIVE_SHARE = 0.7
# A pilot this even is left as it is: plain, screened, or from a mixture.
_PLAIN_EFFICIENCY, _SCREENED_EFFICIENCY, _MIXED_EFFICIENCY = 0.88, 0.8, 0.4
# Below this, a proposal is improved for as long as it can be, rather than drawn from.
_POOR_EFFICIENCY = 0.1
_MIXTURE_DRAWS = 1200
# Pareto k cannot be judged from a few hundred draws, and is noisy until there are thousands.
_LEAST_DRAWS, _SURE_DRAWS = 500, 2000


@dataclass(frozen=True)
class Importance(Sampler):
    """Independent draws from a heavy-tailed fit to the posterior, weighted and resampled.

    In a few dimensions the draws are screened first, so that most solves count. In up to 20, a
    mixture takes over if one fit will not do. It draws until every parameter has 70% as many
    effective draws as there are draws.

    Parameters
    ----------
    rounds
        The most rounds in which a proposal is adapted; a mixture takes twice as many.
    least_efficiency
        It stops short if fewer than this share of the solves become effective draws, or if
        Pareto k shows that more draws would not help.
    """

    name = "importance"
    rounds: int = 4
    least_efficiency: float = 0.03

    def __post_init__(self) -> None:
        require(self.rounds >= 0, "The number of rounds cannot be negative.")
        require(0 < self.least_efficiency < 1, "least_efficiency must lie between 0 and 1.")

    def run(self, job: Job) -> Run:
        job = job.with_modes()
        return self.finish(job, *self.adapt(job))

    def adapt(self, job: Job) -> tuple[Proposal, Weighted]:
        """The first proposal to try, and its pilot sample."""
        if self.rounds and job.is_small and len(job.modes) > 1:
            return self._mixed(job, Mixture.at(job.target, job.modes, job.rng), 2 * self.rounds)
        with progress("Fitting a proposal"):
            few = job.target.size <= MOST_DIMENSIONS
            flips = 0 if few and self.rounds else MOST_FLIPS
            frame, sample = best_frame(job.target, job.modes[0], job.seed(), job.cores, flips=flips)
            if sample.closeness == 0 or sample.efficiency > _PLAIN_EFFICIENCY or not self.rounds:
                return Student(frame), sample
            return (self._screened if few else self._matched)(job, frame, sample)

    def _matched(self, job: Job, frame: Frame, sample: Weighted) -> tuple[Proposal, Weighted]:
        best = Student(frame), sample
        for done in range(self.rounds):
            if best[1].efficiency > (_MIXED_EFFICIENCY if done else GOOD_EFFICIENCY):
                break
            student = Student(matched(job.target, best[0].frame, job.rng, job.cores))
            sample = student.propose(job.target, 200 + 3 * job.target.size, job.rng, job.cores)
            gained = sample.closeness > 1.03 * best[1].closeness
            best = max(best, (student, sample), key=lambda tried: tried[1].closeness)
            if not gained:
                break
        return best

    def _screened(self, job: Job, frame: Frame, seen: Weighted) -> tuple[Proposal, Weighted]:
        screen, size = Screen(frame), job.target.size
        sample = screen.propose(job.target, max(solves_to_fit(size, 3), 64), job.rng, job.cores)
        for _ in range(self.rounds):
            if sample.closeness == 0:
                break
            seen += sample
            screen = screen.refitted(seen, job.rng)
            count = max(solves_to_fit(size, 4) // 3, 200)
            sample = screen.propose(job.target, count, job.rng, job.cores)
            if sample.efficiency > _SCREENED_EFFICIENCY:
                break
        return screen, sample

    def _mixed(self, job: Job, mixture: Mixture, rounds: int) -> tuple[Proposal, Weighted]:
        """`mixture`, grown until three rounds in a row have found nothing that it misses."""
        even = 0
        with progress("Fitting a mixture", rounds) as advance:
            for done in range(rounds):
                sample = mixture.propose(job.target, _MIXTURE_DRAWS, job.rng, job.cores)
                mixture = mixture.grown(job.target, sample, job.rng)
                even = even + 1 if sample.efficiency > _MIXED_EFFICIENCY else 0
                advance(done + 1)
                if even == 3:
                    break
            return mixture, mixture.propose(job.target, _SURE_DRAWS, job.rng, job.cores)

    def _improved(self, job: Job, failed: Proposal, sample: Weighted) -> tuple[Proposal, Weighted]:
        if isinstance(failed, Mixture):
            return self._mixed(job, failed.grown(job.target, sample, job.rng), self.rounds)
        if job.is_small:
            return self._mixed(job, Mixture.at(job.target, job.modes, job.rng), 2 * self.rounds)
        student = Student(adapted(failed.frame, sample))
        return student, student.propose(job.target, _LEAST_DRAWS, job.rng, job.cores)

    def finish(self, job: Job, proposal: Proposal, sample: Weighted) -> Run:
        """Add to the pilot `sample` until it is large enough, and resample it.

        A proposal that fails is improved, and its draws are set aside.
        """
        told: tuple[str, ...] = ()
        for _ in range(min(self.rounds, 3 if job.is_small else 1)):
            least = max(self.least_efficiency, proposal.least_efficiency, _POOR_EFFICIENCY)
            run, sample = self._grown(job, proposal, sample, least)
            if self.passes(job, run):
                return run.after(*told)
            told += (*run.steps, "That fails the check, so the proposal was improved.")
            proposal, sample = self._improved(job, proposal, sample)
        return self._grown(job, proposal, sample, self.least_efficiency)[0].after(*told)

    def passes(self, job: Job, run: Run) -> bool:
        """Whether the run's weights can be trusted, and give the effective draws that are due."""
        wanted = EFFECTIVE_SHARE * job.chains * self.draws(job)
        return run.pareto_k <= MAX_PARETO_K and run.held >= wanted

    def _grown(
        self, job: Job, proposal: Proposal, sample: Weighted, least_efficiency: float
    ) -> tuple[Run, Weighted]:
        count = job.chains * self.draws(job)
        wanted, least, sure = EFFECTIVE_SHARE * count, _LEAST_DRAWS, max(count, _SURE_DRAWS)
        with progress("Importance sampling", int(wanted)) as advance:
            while True:
                weights, pareto_k = proposal.judged(sample)
                if not weights.any():
                    raise InputError("No draw fell inside the posterior. Use the sampler nuts.")
                chosen = resample(weights, count, job.rng)
                held = min(kish(np.bincount(chosen)), kish(weights))
                if held >= wanted:
                    # Heavy weights count against a parameter more if they lie in its tails.
                    variables = job.target.variables(sample.points[chosen], job.cores).values()
                    flat = np.column_stack([rows.reshape(count, -1) for rows in variables])
                    held = min(held, np.nanmin(resampled_ess(flat)[0]))
                advance(int(held))
                futile = held < least_efficiency * len(sample)
                futile |= pareto_k > MAX_PARETO_K and len(sample) >= sure
                if pareto_k > MAX_PARETO_K and held >= wanted and not futile:
                    # Pareto k gets a second look before the draws are given up.
                    least = max(2 * len(sample), sure)
                if (held >= wanted or futile) and len(sample) >= least:
                    break
                more = len(sample) * np.clip(1.03 * wanted / held - 1, 0.1, 3.0)
                more = least - len(sample) if futile else max(int(more), least - len(sample))
                sample += proposal.propose(job.target, more, job.rng, job.cores)
        natural = ", ".join(proposal.frame.natural)
        where = (
            f"with {natural} on the natural scale" if natural else "in unconstrained coordinates"
        )
        told = (
            f"Importance sampling {where} turned {len(sample):,} {proposal.kind} into "
            f"{kish(weights):,.0f} effective ones, with Pareto k {pareto_k:.2f}."
        )
        points = sample.points[chosen].reshape(job.chains, -1, job.target.size)
        return Run(self.name, points, {}, (told,), pareto_k, kish(weights), held), sample
