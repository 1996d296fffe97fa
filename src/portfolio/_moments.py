"""Annual moments from a table of prices."""

from collections.abc import Hashable

import numpy as np
import pandas as pd

from calib.pricing import Floats

from ._estimates import Estimates
from ._returns import Returns, returns_of

_RISKLESS = 1e-10


def sample_estimates(
    prices: pd.DataFrame, market: Hashable | None = None, periods_per_year: float | None = None
) -> Estimates:
    """The sample mean and covariance of simple returns, scaled to a year.

    Parameters
    ----------
    prices
        One column an asset and one row a date. The result's notes say what was done about gaps,
        late listings and duplicates; assets that cannot be used are not in it.
    market
        The column that is the market, and no asset. By default the market is the assets' mean.
    periods_per_year
        By default, what the dates imply.
    """
    returns = returns_of(prices, market, periods_per_year)
    return _annual(returns, np.atleast_2d(np.cov(returns.filled, rowvar=False)))


def ledoit_wolf_estimates(
    prices: pd.DataFrame, market: Hashable | None = None, periods_per_year: float | None = None
) -> Estimates:
    """`sample_estimates`, with the covariance shrunk as by Ledoit and Wolf (2004)."""
    returns = returns_of(prices, market, periods_per_year)
    covariance, shrinkage = shrunk(returns.filled)
    note = f"The covariance is shrunk {shrinkage:.1%} of the way to a multiple of the identity."
    return _annual(returns, covariance, note)


def shrunk(values: Floats) -> tuple[Floats, float]:
    """The Ledoit-Wolf covariance of the columns, and its shrinkage. Cash stays riskless."""
    from sklearn.covariance import ledoit_wolf_shrinkage, shrunk_covariance

    centred = values - values.mean(axis=0)
    covariance = centred.T @ centred / len(values)
    risky = np.diag(covariance) > _RISKLESS * np.diag(covariance).max()
    if not risky.any():
        return covariance, 0.0
    shrinkage = float(np.clip(ledoit_wolf_shrinkage(centred[:, risky]), 0, 1))
    block = np.ix_(risky, risky)
    spared = np.diag(np.diag(covariance))
    spared[block] = shrunk_covariance(covariance[block], shrinkage)
    return spared, shrinkage


def _annual(returns: Returns, covariance: Floats, *notes: str) -> Estimates:
    periods = returns.periods_per_year
    return Estimates(
        periods * returns.filled.mean(axis=0),
        periods * covariance,
        scenarios=returns.filled,
        beta=returns.regression.slope,
        market_variance=periods * float(returns.market.var(ddof=1)),
        assets=returns.assets,
        notes=returns.notes + notes,
    )
