"""Black and Scholes: the log price is a Brownian motion."""

from typing import Any

from .._market import MAX_VOLATILITY
from .process import Process

DIFFUSION_BOUNDS = {"volatility": (0.0, MAX_VOLATILITY)}


def diffusion(u: Any, t: Any, volatility: Any) -> Any:
    """X = σ W."""
    return -0.5 * volatility**2 * t * u**2


BLACK_SCHOLES = Process.of(diffusion, "black-scholes", DIFFUSION_BOUNDS)
