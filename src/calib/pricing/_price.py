"""One-off prices to a set accuracy: closed forms where they exist, refined grids elsewhere."""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from calib.runtime import InputError

from ._constant import TOLERANCE, american_price
from ._contracts import Contracts, LookbackContracts
from ._listed.operator import ListedOptions
from ._lookback.european import european_lookback_price
from ._lookback.operator import AmericanLookbackPut
from ._market import Market, check_volatility
from ._operator import Operator
from ._surface import HasSurface, Surface
from ._types import Floats

_RESOLUTIONS = (0.6, 1.0, 1.7, 3.0, 5.0, 9.0)


def price(
    contracts: Contracts | LookbackContracts,
    market: Market,
    weights: ArrayLike,
    volatility: HasSurface | None = None,
) -> Floats:
    """Price contracts to about 1e-5 of the spot, or 1e-4 of the price if that is more.

    Parameters
    ----------
    contracts
        Lookback contracts carry their own spots, and take only the rates from `market`.
    market
        The underlying.
    weights
        The weights of `volatility`; with none, one constant volatility.
    volatility
        A `Surface`, or a declared model that has one.
    """
    surface = volatility.surface if volatility else Surface()
    constant = surface == Surface()
    if constant:
        check_volatility(weights)
    weights = surface.checked(weights, contracts.maturity.max())
    if isinstance(contracts, LookbackContracts):
        return _lookback_prices(contracts, market, surface, weights, constant)
    if constant:
        return american_price(contracts, market, weights)
    return _refined(
        lambda r: ListedOptions(contracts, market, surface, around=weights, resolution=r),
        weights,
        market.spot,
    )


def _lookback_prices(
    contracts: LookbackContracts, market: Market, surface: Surface, weights: Floats, constant: bool
) -> Floats:
    maturity, curves = contracts.maturity, (market.rate, market.dividend_yield)
    if market.dividends.until(maturity.max()):
        raise InputError("Lookback puts take a dividend yield, not cash dividends.")
    prices = np.zeros(len(contracts))
    if constant:
        rate, dividend_yield = (curve.integral(maturity) / maturity for curve in curves)
        prices = european_lookback_price(
            contracts.spot, contracts.running_max, maturity, rate, dividend_yield, weights
        )
    rows = np.flatnonzero(contracts.is_american | (not constant))
    if len(rows):
        chosen = contracts[rows]
        solved = _refined(
            lambda r: AmericanLookbackPut(chosen, surface, *curves, around=weights, resolution=r),
            weights,
            chosen.spot,
        )
        prices[rows] = np.maximum(prices[rows], solved)
    return prices


def _refined(build: Callable[[float], Operator], weights: Floats, spot: Floats | float) -> Floats:
    prices = build(_RESOLUTIONS[0]).values(weights)
    for resolution in _RESOLUTIONS[1:]:
        coarser, prices = prices, build(resolution).values(weights)
        if np.all(np.abs(prices - coarser) <= TOLERANCE * np.maximum(spot, 10 * prices)):
            break
    return prices
