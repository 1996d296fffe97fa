"""Heston (1993): the variance is a square-root process."""

from typing import Any

import numpy as np

from .process import NOT_NEGATIVE, POSITIVE, Process

HESTON_BOUNDS = dict.fromkeys(["v0", "kappa", "theta"], NOT_NEGATIVE) | {
    "xi": POSITIVE,
    "rho": (-1.0, 1.0),
}


def heston(u: Any, t: Any, v0: Any, kappa: Any, theta: Any, xi: Any, rho: Any) -> Any:
    """dS / S = √v dW and dv = kappa (theta − v) dt + xi √v dZ, where dW dZ = rho dt."""
    a = u * (u + 1j)
    b = kappa - 1j * rho * xi * u
    d = np.sqrt(b * b + xi**2 * a)
    # This is (d − b) / xi², without the cancellation at a small xi.
    root = a / (b + d)
    # Written with exp(−d t): the exp(+d t) form crosses the log's branch cut at long maturities.
    decay = np.expm1(-t * d) / d
    z = 0.5 * xi**2 * root * decay
    level = kappa * theta * t * root + 2 * kappa * theta / xi**2 * np.log1p(z)
    return 0.5 * v0 * a * decay / (1 + z) - level


HESTON = Process.of(heston, "heston", HESTON_BOUNDS)
