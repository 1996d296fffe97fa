"""The paper's five metrics, and the Diebold-Mariano test, on a table of forecasts."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import stdtr

from calib.runtime import unknown_name

from .forecaster import METHODS
from .formulas import NAIVE

_LEAST_DAYS = 5
_DEPTHS = {
    "over 10% out of the money": -0.1,
    "3 to 10% out": -0.03,
    "within 3%": 0.03,
    "3 to 10% in": 0.1,
    "over 10% in the money": np.inf,
}
_DAYS = {"up to 7 days": 7, "8 to 30 days": 30, "31 to 90 days": 90, "over 90 days": np.inf}
GROUPINGS = ("moneyness", "maturity", "type")


class Comparison(NamedTuple):
    """A negative `statistic` favours the first losses. The `p_value` is two-sided."""

    statistic: float
    p_value: float


def diebold_mariano(losses: ArrayLike, others: ArrayLike, horizon: int = 1) -> Comparison:
    """Test two series of daily losses for equal means, with Harvey, Leybourne and Newbold's t.

    Forecasts `horizon` days ahead overlap, so autocovariances up to one lag fewer are counted, if
    they add to the variance. It is NaN for equal losses, or with too few days.
    """
    difference = np.asarray(losses, dtype=float) - np.asarray(others, dtype=float)
    n, centred = len(difference), difference - difference.mean()
    if n < max(_LEAST_DAYS, 2 * horizon) or not centred.any():
        return Comparison(np.nan, np.nan)
    lagged = sum(centred[lag:] @ centred[:-lag] for lag in range(1, horizon))
    variance = (centred @ centred + 2 * max(lagged, 0)) / n**2
    correction = (n + 1 - 2 * horizon + horizon * (horizon - 1) / n) / n
    statistic = difference.mean() * np.sqrt(correction / variance)
    return Comparison(float(statistic), float(2 * stdtr(n - 1, -abs(statistic))))


def squared_errors(table: pd.DataFrame) -> pd.DataFrame:
    """A column for each method in the table."""
    return table[[name for name in METHODS if name in table]].sub(table["price"], axis=0) ** 2


def best_naive(table: pd.DataFrame) -> str:
    """The naive method with the lower MSE on these very rows: the harder one to beat."""
    return squared_errors(table)[[each.name for each in NAIVE]].mean().idxmin()


def covered(table: pd.DataFrame) -> pd.Series:
    """Whether each close is in the default's 90% interval."""
    return table["price"].between(table["forecast_q05"], table["forecast_q95"])


def forecast_scores(table: pd.DataFrame, by: str | None = None, horizon: int = 1) -> pd.DataFrame:
    """One row a method, or a group and method. Every row of the table counts equally.

    The columns are `rows`; `r2`; `r2_paper`, Σ(ŷ − ȳ)² / Σ(y − ȳ)²; `mse`; `nrmse`, the RMSE over
    the range of prices; `mae`; `mape`, as a decimal; `mse_ratio`, `dm_statistic` and `dm_p_value`,
    against the better naive method; and the default's `coverage`.

    Parameters
    ----------
    by
        ``"moneyness"``, ``"maturity"`` or ``"type"``.
    """
    naive = best_naive(table)
    if by is None:
        return _scores(table, naive, horizon).reset_index()
    groups = table.groupby(_groups(table, by), observed=True)
    parts = {name: _scores(rows, naive, horizon) for name, rows in groups}
    return pd.concat(parts, names=["group"]).reset_index()


def _groups(table: pd.DataFrame, by: str) -> pd.Series:
    if by not in GROUPINGS:
        raise unknown_name("There is no grouping", by, GROUPINGS)
    if by == "type":
        return table["type"]
    depth = (1 - table["strike"] / table["spot"]) * np.where(table["type"] == "call", 1, -1)
    days = (365 * table["maturity"]).round()
    values, ends = (depth, _DEPTHS) if by == "moneyness" else (days, _DAYS)
    return pd.cut(values, [-np.inf, *ends.values()], labels=list(ends))


def _scores(table: pd.DataFrame, naive: str, horizon: int) -> pd.DataFrame:
    price, squared = table["price"], squared_errors(table)
    # Options share their day's shocks, so the test counts days and not rows.
    daily = squared.groupby(table["date"]).mean()
    tests = np.array([diebold_mariano(daily[name], daily[naive], horizon) for name in squared])
    mse, variance = squared.mean(), price.var(ddof=0) or np.nan
    scores = {
        "rows": len(table),
        "r2": 1 - mse / variance,
        "r2_paper": ((table[squared.columns] - price.mean()) ** 2).mean() / variance,
        "mse": mse,
        "nrmse": mse**0.5 / (price.max() - price.min() or np.nan),
        "mae": (squared**0.5).mean(),
        "mape": (squared**0.5).div(price, axis=0).mean(),
        "mse_ratio": mse / mse[naive],
        "dm_statistic": tests[:, 0],
        "dm_p_value": tests[:, 1],
        "coverage": np.where(squared.columns == "forecast", covered(table).mean(), np.nan),
    }
    return pd.DataFrame(scores).rename_axis("method")
