"""One level of an objective as a convex program: over all the assets, or over chosen holdings."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, NamedTuple

import numpy as np
from scipy.optimize import brentq

from calib.pricing import Floats, Ints

from ._active_set import meet_budget, minimise
from ._conic import solve_quadratic, solve_tail
from ._constraints import Limits
from ._risk import Risk, TailLoss


class Optimum(NamedTuple):
    """An exact solution, with a local model of the cost for judging changes of holdings.

    Attributes
    ----------
    excess
        How far the variance is above its target, where these holdings cannot meet it.
    slopes, curvature
        Near `weights` the cost has the gradient `slopes` and the Hessian `curvature` · covariance.
    """

    weights: Floats
    cost: float
    slopes: Floats
    curvature: float
    excess: float = 0.0

    def beats(self, other: "Optimum") -> bool:
        """Whether this is better by more than rounding. Meeting the target comes first."""
        if self.excess or other.excess:
            return self.excess < other.excess * (1 - 1e-9)
        return self.cost < other.cost - other.noise

    @property
    def noise(self) -> float:
        """A change in the cost that is too small to count."""
        return 1e-10 * float(np.abs(self.slopes).max())


@dataclass(frozen=True, eq=False)
class Problem:
    """Expected returns, a measure of risk, and limits on the weights."""

    mean: Floats
    risk: Risk
    limits: Limits

    @cached_property
    def scales(self) -> tuple[float, float]:
        """The typical size of a risk, and of a difference in return. Both are positive."""
        risk, spread = float(np.abs(self.risk.alone).mean()), float(self.mean.std())
        floor = 1e-9 * (max(risk, spread) or 1.0)
        return max(risk, floor), max(spread, floor)

    def costs(self, weights: Floats, risk_weights: Floats | float) -> Floats:
        """λ·risk − (1 − λ)·return, for weights (..., levels, assets)."""
        return risk_weights * self.risk(weights) - (1 - risk_weights) * (weights @ self.mean)

    def slopes(self, weights: Floats, risk_weights: Floats) -> Floats:
        """The gradient of `costs`, for weights (levels, assets)."""
        share = risk_weights[:, None]
        return share * self.risk.gradient(weights) - (1 - share) * self.mean

    def tradeoff(self, risk_weight: float) -> "Program":
        """The program for one λ."""
        if isinstance(self.risk, TailLoss) and risk_weight > 0:
            return TailProgram(self, risk_weight)
        return QuadraticProgram(self, risk_weight)


@dataclass(frozen=True, eq=False)
class Program:
    """A problem at one `level`."""

    problem: Problem
    level: float

    # Whether `Optimum`'s local model never overstates the cost, so that it can rule changes out.
    model_is_bound: ClassVar[bool] = True

    def relaxed(self, near: Floats | None = None) -> Optimum:
        """The optimum without the rules on holdings, through Clarabel."""
        limits = self.problem.limits
        start = np.array(limits.lower if near is None else near)
        meet_budget(start, limits.lower, limits.upper, limits.budget)
        return self.solve(np.arange(len(start)), limits.lower, limits.upper, start, cold=True)

    def solve(
        self, assets: Ints, low: Floats, high: Floats, start: Floats, cold: bool = False
    ) -> Optimum:
        """The optimum that holds only `assets`, within `low` and `high`, searched from `start`."""
        raise NotImplementedError

    def _spread(self, assets: Ints, held: Floats) -> Floats:
        weights = np.zeros(len(self.problem.mean))
        weights[assets] = held
        return weights


class QuadraticProgram(Program):
    """Minimise λ·variance − (1 − λ)·return. The active-set method has the last word."""

    def solve(
        self, assets: Ints, low: Floats, high: Floats, start: Floats, cold: bool = False
    ) -> Optimum:
        """The optimum that holds only `assets`, within `low` and `high`, searched from `start`."""
        rows = 2 * self.level * self.problem.risk.covariance[assets]
        hessian, cost = rows.take(assets, axis=1), (self.level - 1) * self.problem.mean
        terms = hessian, cost[assets], low, high, self.problem.limits.budget
        held = solve_quadratic(*terms, start).copy() if cold else start.copy()
        minimise(*terms, held)
        slopes = cost + held @ rows
        value = float((slopes + cost)[assets] @ held) / 2
        return Optimum(self._spread(assets, held), value, slopes, 2 * self.level)


class TailProgram(Program):
    """Minimise λ·CVaR − (1 − λ)·return."""

    model_is_bound = False

    def solve(
        self, assets: Ints, low: Floats, high: Floats, start: Floats, cold: bool = False
    ) -> Optimum:
        """The optimum that holds only `assets`, within `low` and `high`, searched from `start`."""
        whole, budget = self.problem.risk, self.problem.limits.budget
        assert isinstance(whole, TailLoss)
        risk = replace(whole, scenarios=whole.scenarios[:, assets])
        cost, start = (self.level - 1) * self.problem.mean, start.copy()
        meet_budget(start, low, high, budget)
        held, shares = solve_tail(risk, self.level, cost[assets], low, high, budget, start)
        weights, tail = self._spread(assets, held), float(risk(held))
        marginal = -shares @ whole.scenarios if shares.any() else whole.gradient(weights)
        # CVaR is close to a multiple of the volatility, whose Hessian is about Σ / volatility.
        variance = float(held @ whole.covariance[np.ix_(assets, assets)] @ held)
        curvature = self.level * abs(tail) / variance if variance > 0 else 0.0
        value = self.level * tail + float(cost @ weights)
        return Optimum(weights, value, cost + self.level * marginal, curvature)


class TargetProgram(Program):
    """The highest return at a volatility of at most `level`.

    Variance falls as λ rises, so this is the mean-variance optimum at the λ that meets the target.
    """

    def solve(
        self, assets: Ints, low: Floats, high: Floats, start: Floats, cold: bool = False
    ) -> Optimum:
        """The optimum that holds only `assets`, within `low` and `high`, searched from `start`."""
        covariance = self.problem.risk.covariance[np.ix_(assets, assets)]
        allowed = self.level**2 * (1 + 1e-12) + 1e-18 * covariance.max()
        tried: dict[float, tuple[Optimum, float]] = {}

        def variance_at(risk_weight: float) -> float:
            nonlocal start
            if risk_weight not in tried:
                program = QuadraticProgram(self.problem, risk_weight)
                optimum = program.solve(assets, low, high, start, cold and len(tried) < _COLD)
                start = optimum.weights[assets]
                tried[risk_weight] = optimum, float(start @ covariance @ start)
            return tried[risk_weight][1]

        if variance_at(1.0) > allowed:
            safest, variance = tried[1.0]
            cost = -float(self.problem.mean @ safest.weights)
            return safest._replace(cost=cost, excess=variance - self.level**2)
        if variance_at(0.0) > allowed:
            _approach(variance_at, max(self.level**2, (variance_at(1.0) + allowed) / 2))
        risk_weight = min(at for at, (_, variance) in tried.items() if variance <= allowed)
        optimum, per_return = tried[risk_weight][0], 1 / max(1 - risk_weight, 1e-6)
        cost = -float(self.problem.mean @ optimum.weights)
        slopes, curvature = per_return * optimum.slopes, per_return * optimum.curvature
        return Optimum(optimum.weights, cost, slopes, curvature)


# The first steps of the root search are long, and suit Clarabel; later ones start nearly solved.
_COLD = 6


def _approach(variance_at: Callable[[float], float], variance: float) -> None:
    """Call `variance_at` ever closer to, and on both sides of, where it equals `variance`."""
    if variance_at(1.0) < variance:
        brentq(lambda at: variance_at(at) - variance, 0, 1, xtol=1e-14, maxiter=200, disp=False)
