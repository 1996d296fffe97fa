"""Simulated series whose statistics are known."""

import numpy as np
from scipy.signal import lfilter


def normal(paths, days, seed=0):
    return 0.01 * np.random.default_rng(seed).standard_normal((paths, days))


def autoregression(phi, paths, days, seed=0):
    return lfilter([1], [1, -phi], normal(paths, days + 200, seed))[:, 200:]


def market(days, seed=0):
    """Stochastic volatility with leverage: clustered and fat-tailed, and not a GARCH."""
    shocks, others = np.random.default_rng(seed).standard_normal((2, days))
    level = lfilter([0, 0.1], [1, -0.97], -0.6 * shocks + 0.8 * others)
    return 0.0003 + 0.01 * np.exp(level) * shocks
