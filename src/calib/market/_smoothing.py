"""Curves through noisy estimates at each maturity, as Gaussian-process posteriors."""

import numpy as np

from calib.pricing import Floats

from ._parity import Estimates

# Zero rates: an unknown level, and a shape that moves about a point over two years.
_RATE_LEVEL, _RATE_SHAPE, _RATE_YEARS = 0.1, 0.01, 2.0
# Carry: an unknown steady yield, and dividends in lumps, as a random walk (per √year).
_STEADY_YIELD, _LUMPS = 0.05, 0.005


def smooth_rates(found: Estimates, at: Floats) -> Estimates:
    """Zero rates at the maturities `at`. Estimates that their neighbours contradict lose weight."""

    def covariance(a: Floats, b: Floats) -> Floats:
        distance = np.sqrt(3) * np.abs(a[:, None] - b) / _RATE_YEARS
        return _RATE_LEVEL**2 + _RATE_SHAPE**2 * (1 + distance) * np.exp(-distance)

    prior = covariance(found.maturity, found.maturity)
    error = np.maximum(found.error, 1e-7)
    for _ in range(3):
        precision = np.linalg.inv(prior + np.diag(error**2))
        weights = precision @ found.value
        surprise = np.abs(weights) / np.sqrt(np.abs(np.diag(precision)))
        error = error * np.clip(surprise / 2, 1, 10)
    # Beyond the estimates the curve stays flat, and does not drift back to its mean.
    cross = covariance(np.clip(at, found.maturity[0], found.maturity[-1]), found.maturity)
    solved = np.linalg.solve(prior + np.diag(error**2), cross.T).T
    variance = _RATE_LEVEL**2 + _RATE_SHAPE**2 - (solved * cross).sum(axis=1)
    return Estimates(at, solved @ found.value, np.sqrt(np.abs(variance)))


def _carry_covariance(found: Estimates) -> Floats:
    steady = _STEADY_YIELD**2 * np.outer(found.maturity, found.maturity)
    lumps = _LUMPS**2 * np.minimum.outer(found.maturity, found.maturity)
    return steady + lumps + np.diag(found.error**2)


def log_spot(found: Estimates) -> tuple[float, float]:
    """Where log forwards, net of known carry, start at maturity zero; and how surely."""
    weights = np.linalg.solve(_carry_covariance(found), np.ones(len(found)))
    return float(weights @ found.value / weights.sum()), float(weights.sum() ** -0.5)


def smooth_carry(found: Estimates, start: float) -> Floats:
    """The log forwards less `start`, the log spot, with their noise filtered out."""
    carry = found.value - start
    return carry - found.error**2 * np.linalg.solve(_carry_covariance(found), carry)
