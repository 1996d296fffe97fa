"""One asset's log returns, from a user's prices."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_numeric_dtype

from calib.market import History, read_prices
from calib.runtime import Finding, InputError, require, unknown_name

# A gap of so many usual ones is missing data, and the move across it is not one return.
_HOLE = 20
# Log returns that may be a split: a 3-for-2 is 0.41, and so many times the mean move.
_SPLIT, _SPLIT_MULTIPLE = 0.35, 12


@dataclass(frozen=True, eq=False)
class Returns:
    """Log returns, oldest first, each under the date on which it ends if there are dates.

    Attributes
    ----------
    series, closes
        The returns, and the prices that they came from.
    years
        How long each return took, if there are dates.
    notes
        What was assumed or left out.
    """

    series: pd.Series
    closes: pd.Series
    years: pd.Series | None
    notes: tuple[str, ...]


def read_returns(prices: Any, asset: str | None = None, **reading: Any) -> Returns:
    """The returns of a file, a `History`, a table, a Series or an array of closes.

    `asset` picks one of several, and `reading` holds options of `read_prices`.
    """
    is_file = isinstance(prices, str | Path)
    if isinstance(prices, pd.Series) and not (_dated(prices) or is_numeric_dtype(prices.index)):
        # Dates as text, `date` objects or periods go through the reader, which puts them in order.
        prices = pd.DataFrame({"date": prices.index.astype(str), "close": prices.to_numpy()})
    readable = is_file or isinstance(prices, pd.DataFrame)
    # A zero taken as missing would leave two moves as one.
    history = read_prices(prices, refuse_zeros=True, **reading) if readable else prices
    notes = history.notes if isinstance(history, History) else ()
    try:
        closes = _closes(_column(history.table, asset) if isinstance(history, History) else history)
    except InputError as error:
        raise InputError(f"{prices}: {error}" if is_file else str(error)) from None
    series = np.log(closes).diff().iloc[1:]
    if not _dated(closes) or series.empty:
        return Returns(series, closes, None, notes)
    years = pd.Series(
        np.diff(closes.index.tz_localize(None)) / pd.Timedelta(days=365), series.index
    )
    whole = years <= _HOLE * max(years.median(), 1 / 365)
    if not whole.all():
        notes += (f"Returns across long holes in the dates are left out: {sum(~whole):,}.",)
    return Returns(series[whole], closes, years[whole], notes)


def _column(table: pd.DataFrame, asset: str | None) -> pd.Series:
    names = [str(name) for name in table.columns]
    if asset is None and len(names) > 1:
        shown = ", ".join(names[:8]) + ", ..." * (len(names) > 8)
        raise InputError(f"It holds {len(names)} assets ({shown}). Choose one with --asset.")
    if asset is not None and asset not in names:
        raise unknown_name("The history has no asset", asset, names)
    return table.iloc[:, names.index(asset or names[0])]


def _closes(prices: Any) -> pd.Series:
    try:
        closes = pd.Series(prices, dtype=float).dropna()
    except (TypeError, ValueError):
        raise InputError("A price history is one series of numbers, a table or a file.") from None
    if len(bad := np.flatnonzero(~np.isfinite(closes) | (closes <= 0))):
        value = closes.iloc[bad[0]]
        advice = "Correct or delete it." if value == 0 else "Give prices, not returns."
        raise InputError(
            f"A price must be positive, not {value:g}, {_when(closes, bad[0])}. {advice}"
        )
    if not _dated(closes):
        return closes
    require(closes.index.is_unique, "A date has two prices. Give one close for each date.")
    return closes.sort_index()


def _dated(series: pd.Series) -> bool:
    return isinstance(series.index, pd.DatetimeIndex)


def _when(series: pd.Series, position: int) -> str:
    return (
        f"on {series.index[position]:%Y-%m-%d}" if _dated(series) else f"at step {position + 1:,}"
    )


def period(returns: pd.Series) -> str:
    """Such as "3,807 returns from 2005-01-04 to 2020-08-31"."""
    count = f"{len(returns):,} returns"
    if not _dated(returns) or returns.empty:
        return count
    return f"{count} from {returns.index[0]:%Y-%m-%d} to {returns.index[-1]:%Y-%m-%d}"


def jumps(returns: pd.Series) -> list[Finding]:
    """A caution on the largest move, if it looks like a split."""
    sizes = returns.abs()
    if sizes.empty or sizes.max() < max(_SPLIT, _SPLIT_MULTIPLE * sizes.mean()):
        return []
    at = int(sizes.argmax())
    headline = (
        f"The price moves by {np.expm1(returns.iloc[at]):+.0%} in one step, {_when(returns, at)}."
    )
    detail = "If that is a split or a typing error, correct it: it is taken as real."
    return [Finding("caution", headline, detail)]
