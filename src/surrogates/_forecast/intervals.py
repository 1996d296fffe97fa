"""Conformal 90% intervals: quantiles of past errors, each divided by its likely size."""

import numpy as np
from scipy.optimize import nnls
from scipy.special import ndtri, stdtrit

from calib.pricing import Floats, Ints

from .method import State

LEVEL = 0.9
_LEAST_SIZE = 1e-6
_ROUNDS = 6
# Markets change, and the first forecasts were made from few days, so old errors count for less.
_HALF_LIFE = 40


def calibrate(errors: Floats, risks: Floats, age: Ints, horizon: int) -> State:
    """Fit |error| as a positive sum of `risks`, and rank errors by it. `age` is in days."""
    size = np.abs(errors).mean() + risks.mean(axis=1)
    for _ in range(_ROUNDS):
        loadings = nnls(risks / size[:, None], np.abs(errors) / size)[0]
        size = risks @ loadings + _LEAST_SIZE
    tail = (1 - LEVEL) / 2
    weights = 0.5 ** (age / _HALF_LIFE)
    quantiles = np.quantile(errors / size, [tail, 1 - tail], weights=weights, method="inverted_cdf")
    # Errors of one day go together, as do those of overlapping horizons. Few independent ones
    # leave the quantiles uncertain, so they widen as Student's prediction interval does.
    days = 0.5 ** (np.unique(age) / _HALF_LIFE)
    count = max(days.sum() ** 2 / (days**2).sum() / horizon, 3)
    widening = stdtrit(count, tail) / ndtri(tail) * np.sqrt(1 + 1 / count)
    return {"loadings": loadings, "quantiles": widening * quantiles}


def limits(risks: Floats, state: State) -> Floats:
    """The lowest and the highest error of each interval, of shape ``(2, cases)``."""
    return np.outer(state["quantiles"], risks @ state["loadings"] + _LEAST_SIZE)
