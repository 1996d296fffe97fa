"""Declared models that are priced from a characteristic function."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np

from calib import pricing
from calib.bayes import Parameter, Prior
from calib.pricing import Contracts, Floats, Market, Operator
from calib.runtime import InputError

from ._book import Data
from ._carry import Carry
from ._models import Model, Priced, listed_book


class FourierModel(Model):
    """To add a model, write a frozen dataclass with a `name`, a `process`, and a field for each
    of that process's parameters. Give the fields priors as defaults, or write `default_priors`.

    Only European prices follow from a characteristic function. An American quote is taken as one
    plus its early-exercise premium, which the PDAS solver finds at the quote's implied volatility.

    A process of your own has no paths until the model also has a `dynamics` method.
    """

    process: ClassVar["pricing.Process"]
    european_only = True

    @property
    def variables(self) -> tuple[str, ...]:  # type: ignore[override]
        return self.process.parameters

    def default_priors(self, volatility: float) -> Mapping[str, Prior]:
        """Priors for the fields that are None, given the quotes' volatility at the money."""
        return {}

    def resolved(self, data: Data) -> Self:
        defaults = self.default_priors(float(listed_book(self, data).central_volatility()))
        chosen = {
            name: defaults.get(name) for name in self.variables if getattr(self, name) is None
        }
        for name, (low, high) in zip(self.variables, self.process.bounds, strict=True):
            value = chosen.get(name, getattr(self, name))
            if value is None:
                raise InputError(f"{self.name} needs a prior or a value for {name}.")
            if not isinstance(value, Prior) and not (np.ndim(value) == 0 and low <= value <= high):
                raise InputError(f"The parameter {name} of {self.name} cannot be {value}.")
        return replace(self, **chosen)

    def guess(self, data: Data) -> tuple[Floats, Mapping[str, Floats]]:
        # The quadrature sizes itself in every solve, so any values will do.
        return np.ones(len(self.variables)), {}

    def operator(
        self, priced: Priced, market: Market, carry: Carry, around: Floats | None, resolution: float
    ) -> Operator:
        if not isinstance(priced, Contracts):
            raise InputError(f"{self.name} does not price lookback puts. Use term-structure.")
        if carry.names:
            raise InputError(f"{self.name} takes the forwards from the quotes, so it has no carry.")
        european = Contracts(priced.is_call, priced.strike, priced.maturity, "european")
        return pricing.FourierOptions(european, market, self.process, resolution=resolution)

    def dynamics(self) -> "pricing.Dynamics":
        return pricing.as_dynamics(self.process)


def _around(median: float, factor: float) -> Prior:
    """Log-normal, with one standard deviation reaching `factor` times the median."""
    return Prior("LogNormal", mu=np.log(median), sigma=np.log(factor))


def _jump_priors() -> dict[str, Prior]:
    return {
        "jump_rate": _around(0.3, 4),
        "jump_mean": Prior("Normal", mu=-0.05, sigma=0.2),
        "jump_sd": _around(0.1, 2.5),
    }


@dataclass(frozen=True)
class Heston(FourierModel):
    """dS/S = (r − q) dt + √v dW and dv = kappa (theta − v) dt + xi √v dZ, with dW dZ = rho dt.

    `v0` is today's variance. The default priors are wide, and do not impose the Feller condition.
    """

    name = "heston"
    process = pricing.HESTON
    v0: Parameter | None = None
    kappa: Parameter | None = None
    theta: Parameter | None = None
    xi: Parameter | None = None
    rho: Parameter | None = None

    def default_priors(self, volatility: float) -> Mapping[str, Prior]:
        return {
            "v0": _around(volatility**2, 3),
            "kappa": _around(2.5, 3),
            "theta": _around(volatility**2, 3),
            "xi": _around(0.8, 2.5),
            "rho": Prior("Uniform", lower=-1, upper=1),
        }


@dataclass(frozen=True)
class Bates(Heston):
    """Heston's model with jumps: `jump_rate` a year, with normal logs (`jump_mean`, `jump_sd`)."""

    name = "bates"
    process = pricing.BATES
    jump_rate: Parameter | None = None
    jump_mean: Parameter | None = None
    jump_sd: Parameter | None = None

    def default_priors(self, volatility: float) -> Mapping[str, Prior]:
        return {**super().default_priors(volatility), **_jump_priors()}


@dataclass(frozen=True)
class Merton(FourierModel):
    """A constant `volatility`, with jumps as in `Bates`."""

    name = "merton"
    process = pricing.MERTON
    volatility: Parameter | None = None
    jump_rate: Parameter | None = None
    jump_mean: Parameter | None = None
    jump_sd: Parameter | None = None

    def default_priors(self, volatility: float) -> Mapping[str, Prior]:
        return {"volatility": _around(volatility, 2), **_jump_priors()}


@dataclass(frozen=True)
class VarianceGamma(FourierModel):
    """Brownian motion with `drift` and `volatility`, on a gamma clock with variance rate `nu`."""

    name = "variance-gamma"
    process = pricing.VARIANCE_GAMMA
    volatility: Parameter | None = None
    nu: Parameter | None = None
    drift: Parameter | None = None

    def default_priors(self, volatility: float) -> Mapping[str, Prior]:
        return {
            "volatility": _around(volatility, 2),
            "nu": _around(0.15, 4),
            "drift": Prior("Normal", mu=-0.1, sigma=2 * volatility),
        }
