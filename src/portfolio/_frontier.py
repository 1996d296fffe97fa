"""The two entry points: one portfolio, or a frontier of them."""

from typing import get_args

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from calib.pricing import Floats
from calib.runtime import InputError, require, require_count, unknown_name

from . import _solver
from ._allocator import PsoBp
from ._constraints import Constraints
from ._estimates import Estimates
from ._objectives import CVaR, MeanVariance, Objective, TargetVolatility
from ._programs import Problem
from ._results import Allocation, Frontier, Method
from ._risk import Variance
from ._trainers import Seed

MOST_LEVELS = 2_000


class UnreachableTarget(InputError):
    """A target volatility below the lowest that the constraints allow."""


def allocate(
    estimates: Estimates,
    objective: Objective | None = None,
    constraints: Constraints | None = None,
    *,
    method: Method = "finished",
    network: PsoBp | None = None,
    patience: int | None = None,
    seed: Seed = 0,
) -> Allocation:
    """The best portfolio at the objective's own level. The parameters are those of `frontier`."""
    objective = objective or MeanVariance()
    return frontier(
        estimates,
        objective,
        constraints,
        [objective.level],
        method=method,
        network=network,
        patience=patience,
        seed=seed,
    )[0]


def frontier(
    estimates: Estimates,
    objective: Objective | None = None,
    constraints: Constraints | None = None,
    levels: int | ArrayLike = 50,
    *,
    method: Method = "finished",
    network: PsoBp | None = None,
    patience: int | None = None,
    seed: Seed = 0,
) -> Frontier:
    """The best portfolio at each level of an objective (by default `MeanVariance`).

    Parameters
    ----------
    levels
        The values of the objective's level, or how many to spread over its whole range.
    method
        "finished": the swarm, then a local search with exact inner solves. On a convex problem
        that ends at the exact optimum from any start, so the swarm is skipped.
        "swarm": the network's own answer. "exact": the convex solver, or a refusal.
    network
        The network and its swarm; by default ``PsoBp()``.
    patience
        How many random restarts in a row must fail before the local search stops at a level.
    """
    objective, rng = objective or MeanVariance(), np.random.default_rng(seed)
    limits = (constraints or Constraints()).on(estimates.assets)
    method = choose_method(method, limits.convex)
    problem = _solver.problem_of(estimates, objective, limits)
    if patience is None:
        patience = _patience(objective, limits.most)
    require_count("patience", patience, least=0)
    values = _levels(objective, levels)
    targeted = isinstance(objective, TargetVolatility)
    if targeted:
        safest = _solver.extreme(problem, 1.0, 5 * patience, rng)
        values = _targets(problem, values, isinstance(levels, int | np.integer), safest, rng)

    programs = _solver.programs_of(problem, objective, values)
    relaxed = _solver.relax(programs)
    risk_weights, network = objective.risk_weights(values), network or PsoBp()
    weights = np.array([each.weights for each in relaxed])
    swarm_costs, search = np.full(len(values), np.nan), None
    bounds = problem.costs(weights, risk_weights)
    if method != "exact":
        if targeted:
            weights, trained = _solver.swarm_targets(problem, values, safest, network, rng)
        else:
            weights, trained = _solver.swarm_tradeoffs(problem, risk_weights, network, rng)
        swarm_costs, search = problem.costs(weights, risk_weights), trained.search
    if method == "finished":
        optima = _solver.finish(programs, relaxed, weights, patience, rng)
        weights = np.array([each.weights for each in optima])

    costs = problem.costs(weights, risk_weights)
    index = pd.Index(values, name=objective.parameter)
    figures = {
        "expected_return": weights @ estimates.mean,
        "volatility": _volatility(Variance(estimates.covariance)(weights)),
        "risk": problem.risk(weights),
        "holdings": np.count_nonzero(weights, axis=1),
        "cost": costs,
        "bound": bounds,
        "gap": np.maximum(costs - bounds, 0),
        "swarm_cost": swarm_costs,
    }
    table = pd.DataFrame(figures, index)
    return Frontier(pd.DataFrame(weights, index, estimates.assets), table, method, search)


def _volatility(variance: Floats) -> Floats:
    return np.sqrt(np.maximum(variance, 0))


def choose_method(method: Method, convex: bool) -> Method:
    """What will run when `method` is asked for."""
    if method not in (known := get_args(Method.__value__)):
        raise unknown_name("There is no method", method, known)
    if method == "exact" and not convex:
        raise InputError(
            "Rules on holdings and position sizes are not convex, so there is no exact solution. "
            "Use the method 'finished'."
        )
    return "exact" if method == "finished" and convex else method


def _patience(objective: Objective, holdings: int) -> int:
    """Fewer restarts where each costs more: an inner solve is then many, or a linear program."""
    restarts = {CVaR: 3, TargetVolatility: 15}.get(type(objective), 50)
    return max(2, int(restarts * min(1, 20 / holdings)))


def _levels(objective: Objective, levels: int | ArrayLike) -> Floats:
    counted = isinstance(levels, int | np.integer)
    count = levels if counted else np.size(levels)
    message = "A frontier has from 1 to {:,} levels, not {:,}."
    require(1 <= np.asarray(count) <= MOST_LEVELS, message, MOST_LEVELS, count)
    if isinstance(levels, int | np.integer):
        return np.linspace(0, 1, levels)
    values = np.array(levels, dtype=float).ravel()
    objective.check(values)
    return values


def _targets(
    problem: Problem, values: Floats, spread: bool, safest: Floats, rng: np.random.Generator
) -> Floats:
    """Target volatilities that can be met. With `spread`, `values` are shares of their range."""
    lowest = float(_volatility(problem.risk(safest)))
    if spread:
        highest = float(_volatility(problem.risk(_solver.extreme(problem, 0.0, 0, rng))))
        return lowest + values * max(highest - lowest, 0)
    if values.min() < lowest * (1 - 1e-9) - 1e-9 * problem.scales[0] ** 0.5:
        verb = "allow" if problem.limits.convex else "were found to allow"
        raise UnreachableTarget(
            f"The target volatility of {values.min():.6g} is below the lowest that the assets "
            f"and constraints {verb}, {lowest:.6g}. Raise the target or loosen the constraints."
        )
    return values
