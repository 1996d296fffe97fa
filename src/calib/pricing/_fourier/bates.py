"""Bates (1996): Heston's variance with Merton's jumps."""

from typing import Any

from .heston import HESTON_BOUNDS, heston
from .merton import JUMP_BOUNDS, jumps
from .process import Process


def bates(
    u: Any,
    t: Any,
    v0: Any,
    kappa: Any,
    theta: Any,
    xi: Any,
    rho: Any,
    jump_rate: Any,
    jump_mean: Any,
    jump_sd: Any,
) -> Any:
    """The jumps are independent of the diffusion."""
    return heston(u, t, v0, kappa, theta, xi, rho) + jumps(u, t, jump_rate, jump_mean, jump_sd)


BATES = Process.of(bates, "bates", HESTON_BOUNDS | JUMP_BOUNDS)
