"""Pareto-smoothed importance sampling (Vehtari, Simpson, Gelman, Yao and Gabry, 2024)."""

from dataclasses import dataclass

import numpy as np

from calib.pricing import Floats, Ints
from calib.runtime import InputError, progress, require

from ._diagnostics import MAX_PARETO_K, resampled_ess
from ._frame import Frame
from ._proposal import GOOD_EFFICIENCY, MOST_FLIPS, Weighted, adapted, best_frame, kish, propose
from ._sampler import Job, Run, Sampler
from ._screen import MOST_DIMENSIONS, Screen, solves_to_fit, unscreened

EFFECTIVE_SHARE = 0.7
_MANY_DIMENSIONS = 20
# A pilot this even is left as it is: plain, or screened.
_PLAIN_EFFICIENCY, _SCREENED_EFFICIENCY = 0.88, 0.8


def smoothed(log_weights: Floats) -> tuple[Floats, float]:
    """Normalised weights with their tail smoothed, and the tail's Pareto k."""
    from arviz_stats.base import array_stats

    weights, positive = np.zeros(len(log_weights)), np.isfinite(log_weights)
    kept = log_weights[positive]
    if len(kept) < 25:
        weights[positive] = np.exp(kept - kept.max(initial=-np.inf))
        return weights / max(weights.sum(), 1e-300), np.inf
    if np.ptp(kept) < 1e-6:
        return positive / positive.sum(), -np.inf
    # ArviZ takes the negative of the log weights.
    logs, pareto_k = array_stats.psislw(-kept)
    weights[positive] = np.exp(logs)
    return weights, float(pareto_k)


def resample(weights: Floats, count: int, rng: np.random.Generator) -> Ints:
    """Systematic resampling. Repeats stay side by side, where any estimate of ESS sees them."""
    edges = np.cumsum(weights)
    return np.searchsorted(edges, (rng.random() + np.arange(count)) * (edges[-1] / count))


@dataclass(frozen=True)
class Importance(Sampler):
    """Independent draws from a heavy-tailed fit at the mode, weighted and resampled.

    In a few dimensions the draws are screened first, so that most solves count.
    It draws until every parameter has 70% as many effective draws as there are draws.

    Parameters
    ----------
    rounds
        The most rounds in which the proposal is adapted.
    least_efficiency
        It stops short if fewer than this share of the solves become effective draws, or if
        Pareto k shows that more draws would not help.
    """

    name = "importance"
    rounds: int = 4
    least_efficiency: float = 0.03

    def __post_init__(self) -> None:
        require(0 < self.least_efficiency < 1, "least_efficiency must lie between 0 and 1.")

    def prepare(self, job: Job) -> None:
        smoothed(np.zeros(1))  # loads ArviZ
        super().prepare(job)

    def run(self, job: Job) -> Run:
        job = job.with_modes()
        return self.finish(job, *self.adapt(job))

    def adapt(self, job: Job) -> tuple[Frame | Screen, Weighted]:
        """The best proposal found, and its pilot sample."""
        with progress("Fitting a proposal"):
            few = job.target.size <= MOST_DIMENSIONS
            flips = 0 if few and self.rounds else MOST_FLIPS
            frame, sample = best_frame(job.target, job.modes[0], job.seed(), job.cores, flips=flips)
            if sample.closeness == 0 or sample.efficiency > _PLAIN_EFFICIENCY or not self.rounds:
                return frame, sample
            return (self._screened if few else self._moved)(job, frame, sample)

    def _moved(self, job: Job, frame: Frame, sample: Weighted) -> tuple[Frame, Weighted]:
        best = frame, sample
        for done in range(self.rounds):
            if best[1].efficiency > GOOD_EFFICIENCY or sample.closeness == 0:
                break
            frame = adapted(frame, sample)
            sample = propose(job.target, frame, 200 + 3 * job.target.size, job.rng, job.cores)
            gained = sample.closeness > 1.03 * best[1].closeness
            if sample.closeness > best[1].closeness or done == 0:
                best = frame, sample
            if done and not gained:
                break
        return best

    def _screened(self, job: Job, frame: Frame, seen: Weighted) -> tuple[Screen, Weighted]:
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

    def finish(self, job: Job, proposal: Frame | Screen, sample: Weighted) -> Run:
        """Add to the pilot `sample` until it is large enough, and resample it."""
        run, sample = self._grown(job, proposal, sample)
        large = job.target.size > _MANY_DIMENSIONS and self.rounds > 0
        if isinstance(proposal, Screen) or not large or self.passes(job, run):
            return run
        # A pilot is too small to adapt many dimensions well, and the alternative is a long NUTS.
        proposal = adapted(proposal, sample)
        pilot = propose(job.target, proposal, 500, job.rng, job.cores)
        told = "That fails the check, so the proposal was adapted to those draws."
        return self._grown(job, proposal, pilot)[0].after(*run.steps, told)

    def passes(self, job: Job, run: Run) -> bool:
        """Whether the run's weights can be trusted, and give the effective draws that are due."""
        wanted = EFFECTIVE_SHARE * job.chains * self.draws(job)
        return run.pareto_k <= MAX_PARETO_K and run.held >= wanted

    def _grown(self, job: Job, proposal: Frame | Screen, sample: Weighted) -> tuple[Run, Weighted]:
        count, screened = job.chains * self.draws(job), isinstance(proposal, Screen)
        frame = proposal.frame if isinstance(proposal, Screen) else proposal
        # Pareto k cannot be judged from a few hundred draws.
        wanted, least = EFFECTIVE_SHARE * count, 500
        with progress("Importance sampling", int(wanted)) as advance:
            while True:
                weights, pareto_k = smoothed(sample.log_weights)
                if isinstance(proposal, Screen):
                    # Screening flattens the weights, and would hide a tail that the draws miss.
                    weights, pareto_k = sample.weights(), smoothed(unscreened(sample))[1]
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
                futile = held < self.least_efficiency * len(sample)
                futile |= pareto_k > MAX_PARETO_K and len(sample) >= max(count, 2000)
                if pareto_k > MAX_PARETO_K and held >= wanted and not futile:
                    # Pareto k is noisy, so it gets a second look before the draws are given up.
                    least = max(2 * len(sample), count, 2000)
                if (held >= wanted or futile) and len(sample) >= least:
                    break
                more = np.clip(
                    len(sample) * (1.03 * wanted / held - 1), 0.1 * len(sample), 3 * len(sample)
                )
                more = max(int(more), least - len(sample))
                if isinstance(proposal, Screen):
                    sample += proposal.propose(job.target, more, job.rng, job.cores)
                else:
                    sample += propose(job.target, frame, more, job.rng, job.cores)
        natural = ", ".join(frame.natural)
        where = (
            f"with {natural} on the natural scale" if natural else "in unconstrained coordinates"
        )
        told = (
            f"Importance sampling {where} turned {len(sample):,} "
            f"{'screened ' * screened}draws into "
            f"{kish(weights):,.0f} effective ones, with Pareto k {pareto_k:.2f}."
        )
        points = sample.points[chosen].reshape(job.chains, -1, job.target.size)
        return Run(self.name, points, {}, (told,), pareto_k, kish(weights), held), sample
