"""The base price: Black-Scholes on historical volatility, by Carr and Madan's FFT."""

import numpy as np
import pandas as pd

from calib.pricing import BLACK_SCHOLES, Contracts, Flags, Floats, FourierOptions, Market

VOLATILITY_DAYS, LEAST_RETURNS = 20, 5
# A spot that stood still for 20 days would need an FFT of endless length.
_VOLATILITY_LIMITS = 0.005, 3.0
# Each distinct variance is one FFT. Taking so many at a time keeps the planner's tables small.
_VARIANCES_AT_ONCE = 500


def annual(deviation: Floats | pd.Series, days_a_year: float) -> Floats:
    """The volatility that goes with a standard deviation of daily returns."""
    return np.clip(np.asarray(deviation) * np.sqrt(days_a_year), *_VOLATILITY_LIMITS)


def fft_price(
    is_call: Flags,
    forward: Floats,
    strike: Floats,
    maturity: Floats,
    volatility: Floats,
    discount: Floats,
) -> Floats:
    """Black-Scholes prices by FFT, to 1e-6 of the forward. The arguments are equal columns.

    As a share of the forward, a price depends only on strike / forward and on the variance to
    expiry. So the whole panel is one chain at unit volatility, with variances for maturities.
    """
    variance, moneyness = volatility**2 * maturity, strike / forward
    shares = np.maximum(np.where(is_call, 1, -1) * (1 - moneyness), 0)
    live = np.flatnonzero(variance > 0)
    batch = np.unique(variance[live], return_inverse=True)[1] // _VARIANCES_AT_ONCE
    for positions in pd.Series(live).groupby(batch).indices.values():
        rows = live[positions]
        chain = Contracts(is_call[rows], moneyness[rows], variance[rows], False)
        options = FourierOptions(
            chain, Market(1.0, 0.0), BLACK_SCHOLES, around=[1.0], method="carr-madan"
        )
        shares[rows] = options.values([1.0])
    return discount * forward * shares
