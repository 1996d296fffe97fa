"""Merton (1976): a Brownian motion with normal jumps in the log price."""

from typing import Any

import numpy as np

from .black_scholes import DIFFUSION_BOUNDS, diffusion
from .process import NOT_NEGATIVE, Process

JUMP_BOUNDS = {"jump_rate": NOT_NEGATIVE, "jump_sd": NOT_NEGATIVE}


def jumps(u: Any, t: Any, jump_rate: Any, jump_mean: Any, jump_sd: Any) -> Any:
    """`jump_rate` jumps a year, each adding N(`jump_mean`, `jump_sd`²) to the log price."""
    return jump_rate * t * np.expm1(u * (1j * jump_mean - 0.5 * jump_sd**2 * u))


def merton(u: Any, t: Any, volatility: Any, jump_rate: Any, jump_mean: Any, jump_sd: Any) -> Any:
    """X = σ W + the jumps."""
    return diffusion(u, t, volatility) + jumps(u, t, jump_rate, jump_mean, jump_sd)


MERTON = Process.of(merton, "merton", DIFFUSION_BOUNDS | JUMP_BOUNDS)
