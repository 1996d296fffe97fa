"""Pareto smoothing of importance weights (Vehtari, Simpson, Gelman, Yao and Gabry, 2024).

ArviZ gives the same figures, but takes longer to import than a default fit takes to run.
"""

import numpy as np
from scipy.special import exprel, softmax

from calib.pricing import Floats

_LEAST_DRAWS = 25


def smoothed(log_weights: Floats) -> tuple[Floats, float]:
    """Normalised weights with their tail smoothed, and the tail's Pareto k.

    k is ∞ if too few draws carry weight to tell, and −∞ if the heaviest weights are all equal.
    """
    count = np.count_nonzero(np.isfinite(log_weights))
    if not count:
        return np.zeros(len(log_weights)), np.inf
    weights = np.exp(log_weights - log_weights.max())
    if count < _LEAST_DRAWS:
        return weights / weights.sum(), np.inf
    size = int(min(3 * np.sqrt(count), count / 5))
    order = np.argsort(weights)
    tail, cutoff = order[-size:], weights[order[-size - 1]]
    if cutoff > 1 - 1e-6:
        return weights / weights.sum(), -np.inf
    pareto_k, scale = _fitted_tail(weights[tail] - cutoff)
    if np.isfinite(pareto_k):
        logs = -np.log1p(-np.arange(0.5, size) / size)
        weights[tail] = np.minimum(cutoff + scale * logs * exprel(pareto_k * logs), 1.0)
    return weights / weights.sum(), pareto_k


def _fitted_tail(excesses: Floats) -> tuple[float, float]:
    """A generalised Pareto's shape and scale for rising `excesses` (Zhang and Stephens, 2009)."""
    # A repeated draw can tie with the cutoff, and then says nothing of the tail's shape.
    excesses = excesses[excesses > 1e-200]
    size = len(excesses)
    if size < 5:
        return np.inf, np.nan
    points, quartile = 30 + int(np.sqrt(size)), excesses[int(size / 4 - 0.5)]
    rates = 1 / excesses[-1] + (1 - np.sqrt(points / np.arange(0.5, points))) / (3 * quartile)
    shapes = np.log1p(-rates[:, None] * excesses).mean(axis=1)
    rate = rates @ softmax(size * (np.log(-rates / shapes) - shapes - 1))
    shape = np.log1p(-rate * excesses).mean()
    # The shape's prior is worth 10 draws at 0.5.
    return float((size * shape + 5) / (size + 10)), float(-shape / rate)
