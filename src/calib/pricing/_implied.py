"""Implied volatility for both exercise styles."""

import numpy as np
from numpy.typing import ArrayLike

from ._black import black_implied_vol, black_vega
from ._constant import american_price
from ._contracts import Contracts, as_column
from ._market import MAX_VOLATILITY, Market
from ._types import Floats

_ROUNDS = 40
_GRID_TOLERANCE = 2e-5
_VOLATILITY_TOLERANCE = 2e-5
# A price this close to its zero-volatility value, as a share of the spot, fits many volatilities.
_NO_INFORMATION = 1e-9


def implied_volatility(prices: ArrayLike, contracts: Contracts, market: Market) -> Floats:
    """The constant volatility at which each contract has its price.

    NaN where the price is outside its bounds or says nothing about the volatility. European
    contracts get Black's volatility on the forward, as markets quote it. American ones are
    inverted through the same solvers as `price` uses, where the spot drops by each cash dividend.
    """
    prices = as_column(contracts, "prices", prices)
    forward, discount = market.forward(contracts.maturity), market.discount(contracts.maturity)
    black = black_implied_vol(
        prices, contracts.is_call, forward, contracts.strike, contracts.maturity, discount
    )
    rows = np.flatnonzero(contracts.is_american & np.isfinite(prices))
    implied = np.where(contracts.is_american, np.nan, black)
    if len(rows):
        guess = np.nan_to_num(black[rows], nan=0.5).clip(1e-3, 0.5 * MAX_VOLATILITY)
        implied[rows] = _invert(prices[rows], contracts[rows], market, guess)
    return implied


def _invert(prices: Floats, contracts: Contracts, market: Market, guess: Floats) -> Floats:
    """Secant steps inside a bracket, starting with Black's vega as the slope."""
    maturity = contracts.maturity
    least = american_price(contracts, market, 0.0, tolerance=np.inf)
    most = np.where(contracts.is_call, market.spot, contracts.strike)
    most = most * np.maximum(1, np.maximum(market.growth(maturity), 1) * market.discount(maturity))
    margin = np.where(least > 0, _NO_INFORMATION * market.spot, 0.0)
    rows = np.flatnonzero((prices > least + margin) & (prices < most))

    implied = np.full(len(prices), np.nan)
    slope = black_vega(
        market.forward(maturity), contracts.strike, maturity, guess, market.discount(maturity)
    )[rows]
    low, high = np.zeros(len(rows)), np.full(len(rows), MAX_VOLATILITY)
    sigma = guess[rows]
    last_sigma = last_error = np.full(len(rows), np.nan)
    for _ in range(_ROUNDS):
        if not len(rows):
            break
        error = american_price(contracts[rows], market, sigma, _GRID_TOLERANCE) - prices[rows]
        low, high = np.where(error < 0, sigma, low), np.where(error < 0, high, sigma)
        with np.errstate(divide="ignore", invalid="ignore"):
            secant = (error - last_error) / (sigma - last_sigma)
            slope = np.where(np.isfinite(secant), secant, slope)
            proposed = sigma - error / slope
        halved = np.minimum(0.5 * (low + high), 2 * sigma)
        inside = (proposed >= low) & (proposed <= np.minimum(high, 2 * sigma))
        proposed = np.where(inside, proposed, halved)
        done = np.abs(proposed - sigma) < _VOLATILITY_TOLERANCE
        found = done & (proposed < MAX_VOLATILITY - 1e-3)
        implied[rows[found]] = proposed[found]
        rows, low, high, slope = rows[~done], low[~done], high[~done], slope[~done]
        last_sigma, last_error, sigma = sigma[~done], error[~done], proposed[~done]
    return implied
