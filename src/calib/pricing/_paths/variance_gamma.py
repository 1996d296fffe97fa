"""Variance-gamma's step: a Brownian motion on a gamma clock, which is exact."""

from dataclasses import dataclass

import numpy as np

from .._fourier.variance_gamma import VARIANCE_GAMMA
from .._types import Floats
from .dynamics import Dynamics, Step, Walk

_STICKS = 9


@dataclass(frozen=True)
class VarianceGammaDynamics(Dynamics):
    """The parameters are those of `VARIANCE_GAMMA`.

    There is no Brownian bridge between jumps. Instead the step is broken into sticks, each a
    uniform share of what is left. For any Lévy process, the sums of the sticks' moves and of their
    positive parts have the joint law of the move and its peak, as the sticks grow many.
    """

    def checked(self, values: Floats, horizon: float) -> None:
        VARIANCE_GAMMA.check(values)

    def step(self, walk: Walk, drift: Floats) -> Step:
        volatility, nu, skew = walk.parameters
        shares = np.ones((_STICKS if walk.peaks else 1, walk.size))
        shares[1:] = np.cumprod(1 - walk.rng.random(shares[1:].shape), axis=0)
        shares[:-1] -= shares[1:].copy()
        clock = nu * _gamma(np.maximum(shares * walk.length / nu, 1e-100), walk.rng)
        trend = drift + walk.length / nu * np.log1p(-nu * (skew + 0.5 * volatility**2))
        noise = volatility * np.sqrt(clock) * [walk.normals() for _ in shares]
        moves = shares * trend + skew * clock + noise
        return moves.sum(axis=0), np.maximum(moves, 0.0).sum(axis=0) if walk.peaks else None

    def variance(self, walk: Walk) -> Floats:
        volatility, nu, skew = walk.parameters
        return volatility**2 + nu * skew**2


def _gamma(shape: Floats, rng: np.random.Generator) -> Floats:
    """Gamma draws that change little with `shape`, from G(a) = U^(1/a) (E + G(a)).

    Only the last term, which is mostly near 0, needs rejection. It has a stream of its own.
    """
    exponent = rng.standard_exponential(shape.shape) / shape
    draws, felt = rng.standard_exponential(shape.shape), exponent < 30
    values = np.zeros(shape.shape)
    rest = rng.spawn(1)[0].standard_gamma(shape[felt])
    values[felt] = np.exp(-exponent[felt]) * (draws[felt] + rest)
    return values
