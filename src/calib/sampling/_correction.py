"""Sampling through surrogates, with the exact operators' posterior as the result.

A pilot compares the two log-likelihoods where the exact posterior lies. A surrogate that is too
poor there, or does not reach there, is retrained. The sampler then runs on the surrogate, and its
draws are reweighted by exact solves.
"""

from dataclasses import asdict, dataclass, field, replace
from typing import Any

import numpy as np
from scipy.special import ndtri

from calib.pricing import Design, Floats, StandIn, Training, solve_counts
from calib.runtime import InputError, progress

from ._auto import Auto
from ._costs import unit_costs
from ._diagnostics import MAX_PARETO_K
from ._frame import Frame
from ._importance import Importance, resample, smoothed
from ._proposal import kish
from ._reduced import reduced
from ._sampler import Job, Run, Sampler
from ._target import Target, sobol

_ROUNDS = 3
_PILOT_SOLVES, _PILOT_REACH = 48, 500
# Errors of the log-likelihood with this deviation leave the weights half their efficiency.
_MAX_ERROR = 0.8
_MAX_OUTSIDE = 0.004
_LEAST_EFFICIENCY = 0.2
_WIDENING = 1.6


@dataclass
class Outcome:
    """A run through surrogates. `target` is the posterior that its draws stand for."""

    run: Run
    target: Target
    stand_ins: list[StandIn]
    trainings: list[Training]
    facts: dict[str, Any] = field(default_factory=dict)

    def account(self, seconds: float) -> dict[str, Any]:
        """The figures for a report, given the time that all but the first training took."""
        retraining = sum(t.seconds for t in self.trainings[len(self.stand_ins) :])
        return self.facts | {
            "trainings": [asdict(training) for training in self.trainings],
            "offline_seconds": sum(training.seconds for training in self.trainings),
            "online_seconds": seconds - retraining,
        }


def posterior_design(job: Job, position: int, frames: list[Frame], widening: float) -> Design:
    """An operator's parameters over the `frames`' Gaussians, and up to `widening` times as wide."""

    def design(count: int, rng: np.random.Generator) -> Floats:
        z = ndtri(sobol(count, job.target.size, rng)) * rng.uniform(1, widening, (count, 1))
        points = np.empty_like(z)
        for i, frame in enumerate(frames):
            # Points beyond a natural bound are drawn in, since the posterior may run up to it.
            own = z[i :: len(frames)]
            while (outside := frame.points(own)[1] == -np.inf).any():
                own[outside] *= 0.9
            points[i :: len(frames)] = frame.points(own)[0]
        return np.array([job.target.parameters(point)[position] for point in points])

    return design


def _frames(job: Job) -> list[Frame]:
    first = job.frame()
    return [first, *(Frame.at(job.target, mode, first.natural) for mode in job.modes[1:])]


def design_near_modes(job: Job, position: int = 0) -> Design:
    """A design for an operator over the posterior of a job whose modes are known."""
    return posterior_design(job, position, _frames(job), _WIDENING)


def _pilot(job: Job, fast: Target, frames: list[Frame]) -> tuple[float, float]:
    """The share of the posterior that the surrogates miss, and their log-likelihood's error."""
    z = job.rng.standard_normal((_PILOT_REACH, job.target.size))
    mapped = [frame.points(z[i :: len(frames)]) for i, frame in enumerate(frames)]
    points = job.rng.permutation(np.vstack([rows[logs > -np.inf] for rows, logs in mapped]))
    thetas = map(np.array, zip(*map(fast.parameters, points), strict=True))
    pairs = zip(fast.operators, thetas, strict=True)
    covered = np.all([op.covers(rows) for op, rows in pairs if isinstance(op, StandIn)], axis=0)
    # A point that the exact operator cannot price is no part of the posterior.
    outside = 1 - covered.mean()
    if outside:
        outside *= np.isfinite(job.target.logp_batch(points[~covered][:16], job.cores)).mean()
    points = points[covered][:_PILOT_SOLVES]
    if len(points) < 8:
        return outside, np.inf
    gaps = job.target.logp_batch(points, job.cores) - fast.logp_batch(points, job.cores)
    return outside, float(np.std(gaps[np.isfinite(gaps)]))


def run_with_surrogates(sampler: Sampler, job: Job, corrected: bool) -> Outcome:
    """Run `sampler` on a job whose target holds surrogates."""
    target = job.target
    stand_ins = [op for op in target.operators if isinstance(op, StandIn)]
    trainings = [op.training for op in stand_ins]
    told: list[str] = []
    has_exact = all(op.exact is not None for op in stand_ins)
    corrected = (corrected or sampler.corrects_surrogates) and has_exact
    exact = target.with_operators([getattr(op, "exact", None) or op for op in target.operators])
    starts = sampler.count_starts(job) if isinstance(sampler, Auto) else 1
    job = replace(job, target=exact).with_modes(starts)
    frames = _frames(job)

    for attempt in range(_ROUNDS + 1):
        fast = reduced(target)
        outside, error = _pilot(job, fast, frames)
        facts = {"corrected": corrected, "log_likelihood_error": error, "outside_range": outside}
        fault = _fault(outside, error)
        if not corrected and outside < 0.5:
            run = sampler.run(replace(job, target=fast, modes=()))
            run = replace(run, exact=False, faults=(fault,) if fault else ())
            return Outcome(
                run.after("The surrogate's posterior is not corrected."),
                target,
                stand_ins,
                trainings,
                facts,
            )
        if not corrected:
            raise InputError(f"The surrogate cannot be used uncorrected: {fault}.")
        if not fault:
            run, measured = _run_corrected(sampler, replace(job, target=fast, exact=exact), exact)
            if not (fault := measured.pop("fault")):
                return Outcome(run.after(*told), exact, stand_ins, trainings, facts | measured)
        if attempt < _ROUNDS:
            told.append(f"The surrogate was retrained where the posterior lies, because {fault}.")
            widening = _WIDENING * 1.5**attempt
            target = target.with_operators(
                [
                    op.retrained(posterior_design(job, i, frames, widening), job.rng, job.cores)
                    if isinstance(op, StandIn)
                    else op
                    for i, op in enumerate(target.operators)
                ]
            )
            stand_ins = [op for op in target.operators if isinstance(op, StandIn)]
            trainings += [op.training for op in stand_ins]

    told.append(f"The surrogate was given up for the exact operator, because {fault}.")
    run = (Auto() if sampler.corrects_surrogates else sampler).run(job)
    return Outcome(run.after(*told), exact, stand_ins, trainings, facts | {"given_up": True})


def _fault(outside: float, error: float) -> str:
    if outside > _MAX_OUTSIDE:
        return f"{outside:.0%} of the posterior lies outside its training range"
    if not error <= _MAX_ERROR:
        return f"the surrogate's log-likelihood is off by {error:.2g}, as a standard deviation"
    return ""


def _run_corrected(sampler: Sampler, job: Job, exact: Target) -> tuple[Run, dict[str, Any]]:
    """The corrected run, and its figures. Their `fault` says why it should not be used, if so."""
    draws, before = sampler.draws(job), solve_counts(exact=False)
    # Independent draws are nearly free here, so extra ones make up for the second resampling.
    extra = 3 if isinstance(sampler, Auto | Importance) else 1
    run = sampler.run(replace(job, draws=extra * draws) if extra > 1 else job)
    counts = solve_counts(exact=False) - before
    costs = unit_costs(exact, job.modes[0].point)
    cores = min(job.cores, job.chains)
    facts: dict[str, Any] = {"exact_seconds": float(np.dot(counts[:3], costs) / extra / cores)}
    if sampler.corrects_surrogates:
        kept = float(run.stats["accepted"].mean())
        fault = f"the exact operator kept only {kept:.0%} of its proposals" * (kept < 0.3)
        return run, facts | {"acceptance": kept, "fault": fault}

    points = np.ascontiguousarray(run.points[:, ::extra])
    flat = points.reshape(-1, job.target.size)
    is_new = np.append(True, (flat[1:] != flat[:-1]).any(axis=1))
    with progress("Correcting with exact solves"):
        gaps = exact.logp_batch(flat[is_new], job.cores) - job.target.logp_batch(flat[is_new])
    weights, pareto_k = smoothed(gaps[np.cumsum(is_new) - 1])
    efficiency, error = kish(weights) / len(flat), float(np.std(gaps[np.isfinite(gaps)]))
    # Weights that hardly vary are safe, whatever the shape of their tail.
    pareto_k = min(pareto_k, 0.0) if efficiency > 0.99 else pareto_k
    facts |= {"log_likelihood_error": error, "pareto_k": pareto_k, "efficiency": efficiency}
    if pareto_k > MAX_PARETO_K or efficiency < _LEAST_EFFICIENCY:
        fault = f"the correction had Pareto k {pareto_k:.2f} and efficiency {efficiency:.0%}"
        return run, facts | {"fault": fault}

    chosen = resample(weights, len(flat), job.rng)
    stats = {
        k: v[:, ::extra].ravel()[chosen].reshape(points.shape[:2]) for k, v in run.stats.items()
    }
    told = (
        f"The sampler ran on the surrogate. {is_new.sum():,} exact solves then "
        "reweighted its draws, "
        f"with efficiency {efficiency:.0%} and Pareto k {pareto_k:.2f}."
    )
    result = replace(
        run,
        points=flat[chosen].reshape(points.shape),
        stats=stats,
        steps=(*run.steps, told),
        weighted_ess=min(run.weighted_ess, len(flat)) * efficiency,
        held=run.held * efficiency,
    )
    return result, facts | {"fault": ""}
