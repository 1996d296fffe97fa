"""Simulated markets, and solvers that share no code with the package."""

from itertools import combinations, product

import numpy as np
import pandas as pd
from scipy.optimize import linprog, minimize

from portfolio import Estimates


def returns(assets, periods, seed=0):
    """Daily returns with a market, three further factors and fat tails."""
    rng = np.random.default_rng(seed)
    loadings = np.vstack([rng.normal(1, 0.3, assets), rng.normal(0, 0.6, (3, assets))])
    factors = rng.standard_t(5, (periods, 4)) * [0.008, 0.004, 0.003, 0.003]
    noise = rng.normal(size=(periods, assets)) * rng.uniform(0.007, 0.025, assets)
    return factors @ loadings + noise + rng.normal(4e-4, 2e-4, assets)


def prices_of(simple):
    rows = np.vstack([np.ones(simple.shape[1]), np.cumprod(1 + simple, axis=0)])
    names = [f"S{number}" for number in range(simple.shape[1])]
    return pd.DataFrame(100 * rows, pd.bdate_range("2015-01-05", periods=len(rows)), names)


def prices(assets, periods, seed=0):
    return prices_of(returns(assets, periods, seed))


def annual(assets, periods=500, seed=0):
    daily = returns(assets, periods, seed)
    return Estimates(252 * daily.mean(axis=0), 252 * np.cov(daily.T), scenarios=daily)


def _slsqp(cost, bounds, budget, *more):
    rules = [{"type": "eq", "fun": lambda w: w.sum() - budget}, *more]
    start = np.mean(bounds, axis=1)
    found = minimize(cost, start, method="SLSQP", bounds=bounds, constraints=rules, tol=1e-14)
    fits = abs(found.x.sum() - budget) < 1e-8 and all(m["fun"](found.x) > -1e-9 for m in more)
    return found.fun if fits else np.inf


def least_mean_variance(estimates, held, bounds, level, budget=1):
    mean, covariance = estimates.mean[held], estimates.covariance[np.ix_(held, held)]
    return _slsqp(lambda w: level * w @ covariance @ w - (1 - level) * mean @ w, bounds, budget)


def least_at_target(estimates, held, bounds, level, budget=1):
    mean, covariance = estimates.mean[held], estimates.covariance[np.ix_(held, held)]
    cap = {"type": "ineq", "fun": lambda w: level**2 - w @ covariance @ w}
    return _slsqp(lambda w: -mean @ w, bounds, budget, cap)


def least_cvar(estimates, held, bounds, level, budget=1, confidence=0.95):
    scenarios = estimates.scenarios[:, held]
    count = len(scenarios)
    tail = np.full(count, level / (count * (1 - confidence)))
    found = linprog(
        np.concatenate([(level - 1) * estimates.mean[held], [level], tail]),
        -np.hstack([scenarios, np.ones((count, 1)), np.eye(count)]),
        np.zeros(count),
        [[1] * len(held) + [0] * (count + 1)],
        [budget],
        [*bounds, (None, None), *[(0, None)] * count],
    )
    return found.fun if found.success else np.inf


def by_enumeration(least, estimates, level, sizes, sides):
    """The best of every choice of holdings; a position lies in one of the intervals `sides`."""
    return min(
        least(estimates, list(held), list(bounds), level)
        for size in sizes
        for held in combinations(range(len(estimates.mean)), size)
        for bounds in product(sides, repeat=size)
        if sum(low for low, _ in bounds) <= 1 <= sum(high for _, high in bounds)
    )


def orlib_text(estimates):
    deviations = np.sqrt(np.diag(estimates.covariance))
    correlation = estimates.covariance / np.outer(deviations, deviations)
    lines = [f" {len(deviations)}"]
    lines += [
        f" {mean:.10f} {sd:.10f}" for mean, sd in zip(estimates.mean, deviations, strict=True)
    ]
    pairs = zip(*np.triu_indices(len(deviations)), strict=True)
    return "\n".join(lines + [f" {i + 1} {j + 1} {correlation[i, j]:.10f}" for i, j in pairs])
