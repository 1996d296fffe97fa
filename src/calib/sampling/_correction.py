"""Sampling through surrogates, with the exact operators' posterior as the result.

A pilot compares the two log-likelihoods where the exact posterior lies. A surrogate that is too
poor there, or does not reach there, is retrained. The sampler then runs on the surrogate, and its
draws are reweighted by exact solves.
"""

from dataclasses import asdict, dataclass, field, replace
from typing import Any

import numpy as np
from scipy.special import ndtri

from calib.pricing import Design, Floats, Ints, StandIn, Training, solve_counts
from calib.runtime import InputError, progress

from ._auto import Auto
from ._costs import unit_costs
from ._diagnostics import MAX_PARETO_K, is_new
from ._frame import Frame
from ._importance import EFFECTIVE_SHARE, Importance
from ._pareto import smoothed
from ._proposal import kish, resample
from ._reduced import reduced
from ._sampler import Job, Run, Sampler
from ._target import Target, sobol

_ROUNDS = 3
_PILOT_SOLVES, _PILOT_REACH = 48, 500
# Errors of the log-likelihood with this deviation leave the weights half their efficiency.
_MAX_ERROR = 0.8
# One that was trained on the posterior has little to gain from another try, so it may keep a
# quarter.
_MAX_LOCAL_ERROR = 1.2
_MAX_OUTSIDE = 0.004
_LEAST_EFFICIENCY = 0.2
_WIDENING = 1.6
_MANY_DIMENSIONS = 24
_SPARE_DRAWS = 5
_GOLDEN = (5**0.5 - 1) / 2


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


def posterior_design(
    job: Job, position: int, frames: list[Frame], widening: float, times: int = 1
) -> Design:
    """An operator's parameters over the `frames`' Gaussians, and up to `widening` times as wide.

    It gives `times` as many rows as are asked for.
    """

    def design(count: int, rng: np.random.Generator) -> Floats:
        count *= times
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
    # Choosing a frame takes pilots of exact solves, and matters only in a few dimensions.
    few = job.target.size <= _MANY_DIMENSIONS
    first = job.frame() if few else Frame.at(job.target, job.modes[0])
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
    frames, widening, times = _frames(job), _WIDENING, 1

    for attempt in range(_ROUNDS + 1):
        fast = reduced(target)
        outside, error = _pilot(job, fast, frames)
        facts = {"corrected": corrected, "log_likelihood_error": error, "outside_range": outside}
        local = all(op.training.is_local for op in stand_ins)
        fault = _fault(outside, error, _MAX_LOCAL_ERROR if local and corrected else _MAX_ERROR)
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
            if local and outside <= _MAX_OUTSIDE and not error <= _MAX_ERROR:
                times *= 2
            elif local:
                widening *= 1.5
            target = target.with_operators(
                [
                    op.retrained(
                        posterior_design(job, i, frames, widening, times), job.rng, job.cores
                    )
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


def _fault(outside: float, error: float, most: float) -> str:
    if outside > _MAX_OUTSIDE:
        return f"{outside:.0%} of the posterior lies outside its training range"
    if not error <= most:
        return f"the surrogate's log-likelihood is off by {error:.2g}, as a standard deviation"
    return ""


def _run_corrected(sampler: Sampler, job: Job, exact: Target) -> tuple[Run, dict[str, Any]]:
    """The corrected run, and its figures. Their `fault` says why it should not be used, if so."""
    draws, before = sampler.draws(job), solve_counts(exact=False)
    # Draws from the surrogate are nearly free, so spare ones make up for uneven weights.
    extra = _SPARE_DRAWS if isinstance(sampler, Auto | Importance) else 1
    run = sampler.run(replace(job, draws=extra * draws) if extra > 1 else job)
    counts = solve_counts(exact=False) - before
    costs = unit_costs(exact, job.modes[0].point)
    cores = min(job.cores, job.chains)
    facts: dict[str, Any] = {"exact_seconds": float(np.dot(counts[:3], costs) / extra / cores)}
    if sampler.corrects_surrogates:
        kept = float(run.stats["accepted"].mean())
        fault = f"the exact operator kept only {kept:.0%} of its proposals" * (kept < 0.3)
        return run, facts | {"acceptance": kept, "fault": fault}

    flat, shape = run.points.reshape(-1, job.target.size), (job.chains, -1)
    with progress("Correcting with exact solves"):
        used, gaps, solves = _exact_gaps(job, exact, flat, len(flat) // extra)
    weights, pareto_k = smoothed(gaps)
    efficiency, error = kish(weights) / len(used), float(np.std(gaps[np.isfinite(gaps)]))
    # Weights that hardly vary are safe, whatever the shape of their tail.
    pareto_k = min(pareto_k, 0.0) if efficiency > 0.99 else pareto_k
    facts |= {"log_likelihood_error": error, "pareto_k": pareto_k, "efficiency": efficiency}
    if pareto_k > MAX_PARETO_K or efficiency < _LEAST_EFFICIENCY:
        fault = f"the correction had Pareto k {pareto_k:.2f} and efficiency {efficiency:.0%}"
        return run, facts | {"fault": fault}

    chosen = used[resample(weights, len(flat) // extra, job.rng)].reshape(shape)
    stats = {name: values.ravel()[chosen] for name, values in run.stats.items()}
    told = (
        f"The sampler ran on the surrogate. {solves:,} exact solves then "
        "reweighted its draws, "
        f"with efficiency {efficiency:.0%} and Pareto k {pareto_k:.2f}."
    )
    result = replace(
        run,
        points=flat[chosen],
        stats=stats,
        steps=(*run.steps, told),
        weighted_ess=min(run.weighted_ess, len(used)) * efficiency,
        held=run.held * efficiency,
    )
    return result, facts | {"fault": ""}


def _exact_gaps(job: Job, exact: Target, points: Floats, count: int) -> tuple[Ints, Floats, int]:
    """Positions of enough `points` to resample `count` from, their log weights, and the solves.

    The positions are spread evenly, and a point that repeats is solved once.
    """
    firsts = is_new(points)
    distinct, which = points[firsts], np.cumsum(firsts) - 1
    order = np.argsort(np.arange(len(points)) * _GOLDEN % 1)
    gaps, taken = np.full(len(distinct), np.nan), count
    while True:
        used = np.sort(order[:taken])
        new = np.unique(which[used][np.isnan(gaps[which[used]])])
        if len(new):
            fast = job.target.logp_batch(distinct[new])
            gaps[new] = exact.logp_batch(distinct[new], job.cores) - fast
        weights = smoothed(gaps[which[used]])[0]
        futile = kish(weights) < _LEAST_EFFICIENCY * taken or taken == len(points)
        short = 1.0
        if not futile:
            repeats = np.bincount(which[used][resample(weights, count, job.rng)])
            short = 1.05 * EFFECTIVE_SHARE * count / kish(repeats)
        if short <= 1:
            return used, gaps[which[used]], int(np.count_nonzero(~np.isnan(gaps)))
        taken = min(round(taken * max(short, 1.1)), len(points))
