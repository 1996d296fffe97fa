"""One-off prices to a set accuracy: closed forms where they exist, refined grids elsewhere."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from calib.runtime import InputError

from ._constant import TOLERANCE, american_price
from ._contracts import Contracts, LookbackContracts
from ._listed.operator import ListedOptions
from ._lookback.european import european_lookback_price
from ._lookback.operator import AmericanLookbackPut
from ._market import Market, check_volatility, rate_changes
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
        lambda own, r: ListedOptions(own, market, surface, around=weights, resolution=r),
        contracts,
        weights,
        np.full(len(contracts), market.spot),
    )


def _lookback_prices(
    contracts: LookbackContracts, market: Market, surface: Surface, weights: Floats, constant: bool
) -> Floats:
    maturity, curves = contracts.maturity, (market.rate, market.dividend_yield)
    if market.dividends.until(maturity.max()):
        raise InputError("Lookback puts take a dividend yield, not cash dividends.")
    prices = np.zeros(len(contracts))
    steady = constant & (maturity <= min(rate_changes(market, maturity.max()), default=np.inf))
    if steady.any():
        rate, dividend_yield = (curve.integral(maturity) / maturity for curve in curves)
        prices = steady * european_lookback_price(
            contracts.spot, contracts.running_max, maturity, rate, dividend_yield, weights
        )
    if len(rows := np.flatnonzero(contracts.is_american | ~steady)):
        solved = _refined(
            lambda own, r: AmericanLookbackPut(own, surface, *curves, around=weights, resolution=r),
            contracts[rows],
            weights,
            contracts.spot[rows],
        )
        prices[rows] = np.maximum(prices[rows], solved)
    return prices


def _refined(
    build: Callable[[Any, float], Operator],
    contracts: Contracts | LookbackContracts,
    weights: Floats,
    spot: Floats,
) -> Floats:
    """Finer and finer grids, each for the contracts that the last two disagreed on."""
    prices, rows = build(contracts, _RESOLUTIONS[0]).values(weights), np.arange(len(contracts))
    for resolution in _RESOLUTIONS[1:]:
        finer = build(contracts[rows], resolution).values(weights)
        moved = np.abs(finer - prices[rows]) > TOLERANCE * np.maximum(spot[rows], 10 * finer)
        prices[rows] = finer
        if not len(rows := rows[moved]):
            break
    return prices
