"""Priors as data, which print, compare and save without PyMC."""

import inspect
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from calib.runtime import InputError, unknown_name


def plain(value: ArrayLike) -> Any:
    """A float, or nested tuples of floats."""
    array = np.asarray(value, dtype=float)
    return float(array) if array.ndim == 0 else tuple(map(plain, array))


@dataclass(frozen=True, init=False, repr=False)
class Prior:
    """A continuous PyMC distribution by name, such as ``Prior("LogNormal", mu=-1.8, sigma=0.3)``.

    For a vector, each setting is one number or one number for each entry.
    """

    distribution: str
    settings: tuple[tuple[str, Any], ...]

    def __init__(self, distribution: str, **settings: ArrayLike) -> None:
        object.__setattr__(self, "distribution", distribution)
        try:
            object.__setattr__(self, "settings", tuple((k, plain(v)) for k, v in settings.items()))
        except (TypeError, ValueError):
            raise InputError(f"A prior's settings must be numbers, not {settings}.") from None

    def __repr__(self) -> str:
        shown = (f", {name}={_brief(value)}" for name, value in self.settings)
        return f"Prior({self.distribution!r}{''.join(shown)})"

    def __str__(self) -> str:
        shown = (f"{name}={_brief(value)}" for name, value in self.settings)
        return f"{self.distribution}({', '.join(shown)})"

    def check(self, name: str, shape: tuple[int, ...]) -> Any:
        """PyMC's distribution, if this is a usable prior for a parameter of this `shape`."""
        import pymc as pm
        from pymc.distributions import continuous

        known = {key: getattr(pm, key) for key in continuous.__all__ if "Flat" not in key}
        if self.distribution not in known:
            raise unknown_name(f"The prior of {name} has no distribution", self.distribution, known)
        family = known[self.distribution]
        signature = inspect.signature(family.dist).parameters.values()
        allowed = [p.name for p in signature if p.kind is p.POSITIONAL_OR_KEYWORD]
        for key, value in self.settings:
            if key not in allowed:
                raise unknown_name(f"{self.distribution} has no setting", key, allowed)
            if np.shape(value) not in ((), shape):
                raise InputError(
                    f"{name} has {int(np.prod(shape))} entries, "
                    f"and its prior's {key} has {np.size(value)}."
                )
        return family

    def build(self, name: str, shape: tuple[int, ...], dims: tuple[str, ...]) -> Any:
        """Add the variable to the PyMC model in context."""
        family = self.check(name, shape)
        settings = {key: data(value) for key, value in self.settings}
        try:
            return family(name, **settings, dims=dims or None)
        except (TypeError, ValueError) as error:
            raise InputError(f"The prior of {name}, {self}, is not usable: {error}") from None


type Parameter = Prior | float | tuple[float, ...] | list[float]
"""A prior, to infer the parameter, or its value, to fix it."""


def data(value: ArrayLike) -> Any:
    """Numbers as a graph's input. Unlike constants, new ones need no new compilation."""
    import pytensor

    return pytensor.shared(np.array(value, dtype=float))


def declare(name: str, parameter: Parameter, dims: tuple[str, ...] = ()) -> Any:
    """A random variable for a prior, or data for a fixed value, in the PyMC model in context."""
    import pymc as pm

    shape = tuple(len(pm.modelcontext(None).coords[dim]) for dim in dims)
    if isinstance(parameter, Prior):
        return parameter.build(name, shape, dims)
    if np.shape(parameter) not in ((), shape):
        raise InputError(
            f"{name} has {int(np.prod(shape))} entries, and {np.size(parameter)} were given."
        )
    return pm.Data(name, np.broadcast_to(parameter, shape).astype(float), dims=dims or None)


def _brief(value: Any) -> str:
    if np.ndim(value) == 0:
        return f"{value:.4g}"
    if np.ptp(value) == 0:
        return _brief(np.ravel(value)[0])
    return f"[{', '.join(map(_brief, value[:4]))}{', ...' if len(value) > 4 else ''}]"
