"""Volatility as a linear function of weights: a basis in time, times a spline in moneyness."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.typing import ArrayLike

from calib.runtime import InputError, require

from ._basis import Basis, Polynomial, Spline
from ._market import check_volatility
from ._types import Floats

CONSTANT = Polynomial(0)


@dataclass(frozen=True)
class Moneyness:
    """Cubic B-splines in standardised moneyness z = ln(S/F) / (volatility · √max(t, shortest)).

    F is the forward to t. With cash dividends, S and F both have those paid so far added back.
    The `size` splines are evenly spaced in asinh(z) from z = `low` to `high`, so they are dense
    near the money. The volatility is flat beyond both ends.
    """

    volatility: float
    shortest: float
    low: float = -6.0
    high: float = 4.0
    size: int = 9

    def __post_init__(self) -> None:
        require(self.size >= 4, "A moneyness spline needs at least 4 weights, not {}.", self.size)
        require(self.low < self.high, "The moneyness range must rise from low to high.")
        require(min(self.volatility, self.shortest) > 0, "The moneyness scale must be positive.")

    def deviation(self, time: ArrayLike) -> Floats:
        """The log-moneyness at which z = 1."""
        return self.volatility * np.sqrt(np.maximum(time, self.shortest))

    def position(self, log_moneyness: ArrayLike, time: ArrayLike) -> Floats:
        """The place among the knots, from 0 up to but not including ``size - 3``."""
        low, high = np.arcsinh([self.low, self.high])
        along = (np.arcsinh(np.divide(log_moneyness, self.deviation(time))) - low) / (high - low)
        return np.clip(along, 0.0, 1.0 - 1e-12) * (self.size - 3)

    def centres(self) -> Floats:
        """The z around which each weight acts."""
        low, high = np.arcsinh([self.low, self.high])
        return np.sinh(low + (high - low) * (np.arange(self.size) - 1) / (self.size - 3))

    def splines(self, log_moneyness: Floats, time: Floats) -> Floats:
        """The splines' values, of shape ``(len(time), size)``."""
        # Evenly spaced B-splines are those of a longer spline, away from its ends.
        longer = Spline(range(-3, self.size + 1))
        return longer(self.position(log_moneyness, time))[:, 3:-3]


@dataclass(frozen=True)
class Surface:
    """σ(S, t) = Σ w[k, j] · basis_k(t) · spline_j(z), or Σ w[k] · basis_k(t) with no `moneyness`.

    Operators take the weights flattened, time first.
    """

    basis: Basis = CONSTANT
    moneyness: Moneyness | None = None

    @property
    def surface(self) -> "Surface":
        """Itself, so that it serves wherever a declared model does."""
        return self

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of weights in time and in moneyness."""
        return self.basis.size, self.moneyness.size if self.moneyness else 1

    @property
    def size(self) -> int:
        """The number of weights."""
        return self.shape[0] * self.shape[1]

    def design(self, time: ArrayLike, log_moneyness: ArrayLike = 0.0) -> Floats:
        """The matrix that turns weights into volatilities at these points, one row a point."""
        times, places = (
            np.ravel(a).astype(float) for a in np.broadcast_arrays(time, log_moneyness)
        )
        in_time = self.basis(times)
        if self.moneyness is None:
            return in_time
        across = self.moneyness.splines(places, times)
        return (in_time[:, :, None] * across[:, None, :]).reshape(len(times), -1)

    def samples(self, horizon: float) -> Floats:
        """Values of every basis function up to `horizon`, by which to tell two surfaces apart."""
        return self.design(horizon * (np.arange(64) + 0.4) / 64, np.sin(np.arange(64)) / 4).round(6)

    def checked(self, weights: ArrayLike, horizon: float) -> Floats:
        """`weights` as a flat array, refused if the volatility goes negative by `horizon`."""
        flat = np.ravel(weights).astype(float)
        if len(flat) != self.size:
            raise InputError(f"The volatility has {self.size} weights, and {len(flat)} were given.")
        times = np.linspace(0.0, horizon, 257)
        curves = self.basis(times) @ flat.reshape(self.shape)
        lowest = curves.min(axis=1)
        if not lowest.min() >= -1e-12:
            where = int(np.argmin(lowest))
            raise InputError(
                f"The volatility curve goes negative: it is {lowest[where]:.4g} "
                f"at t = {times[where]:.4g}."
            )
        check_volatility(np.abs(curves).mean())
        return flat


class HasSurface(Protocol):
    """A `Surface`, or a declared model that has one."""

    @property
    def surface(self) -> Surface: ...
