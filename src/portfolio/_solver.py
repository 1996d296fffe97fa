"""The steps from a problem to portfolios: the convex bound, the swarm, and the finish."""

from collections.abc import Sequence

import numpy as np

from calib.pricing import Floats
from calib.runtime import progress

from ._allocator import PsoBp, Trained
from ._constraints import Limits
from ._estimates import Estimates
from ._local_search import LocalSearch
from ._objectives import Objective, TargetVolatility
from ._programs import Optimum, Problem, Program, TargetProgram

# A swarm's step costs in proportion to levels × assets, and the network can interpolate.
_TRAINING_ENTRIES = 4_000
_TRAINING_LEVELS = (11, 50)
_SCANNED_LEVELS = 300
_NEAR_SAFEST = 6


def problem_of(estimates: Estimates, objective: Objective, limits: Limits) -> Problem:
    """The arrays that the solvers work on."""
    return Problem(estimates.mean, objective.risk(estimates), limits)


def programs_of(problem: Problem, objective: Objective, levels: Floats) -> list[Program]:
    """One program a level."""
    if isinstance(objective, TargetVolatility):
        return [TargetProgram(problem, float(level)) for level in levels]
    return [problem.tradeoff(float(weight)) for weight in objective.risk_weights(levels)]


def relax(programs: Sequence[Program]) -> list[Optimum]:
    """The convex optima. Each tells the next which assets to look at first."""
    optima: list[Optimum] = []
    with progress("Solving the convex problems", len(programs)) as advance:
        for program in programs:
            optima.append(program.relaxed(optima[-1].weights if optima else None))
            advance(len(optima))
    return optima


def finish(
    programs: Sequence[Program],
    relaxed: Sequence[Optimum],
    starts: Sequence[Floats] | Floats,
    patience: int,
    rng: np.random.Generator,
) -> list[Optimum]:
    """Local search at each level, from its start, the convex optimum and its neighbours' best."""
    searches: list[LocalSearch] = []
    with progress("Finishing by local search", len(programs)) as advance:
        for program, optimum, start in zip(programs, relaxed, starts, strict=True):
            search = LocalSearch(program, optimum)
            for weights in (start, *(earlier.best.weights for earlier in searches[-1:])):
                search.improve(weights)
            search.shake(patience, rng)
            searches.append(search)
            advance(len(searches))
        pairs = [(i, i + 1) for i in range(len(searches) - 1)]
        pairs = [(later, earlier) for earlier, later in reversed(pairs)] + pairs
        while sum(searches[taker].improve(searches[giver].best.weights) for giver, taker in pairs):
            pass
    return [search.best for search in searches]


def extreme(
    problem: Problem, risk_weight: float, patience: int, rng: np.random.Generator
) -> Floats:
    """The best portfolio at one λ, found without a swarm."""
    program = problem.tradeoff(risk_weight)
    optimum = program.relaxed()
    if not problem.limits.convex:
        search = LocalSearch(program, optimum)
        search.shake(patience, rng)
        optimum = search.best
    return optimum.weights


def _training_levels(problem: Problem, risk_weights: Floats) -> Floats:
    distinct = np.unique(risk_weights)
    count = np.clip(_TRAINING_ENTRIES // len(problem.mean), *_TRAINING_LEVELS)
    return distinct[np.unique(np.linspace(0, len(distinct) - 1, count).round().astype(int))]


def swarm_tradeoffs(
    problem: Problem, risk_weights: Floats, network: PsoBp, rng: np.random.Generator
) -> tuple[Floats, Trained]:
    """The network's portfolio for each λ."""
    trained = network.train(problem, _training_levels(problem, risk_weights), rng)
    return trained.weights(risk_weights), trained


def swarm_targets(
    problem: Problem, targets: Floats, safest: Floats, network: PsoBp, rng: np.random.Generator
) -> tuple[Floats, Trained]:
    """For each target volatility, the best of the network's frontier that meets it.

    `safest` has the least variance, so that some portfolio always does.
    """
    risk_scale, return_scale = problem.scales
    # Even steps in angle, with more of them near the least variance, where the frontier is steep.
    even = np.sin(np.linspace(0, np.pi / 2, _SCANNED_LEVELS))
    risk_weights = even * return_scale / (even * return_scale + (1 - even) * risk_scale)
    # A cost that is too high by c loses a return of c / (1 − λ). At λ = 1, `safest` stands in.
    levels = _training_levels(problem, risk_weights[:-_NEAR_SAFEST])
    trained = network.train(problem, levels, rng, 1 / np.sqrt(1 - levels))
    scanned = np.vstack([safest, trained.weights(risk_weights)])
    return np.array([_at_target(problem, scanned, target) for target in targets]), trained


def _at_target(problem: Problem, scanned: Floats, target: float) -> Floats:
    """The best row that meets the target, mixed with a riskier one if the problem is convex."""
    variances, returns = problem.risk(scanned), scanned @ problem.mean
    fits = variances <= max(target**2, variances[0])
    best = np.argmax(np.where(fits, returns, -np.inf))
    room, moves = target**2 - variances[best], scanned[~fits] - scanned[best]
    if not problem.limits.convex or room <= 0 or not len(moves):
        return scanned[best]
    # Going a share t of the way adds  a t² + b t  to the variance.
    a, b = problem.risk(moves), moves @ problem.risk.gradient(scanned[best])
    t = np.minimum(2 * room / (b + np.sqrt(b**2 + 4 * np.abs(a) * room)), 1)
    gains = t * (moves @ problem.mean)
    mixed = scanned[best] + (gains.max() > 0) * t[gains.argmax()] * moves[gains.argmax()]
    return np.clip(mixed, problem.limits.lower, problem.limits.upper)
