"""Declared models: a volatility's form, and a prior or a value for each parameter."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np

from calib.bayes import Parameter, Prior, declare
from calib.pricing import (
    AmericanLookbackPut,
    Basis,
    BasisLike,
    Contracts,
    Dynamics,
    Flags,
    Floats,
    ListedOptions,
    LookbackContracts,
    LookbackGrid,
    Market,
    NoDynamicsError,
    Operator,
    Piecewise,
    Spline,
    Surface,
    as_basis,
    as_dynamics,
    check_volatility,
)
from calib.runtime import Choice, InputError

from ._book import Book, Data
from ._carry import Carry

type Priced = Contracts | LookbackContracts | LookbackGrid

_MAX_PIECES = 36


class Model(Choice):
    """A model's parameters take a `Prior`, to be inferred, or a number, to be fixed.

    Attributes
    ----------
    variables
        The PyMC variables that, flattened and joined, are the operator's parameters.
    flexible
        Whether the model can follow a whole smile.
    european_only
        Whether its operator leaves out early exercise, whose premium is then added apart.
    """

    variables: ClassVar[tuple[str, ...]]
    flexible: ClassVar[bool] = False
    european_only: ClassVar[bool] = False

    @property
    def dimensions(self) -> int:
        """About how many numbers are inferred."""
        return len(self.variables)

    def resolved(self, data: Data) -> Self:
        """This model, with its defaults filled in to suit the data."""
        raise NotImplementedError

    def declare(self) -> list[Any]:
        """Add the `variables` to the PyMC model in context, and return them."""
        return [declare(name, getattr(self, name)) for name in self.variables]

    def guess(self, data: Data) -> tuple[Floats, Mapping[str, Floats]]:
        """Rough parameters to size grids by, and unconstrained starts for any free variables."""
        raise NotImplementedError

    def operator(
        self, priced: Priced, market: Market, carry: Carry, around: Floats | None, resolution: float
    ) -> Operator:
        """The operator whose parameters are the model's, then the carry's."""
        raise NotImplementedError

    def dynamics(self) -> Dynamics:
        """The time step, whose parameters are the model's. Paths and Monte Carlo prices need it."""
        raise NoDynamicsError(self.name)

    def simulates_lookbacks(self, market: Market, maturity: Floats) -> Flags:
        """Whether a lookback of each `maturity` is left to Monte Carlo, for want of an operator."""
        return np.full(len(maturity), self.european_only)


class Diffusion(Model):
    """A model that the PDAS solver prices: dS/S = (r − q) dt + σ(S, t) dW."""

    @property
    def surface(self) -> Surface:
        """The form of σ."""
        raise NotImplementedError

    @property
    def dimensions(self) -> int:
        return self.surface.size

    def guess(self, data: Data) -> tuple[Floats, Mapping[str, Floats]]:
        return flat_weights(self.surface.basis, data), {}

    def operator(
        self, priced: Priced, market: Market, carry: Carry, around: Floats | None, resolution: float
    ) -> Operator:
        sizing: dict[str, Any] = {"around": around, "resolution": resolution}
        if isinstance(priced, Contracts):
            breaks = carry.borrow_breaks or ()
            return ListedOptions(
                priced, market, self, infer=carry.names, borrow_breaks=breaks, **sizing
            )
        if market.dividends.until(float(np.max(priced.maturity))):
            raise InputError("Lookback puts take a dividend yield, not cash dividends.")
        return AmericanLookbackPut(priced, self, market.rate, market.dividend_yield, **sizing)

    def dynamics(self) -> Dynamics:
        return as_dynamics(self.surface)

    def simulates_lookbacks(self, market: Market, maturity: Floats) -> Flags:
        first_dividend = min(market.dividends.times, default=np.inf)
        return (maturity >= first_dividend) | (self.surface.moneyness is not None)


def flat_weights(basis: Basis, data: Data) -> Floats:
    """The weights that come nearest to the data's typical volatility, without going negative."""
    from scipy.optimize import nnls

    design = basis(np.union1d(np.linspace(0, data.expiries[-1], 100), data.expiries))
    level = float(data.central_volatility())
    if design.min() >= 0:
        return nnls(design, np.full(len(design), level))[0]
    weights = np.linalg.lstsq(design, np.full(len(design), level), rcond=1e-6)[0]
    if (design @ weights).min() < 0:
        raise InputError("The volatility curve goes negative on this basis. Add a constant to it.")
    return weights


def expiry_pieces(data: Data) -> Piecewise:
    """One piece up to each expiry; of many expiries, or very close ones, only some."""
    expiries = data.expiries
    distinct = expiries[np.append(np.diff(expiries) > 0.5 / 365, True)]
    chosen = np.unique(np.linspace(0, len(distinct) - 1, _MAX_PIECES).round().astype(int))
    return Piecewise(distinct[chosen[:-1]].tolist())


@dataclass(frozen=True)
class BlackScholes(Diffusion):
    """A constant `volatility`."""

    name = "black-scholes"
    variables = ("volatility",)
    volatility: Parameter | None = None

    def __post_init__(self) -> None:
        if isinstance(self.volatility, float | int):
            check_volatility(self.volatility)

    @property
    def surface(self) -> Surface:
        return Surface()

    def resolved(self, data: Data) -> Self:
        wide = Prior("LogNormal", mu=np.log(data.central_volatility()), sigma=0.7)
        return replace(self, volatility=wide if self.volatility is None else self.volatility)


@dataclass(frozen=True)
class TermStructure(Diffusion):
    """σ(t) = Σ wᵢ aᵢ(t).

    Parameters
    ----------
    basis
        The aᵢ: a `Basis`, or a list of functions of time in years. The default is one constant
        piece up to each expiry.
    weights
        The default prior is wide: log-normal for pieces and splines, else normal.
    """

    name = "term-structure"
    variables = ("weights",)
    basis: BasisLike | None = None
    weights: Parameter | None = None

    def __post_init__(self) -> None:
        if self.basis is not None:
            object.__setattr__(self, "basis", as_basis(self.basis))

    @property
    def surface(self) -> Surface:
        if self.basis is None:
            raise InputError("Outside a Calibration, a TermStructure needs a basis.")
        return Surface(as_basis(self.basis))

    def resolved(self, data: Data) -> Self:
        basis = expiry_pieces(data) if self.basis is None else as_basis(self.basis)
        level, weights = float(data.central_volatility()), self.weights
        if weights is None and isinstance(basis, Piecewise | Spline):
            weights = Prior("LogNormal", mu=np.log(level), sigma=0.7)
        elif weights is None:
            sizes = np.abs(basis(np.linspace(0, data.expiries[-1], 100))).max(axis=0)
            spread = level / np.maximum(sizes, 1e-6)
            weights = Prior("Normal", mu=flat_weights(basis, data), sigma=spread)
        elif not isinstance(weights, Prior):
            values = np.broadcast_to(weights, basis.size) if np.ndim(weights) == 0 else weights
            Surface(basis).checked(values, data.expiries[-1])
        return replace(self, basis=basis, weights=weights)

    def declare(self) -> list[Any]:
        import pymc as pm

        assert self.weights is not None
        pm.modelcontext(None).add_coord("term", np.arange(self.surface.size))
        return [declare("weights", self.weights, ("term",))]


def listed_book(model: Model, data: Data) -> Book:
    """`data`, if it holds listed options only."""
    if not isinstance(data, Book) or data.lookbacks is not None:
        raise InputError(
            f"{model.name} does not price lookback puts fast enough to be fitted to them. "
            "Use term-structure."
        )
    return data
