"""Bases of functions of calendar time, for a volatility σ(t) = Σ wᵢ aᵢ(t)."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from calib.runtime import InputError, require

from ._types import Floats

_GAUSS_POINTS = 0.5 + np.array([-0.5, 0.5]) / np.sqrt(3)


class Basis(ABC):
    """Functions aᵢ(t) of time in years from valuation. Bases join with ``+``."""

    @abstractmethod
    def __call__(self, times: Floats) -> Floats:
        """The functions' values, of shape ``(len(times), size)``."""

    @property
    def size(self) -> int:
        """The number of functions."""
        return self(np.zeros(1)).shape[1]

    @property
    def jumps(self) -> Sequence[float]:
        """Times at which a function jumps. Time grids put a step there."""
        return ()

    def averages(self, edges: Floats) -> Floats:
        """The functions' means between consecutive `edges`, which may rise or fall."""
        points = edges[:-1, None] + np.diff(edges)[:, None] * _GAUSS_POINTS
        return self(points.ravel()).reshape(*points.shape, -1).mean(axis=1)

    def __add__(self, other: "Basis") -> "Joined":
        return Joined((self, other))


def _store_times(basis: Basis, name: str) -> None:
    times = np.asarray(getattr(basis, name), dtype=float).ravel()
    require(np.diff(times) > 0, f"The {name} of {type(basis).__name__} must rise.")
    object.__setattr__(basis, name, tuple(times.tolist()))


@dataclass(frozen=True)
class Polynomial(Basis):
    """1, t, ..., t^degree. Degree 0 is a constant volatility."""

    degree: int

    def __post_init__(self) -> None:
        require(self.degree >= 0, "A polynomial's degree cannot be {}.", self.degree)

    def __call__(self, times: Floats) -> Floats:
        return np.vander(times, self.degree + 1, increasing=True)


@dataclass(frozen=True)
class Exponential(Basis):
    """scale · exp(rate · t) for each of `rates`."""

    rates: Sequence[float]
    scale: float = 1.0

    def __post_init__(self) -> None:
        object.__setattr__(self, "rates", tuple(np.ravel(self.rates).astype(float).tolist()))

    def __call__(self, times: Floats) -> Floats:
        return self.scale * np.exp(np.outer(times, self.rates))


@dataclass(frozen=True)
class Sine(Basis):
    """1, sin(ωt), sin(2ωt), ..., sin(terms · ωt), with ω the `frequency`."""

    terms: int
    frequency: float = 1.0

    def __call__(self, times: Floats) -> Floats:
        waves = np.sin(np.outer(times, self.frequency * np.arange(1, self.terms + 1)))
        return np.column_stack([np.ones_like(times), waves])


@dataclass(frozen=True)
class Piecewise(Basis):
    """One constant up to the first of `breaks`, one between each two, and one after the last."""

    breaks: Sequence[float]

    def __post_init__(self) -> None:
        _store_times(self, "breaks")

    @property
    def jumps(self) -> Sequence[float]:
        return self.breaks

    def __call__(self, times: Floats) -> Floats:
        return np.eye(len(self.breaks) + 1)[np.searchsorted(self.breaks, times)]


@dataclass(frozen=True)
class Spline(Basis):
    """B-splines on `knots`, flat beyond the first and the last. Positive weights keep σ > 0."""

    knots: Sequence[float]
    degree: int = 3

    def __post_init__(self) -> None:
        _store_times(self, "knots")
        require(len(self.knots) >= 2, "A spline needs at least two knots.")
        require(self.degree >= 1, "A spline's degree is at least 1. For steps, use Piecewise.")

    def __call__(self, times: Floats) -> Floats:
        from scipy.interpolate import BSpline

        padded = np.pad(self.knots, self.degree, mode="edge")
        inside = np.clip(times, self.knots[0], self.knots[-1])
        return BSpline.design_matrix(inside, padded, self.degree).toarray()


@dataclass(frozen=True, repr=False)
class Tabulated(Basis):
    """Functions given by their `values`, one row for each of `times`, linear in between."""

    times: Sequence[float]
    values: Sequence[Sequence[float]]

    def __post_init__(self) -> None:
        _store_times(self, "times")
        rows = np.asarray(self.values, dtype=float)
        require(rows.ndim == 2 and len(rows) == len(self.times), "Give one row for each time.")
        object.__setattr__(self, "values", tuple(map(tuple, rows.tolist())))

    def __repr__(self) -> str:
        return f"Tabulated({self.size} functions at {len(self.times)} times)"

    def __call__(self, times: Floats) -> Floats:
        require(
            times <= self.times[-1] * (1 + 1e-12),
            f"The basis is tabulated up to {self.times[-1]:g} years, and is needed at {{:g}}.",
            times,
        )
        columns = np.array(self.values).T
        return np.column_stack([np.interp(times, self.times, column) for column in columns])


@dataclass(frozen=True)
class Functions(Basis):
    """Your own functions, each taking one time and returning one number."""

    functions: Sequence[Callable[[float], ArrayLike]]

    def __repr__(self) -> str:
        return f"[{', '.join(getattr(each, '__name__', repr(each)) for each in self.functions)}]"

    def __call__(self, times: Floats) -> Floats:
        values = np.array([[a(t) for a in self.functions] for t in times.tolist()], dtype=float)
        finite = np.isfinite(values).all(axis=1)
        require(finite, "A basis function is not finite at t = {:g}.", times)
        return values


@dataclass(frozen=True)
class Joined(Basis):
    """The functions of several bases, in order."""

    parts: Sequence[Basis]

    def __post_init__(self) -> None:
        object.__setattr__(self, "parts", tuple(self.parts))

    @property
    def jumps(self) -> Sequence[float]:
        return sorted({time for part in self.parts for time in part.jumps})

    def __call__(self, times: Floats) -> Floats:
        return np.hstack([part(times) for part in self.parts])


type BasisLike = Basis | Sequence[Callable[[float], ArrayLike]]


def as_basis(basis: BasisLike) -> Basis:
    """`basis` itself, or a list of callables wrapped as one."""
    if isinstance(basis, Basis):
        return basis
    if not isinstance(basis, list | tuple) or not basis or not all(map(callable, basis)):
        raise InputError(f"A basis is a Basis or a list of functions of time, not {basis!r}.")
    return Functions(tuple(basis))
