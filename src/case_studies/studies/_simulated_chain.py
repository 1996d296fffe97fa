"""A simulated index chain: a model's smile, plus a smooth error that no model describes."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

import calib
from calib.pricing import HESTON, Floats, Process, black_implied_vol

DATE = pd.Timestamp("2025-01-02")
MARKET = calib.Market(5000.0, 0.04, 0.015)
DAYS = (15, 43, 78, 169, 260, 351, 715)


def _matern(points: Floats, length: float, smooth: bool) -> Floats:
    r = np.sqrt(5 if smooth else 3) * np.abs(points[:, None] - points) / length
    return (1 + r + smooth * r**2 / 3) * np.exp(-r)


def simulated_chain(
    parameters: ArrayLike,
    rng: np.random.Generator,
    process: Process = HESTON,
    discrepancy: float = 0.003,
    strikes: int = 25,
    days: Sequence[int] = DAYS,
) -> pd.DataFrame:
    """European quotes out of the money, from 3 deviations below the forward to 2 above.

    The error in implied volatility has the standard deviation `discrepancy`. It is Matérn 5/2 over
    1.5 deviations, times Matérn 3/2 over 1.5 in ln T. Mids also scatter within their spreads.
    """
    years, deviations = np.array(days) / 365, np.linspace(-3, 2, strikes)
    forward, discount = (f(years)[:, None] for f in (MARKET.forward, MARKET.discount))

    def volatilities(strike: Floats) -> Floats:
        terms = np.broadcast_arrays(strike >= forward, strike, years[:, None])
        is_call, strikes, maturity = (term.ravel() for term in terms)
        contracts = calib.Contracts(is_call, strikes, maturity, "european")
        prices = calib.fourier_price(contracts, MARKET, process, parameters).reshape(strike.shape)
        return black_implied_vol(prices, terms[0], forward, strike, years[:, None], discount)

    strike = np.round(
        forward * np.exp(volatilities(forward) * np.sqrt(years)[:, None] * deviations), 2
    )
    in_time, across = (
        np.linalg.cholesky(matrix + 1e-9 * np.eye(len(matrix)))
        for matrix in (_matern(np.log(years), 1.5, False), _matern(deviations, 1.5, True))
    )
    error = discrepancy * in_time @ rng.standard_normal(strike.shape) @ across.T
    half_spread = 0.001 * (1 + 0.2 * deviations**2)
    mid = volatilities(strike) + error + 0.3 * half_spread * rng.standard_normal(strike.shape)
    bid, ask = (
        calib.black_price(strike >= forward, forward, strike, years[:, None], mid + side, discount)
        for side in (-half_spread, half_spread)
    )
    columns = {
        "expiry": np.repeat(DATE + pd.to_timedelta(days, "D"), strikes),
        "type": np.where(strike >= forward, "call", "put").ravel(),
        "strike": strike.ravel(),
        "bid": bid.ravel(),
        "ask": ask.ravel(),
    }
    return pd.DataFrame(columns).assign(date=DATE, exercise="european", spot=MARKET.spot)


def as_quotes(table: pd.DataFrame) -> calib.Quotes:
    return calib.read_quotes(table, rate=MARKET.rate, dividend_yield=MARKET.dividend_yield)
