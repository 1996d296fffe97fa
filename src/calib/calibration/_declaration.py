"""Declarations as plain data: what a study file holds, and what a saved fit holds."""

from collections.abc import Mapping, Sequence
from dataclasses import MISSING, fields, is_dataclass
from typing import Any, TypeAliasType, get_args

import numpy as np
from pydantic import ConfigDict, TypeAdapter, ValidationError

from calib.bayes import Discrepancy, Gaussian, Noise, Prior, StudentT
from calib.pricing import (
    Basis,
    Exponential,
    Functions,
    Joined,
    Moneyness,
    Piecewise,
    Polynomial,
    Sine,
    Spline,
    Tabulated,
)
from calib.runtime import Choice, InputError, choose, unknown_name

from ._fourier_models import Bates, Heston, Merton, VarianceGamma
from ._local_vol import LocalVol
from ._models import BlackScholes, Model, TermStructure

MODELS: tuple[type[Model], ...] = (
    BlackScholes,
    TermStructure,
    LocalVol,
    Heston,
    Bates,
    Merton,
    VarianceGamma,
)
NOISES: tuple[type[Noise], ...] = (Discrepancy, Gaussian, StudentT)
_BASES = (Polynomial, Exponential, Sine, Piecewise, Spline, Tabulated)
_TABULATED_POINTS = 2049


def to_data(value: Any, horizon: float) -> Any:
    """`value` as JSON data. A user's functions become a table that reaches to `horizon` years."""
    match value:
        case None | bool() | int() | float() | str():
            return value
        case np.ndarray() | np.generic():
            return value.tolist()
        case list() | tuple():
            return [to_data(part, horizon) for part in value]
        case Prior():
            return {"distribution": value.distribution, **dict(value.settings)}
        case Joined():
            return to_data(value.parts, horizon)
        case Basis() if isinstance(value, Functions) or type(value) not in _BASES:
            jumps = [t + side for t in value.jumps if 0 < t < horizon for side in (0.0, 1e-9)]
            times = np.union1d(np.linspace(0, horizon, _TABULATED_POINTS), jumps)
            return to_data(Tabulated(times.tolist(), value(times).tolist()), horizon)
        case _ if is_dataclass(value):
            settings = {f.name: to_data(getattr(value, f.name), horizon) for f in fields(value)}
            if isinstance(value, Choice | Basis):
                return {"name": getattr(value, "name", type(value).__name__.lower()), **settings}
            return settings
    raise InputError(f"{value!r} cannot be saved.")


def named[T](kind: str, value: Any, choices: Sequence[type[T]]) -> T:
    """One of `choices`, from its name or from a table of its name and settings."""
    settings = dict(value) if isinstance(value, Mapping) else {"name": value}
    if "name" not in settings:
        raise InputError(f"The {kind} needs a name.")
    return from_settings(choose(kind, settings.pop("name"), choices), settings)


def from_settings[T](cls: type[T], settings: Any) -> T:
    """A dataclass from a table of its settings, each checked against the field's type."""
    if not isinstance(settings, Mapping):
        raise InputError(f"{cls.__name__} takes a table of settings, not {settings!r}.")
    known = {field.name: field for field in fields(cls)}  # type: ignore[arg-type]
    values: dict[str, Any] = {}
    faults = []
    for name, value in settings.items():
        if name not in known:
            faults.append(str(unknown_name(f"{cls.__name__} has no parameter", name, known)))
        elif name == "basis" and value is not None:
            values[name] = _basis(value)
        elif name == "moneyness" and value is not None:
            values[name] = from_settings(Moneyness, value)
        elif isinstance(value, Mapping) and _takes_prior(known[name].type):
            values[name] = _prior(name, dict(value))
        else:
            try:
                values[name] = _validated(known[name].type, value)
            except ValidationError:
                faults.append(f"The {name} of {cls.__name__} cannot be {value!r}.")
    needed = [
        n
        for n, field in known.items()
        if field.default is field.default_factory is MISSING and n not in settings
    ]
    faults += [f"{cls.__name__} needs its {name}." for name in needed]
    if faults:
        raise InputError(" ".join(faults))
    return cls(**values)


def _validated(kind: Any, value: Any) -> Any:
    # In a list, because pydantic takes no configuration for a bare dataclass.
    listed: Any = list[kind]
    config = ConfigDict(arbitrary_types_allowed=True)
    return TypeAdapter(listed, config=config).validate_python([value])[0]


def _takes_prior(kind: Any) -> bool:
    kind = kind.__value__ if isinstance(kind, TypeAliasType) else kind
    return kind is Prior or any(map(_takes_prior, get_args(kind)))


def _prior(name: str, settings: dict[str, Any]) -> Prior:
    if "distribution" not in settings:
        raise InputError(f'The prior of {name} needs a distribution, such as "LogNormal".')
    return Prior(str(settings.pop("distribution")), **settings)


def _basis(value: Any) -> Basis:
    if isinstance(value, list) and value:
        return Joined([_basis(part) for part in value])
    return named("basis", value, _BASES)
