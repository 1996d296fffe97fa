"""Variance-gamma (Madan, Carr and Chang, 1998): a Brownian motion on a gamma clock."""

from typing import Any

import numpy as np

from .black_scholes import DIFFUSION_BOUNDS
from .process import POSITIVE, Process


def variance_gamma(u: Any, t: Any, volatility: Any, nu: Any, drift: Any) -> Any:
    """X = drift G + σ W(G), where G has mean t and variance nu t.

    The price has a mean only if nu (drift + σ² / 2) < 1.
    """
    return -t / nu * np.log1p(u * (0.5 * nu * volatility**2 * u - 1j * nu * drift))


VARIANCE_GAMMA = Process.of(variance_gamma, "variance-gamma", DIFFUSION_BOUNDS | {"nu": POSITIVE})
