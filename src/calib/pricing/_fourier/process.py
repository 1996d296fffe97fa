"""A model of the log return, given by its characteristic function."""

import cmath
import inspect
import math
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from types import CellType, FunctionType, SimpleNamespace
from typing import Any

import numpy as np
from numba.extending import is_jitted
from numpy.typing import ArrayLike
from scipy.special import gamma

from calib.runtime import InputError, require, unknown_name

from .formula import FUNCTIONS, Formula, trace

type Bounds = tuple[float, float]

ANY: Bounds = (-sys.float_info.max, sys.float_info.max)
POSITIVE: Bounds = (sys.float_info.min, math.inf)
NOT_NEGATIVE: Bounds = (0.0, math.inf)

# log E[(S/F)^p] is real and convex in p and 0 at both ends, or φ describes no price with a mean.
POWERS = np.linspace(0.0, 1.0, 18)
CONVEXITY_SLACK = 1e-9

_UFUNCS = {name: getattr(np, name, gamma) for name in FUNCTIONS} | {"pow": np.power}
_STAND_INS: dict[int, Any] = {
    id(module): SimpleNamespace(**vars(module) | _UFUNCS) for module in (math, cmath)
} | {
    id(getattr(module, name)): ufunc
    for module in (math, cmath)
    for name, ufunc in _UFUNCS.items()
    if hasattr(module, name)
}


class _Globals(dict[str, Any]):
    """A module's names, each passed through `_with_ufuncs` when it is looked up."""

    def __init__(self, names: dict[str, Any]) -> None:
        self.names = names

    def __missing__(self, name: str) -> Any:
        return _with_ufuncs(self.names[name])


def _with_ufuncs(value: Any, callers: tuple[Any, ...] = ()) -> Any:
    """A function's copy that finds NumPy's functions, which take symbols, in `math` and `cmath`."""
    value = value.py_func if is_jitted(value) else value
    if not isinstance(value, FunctionType) or value in callers:
        return _STAND_INS.get(id(value), value)
    callers, scope = (*callers, value), _Globals(value.__globals__)
    cells = [CellType(_with_ufuncs(c.cell_contents, callers)) for c in value.__closure__ or ()]
    copy = FunctionType(value.__code__, scope, None, value.__defaults__, tuple(cells))
    copy.__kwdefaults__ = value.__kwdefaults__
    return copy


def _in_words(low: float, high: float) -> str:
    if high < ANY[1]:
        return f"from {low:g} to {high:g}" if low > ANY[0] else f"at most {high:g}"
    return {ANY[0]: "a finite number", POSITIVE[0]: "positive"}.get(low, f"at least {low:g}")


@dataclass(frozen=True)
class Process:
    """A model for European options. Make one with `Process.of`.

    Attributes
    ----------
    name, parameters
        What it is called, and its parameters' names in order.
    bounds
        Each parameter's least and greatest value.
    formula
        Its characteristic function and the derivatives, as data.
    """

    name: str
    parameters: tuple[str, ...]
    bounds: tuple[Bounds, ...] = field(repr=False)
    formula: Formula = field(repr=False)

    @classmethod
    def of(
        cls,
        function: Callable[..., Any],
        name: str | None = None,
        bounds: Mapping[str, Bounds] | None = None,
    ) -> "Process":
        """The process with this characteristic function.

        Parameters
        ----------
        function
            ``function(u, t, <parameters>)`` gives log E[exp(i u X)] at complex `u`, where X is the
            log return over `t` years. Any drift will do: it is replaced by the martingale's.
            It is one formula, of arithmetic and the elementary functions of NumPy or `cmath`.
        name
            By default the function's.
        bounds
            The least and greatest value, both allowed, of any parameters that have them.
        """
        names = tuple(inspect.signature(function).parameters)[2:]
        require(len(names) > 0, "A characteristic function takes u, t and then its parameters.")
        name, bounds = name or getattr(function, "__name__", "process"), bounds or {}
        for unknown in set(bounds) - set(names):
            raise unknown_name(f"The {name} model has no parameter", unknown, names)
        limits = np.clip([bounds.get(parameter, ANY) for parameter in names], *ANY)
        formula = trace(_with_ufuncs(function), names)
        return cls(str(name), names, tuple(map(tuple, limits.tolist())), formula)

    def log_characteristic(self, u: ArrayLike, t: ArrayLike, values: ArrayLike) -> Any:
        """log E[exp(i u ln(S / F))] after `t` years. Parameters run along the last axis."""
        with np.errstate(all="ignore"):
            return self.formula.evaluate(u, t, list(np.moveaxis(np.asarray(values), -1, 0)))

    def check(self, values: ArrayLike, maturity: ArrayLike = 1.0) -> None:
        """Refuse a parameter vector outside the domain, or the first such row of a table."""
        values = np.asarray(values, dtype=float)
        if values.ndim not in (1, 2) or values.shape[-1] != len(self.parameters):
            raise InputError(
                f"The {self.name} model takes {', '.join(self.parameters)}, "
                f"not shape {values.shape}."
            )
        for name, (low, high), column in zip(self.parameters, self.bounds, values.T, strict=True):
            message = f"The parameter {name} must be {_in_words(low, high)}, not {{:g}}."
            require((column >= low) & (column <= high), message, column)
        years = np.asarray(maturity)[..., None]
        inner = self.log_characteristic(-1j * POWERS[1:-1], years, values[..., None, :])
        bends = np.diff(inner.real, 2, prepend=0.0, append=0.0)
        require(
            (np.abs(inner.imag) - np.minimum(bends, 0) <= CONVEXITY_SLACK).all(axis=-1),
            f"At {', '.join(f'{name} {{:g}}' for name in self.parameters)}, the model gives the "
            "underlying no finite mean, or is not the log of a characteristic function.",
            *values.T,
        )
