"""How quotes scatter around a model's prices."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Literal, Self

import numpy as np

from calib.pricing import Floats
from calib.runtime import Choice, InputError, require, unknown_name

from ._prior import Parameter, Prior, data, declare

OBSERVED, QUOTE = "price", "quote"
"""The observed variable's name, and its dimension."""

type Units = Literal["price", "implied-vol", "spread"]


@dataclass(frozen=True)
class Scales:
    """What a noise model knows of each contract, quoted or not. Unknown entries are NaN.

    Attributes
    ----------
    half_spread, vega
        In units of price. The vega has a floor, so that tiny prices do not dominate.
    maturity, deviations
        Years to expiry, and ln(strike / forward) in at-the-money standard deviations.
    sign, strike, forward, discount
        Of calls (sign 1) and puts (−1).
    level
        The size of the underlying, in units of price.
    """

    half_spread: Floats
    vega: Floats
    maturity: Floats
    deviations: Floats
    sign: Floats
    strike: Floats
    forward: Floats
    discount: Floats
    level: float


@dataclass(frozen=True)
class Seen:
    """The fitted quotes, and a function that prices them under the draws at hand."""

    scales: Scales
    quoted: Floats
    prices: Callable[[], Floats]


class Noise(Choice):
    """To add a noise model, write a frozen dataclass with `observe` and `mids`.

    Attributes
    ----------
    learns
        If true, `observe` defines a pilot fit, `improved` gives the noise that is sampled with,
        and `pointwise` gives the quotes' log-likelihood and predictive draws.
    """

    learns: ClassVar[bool] = False

    def resolved(self, scales: Scales, flexible: bool) -> Self:
        """This noise, with defaults that suit the quotes and a model that is `flexible` or not."""
        return self

    def unit(self, scales: Scales) -> Floats:
        """The size of each contract's error, up to a common factor."""
        return np.ones_like(scales.maturity)

    def describe(self) -> str:
        """A sentence for the report, on what this noise's parameters mean."""
        return ""

    def observe(self, prices: Any, quoted: Floats, scales: Scales) -> None:
        """Add the observed variable to the PyMC model in context."""
        raise NotImplementedError

    def mids(
        self,
        values: Mapping[str, Floats],
        prices: Floats,
        scales: Scales,
        seen: Seen,
        rng: np.random.Generator,
    ) -> tuple[Floats, Floats]:
        """Expected mids of contracts, and a draw of them for each row of `values` and `prices`."""
        raise NotImplementedError

    def improved(self, prices: Floats, slopes: Floats, quoted: Floats, scales: Scales) -> "Noise":
        """The noise to sample with, given the pilot's prices and their slopes in each variable."""
        raise NotImplementedError

    def pointwise(
        self, values: Mapping[str, Floats], seen: Seen, rng: np.random.Generator
    ) -> tuple[Floats, Floats]:
        """Each quote's log-density given the others, and a draw from it, for each row."""
        raise NotImplementedError


@dataclass(frozen=True)
class Gaussian(Noise):
    """Independent normal errors.

    Parameters
    ----------
    sigma
        Their standard deviation: a number, or a prior. The default prior is wide.
    units
        What `sigma` is measured in: ``"price"``, ``"implied-vol"`` (a decimal, turned into price
        by each quote's vega), or ``"spread"`` (halves of each quote's bid-ask spread). A `sigma`
        that is given is in price; else the default is the last of these that the quotes have.
    floor
        Added to `sigma` in quadrature. It is 0 if `sigma` is given. Otherwise it is 0.1 vol points,
        0.05 half-spreads or 1e-5 of the spot, so that exact prices leave the posterior some width.
    """

    name = "gaussian"
    sigma: Parameter | None = None
    units: Units | None = None
    floor: float | None = None

    def __post_init__(self) -> None:
        if self.units not in (None, "price", "implied-vol", "spread"):
            raise unknown_name("Noise has no units", self.units, ["price", "implied-vol", "spread"])
        if isinstance(self.sigma, float | int):
            require(self.sigma > 0, "The noise's sigma must be positive, not {:g}.", self.sigma)

    def describe(self) -> str:
        units = {"price": "price", "implied-vol": "implied volatility", "spread": "half-spreads"}
        return f"sigma is the scale of the {self.name} noise, in {units[self.units or 'price']}."

    def unit(self, scales: Scales) -> Floats:
        """The price error that a `sigma` of 1 stands for, at each contract."""
        if self.units == "price":
            return np.ones_like(scales.maturity)
        unit = scales.half_spread if self.units == "spread" else scales.vega
        if np.isnan(unit).any():
            lacking = "bids and asks" if self.units == "spread" else "implied volatilities"
            raise InputError(f"These quotes have no {lacking}. Use noise in units of price.")
        return unit

    def resolved(self, scales: Scales, flexible: bool) -> Self:
        known = {"spread": scales.half_spread, "implied-vol": scales.vega * scales.strike}
        possible = [
            name for name, unit in known.items() if self.sigma is None and not np.isnan(unit).any()
        ]
        units: Any = self.units or next(iter(possible), "price")
        typical = {"price": 1e-3 * scales.level, "implied-vol": 0.005, "spread": 1.0}[units]
        wide = Prior("LogNormal", mu=np.log(typical), sigma=2.0)
        noise = replace(self, sigma=wide if self.sigma is None else self.sigma, units=units)
        noise.unit(scales)
        least = {"price": 1e-5 * scales.level, "implied-vol": 0.001, "spread": 0.05}
        floor = least[units] * (self.sigma is None) if self.floor is None else self.floor
        return replace(noise, floor=floor)

    def _deviation(self, scales: Scales) -> Any:
        assert self.sigma is not None
        sigma = declare("sigma", self.sigma)
        if self.floor:
            sigma = (sigma**2 + data(self.floor**2)) ** 0.5
        # One number for all quotes saves a logarithm for each of them.
        return sigma if self.units == "price" else sigma * data(self.unit(scales))

    def observe(self, prices: Any, quoted: Floats, scales: Scales) -> None:
        import pymc as pm

        pm.Normal(OBSERVED, prices, self._deviation(scales), observed=data(quoted), dims=QUOTE)

    def _standard(self, values: Mapping[str, Floats], shape: Any, rng: np.random.Generator) -> Any:
        return rng.standard_normal(shape)

    def mids(
        self,
        values: Mapping[str, Floats],
        prices: Floats,
        scales: Scales,
        seen: Seen,
        rng: np.random.Generator,
    ) -> tuple[Floats, Floats]:
        deviation = np.hypot(values["sigma"], self.floor or 0.0)[:, None] * self.unit(scales)
        return prices.mean(axis=0), prices + deviation * self._standard(values, prices.shape, rng)


@dataclass(frozen=True)
class StudentT(Gaussian):
    """Independent heavy-tailed errors, so that a few stale quotes do not pull the fit.

    `sigma` and `units` are as for `Gaussian`. `freedom` is a number or a prior.
    """

    name = "student-t"
    freedom: Parameter = 4.0

    def __post_init__(self) -> None:
        super().__post_init__()
        if isinstance(self.freedom, float | int):
            require(
                self.freedom > 0, "The noise's freedom must be positive, not {:g}.", self.freedom
            )

    def observe(self, prices: Any, quoted: Floats, scales: Scales) -> None:
        import pymc as pm

        pm.StudentT(
            OBSERVED,
            nu=declare("freedom", self.freedom),
            mu=prices,
            sigma=self._deviation(scales),
            observed=data(quoted),
            dims=QUOTE,
        )

    def _standard(self, values: Mapping[str, Floats], shape: Any, rng: np.random.Generator) -> Any:
        return rng.standard_t(values["freedom"][:, None], shape)
