"""Pareto smoothing of importance weights, by ArviZ, with a verdict for the cases that it lacks."""

import numpy as np
from scipy.special import softmax

from calib.pricing import Floats

_LEAST_DRAWS = 25


def smoothed(log_weights: Floats) -> tuple[Floats, float]:
    """Normalised weights with their tail smoothed, and the tail's Pareto k.

    k is ∞ if too few draws carry weight to tell, and −∞ if the heaviest weights are all equal.
    """
    from arviz_stats.base import array_stats

    weights, positive = np.zeros(len(log_weights)), np.isfinite(log_weights)
    kept = log_weights[positive]
    if count := len(kept):
        weights[positive] = softmax(kept)
    if count < _LEAST_DRAWS:
        return weights, np.inf
    if np.count_nonzero(kept > kept.max() - 1e-6) >= int(min(3 * np.sqrt(count), count / 5)):
        return weights, -np.inf
    with np.errstate(all="ignore"):
        # ArviZ takes the negative of the log weights, and cannot fit a tail with many ties.
        logs, pareto_k = array_stats.psislw(np.linspace(0, 1e-9, count) - kept)
    if not (np.isfinite(pareto_k) and np.isfinite(logs).all()):
        return weights, np.inf
    weights[positive] = np.exp(logs)
    return weights, float(pareto_k)
