"""The stretch of one asset's price history that a check tests."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from calib.market import History, read_prices
from calib.pricing import MAX_MATURITY, Floats, check_positive
from calib.runtime import InputError, require, unknown_name

from ._facts import FEWEST_DAYS, checked_series
from ._generator import require_count
from ._posterior_paths import TRADING_DAYS

# A gap of so many usual ones is missing data, and the move across it is not one return.
_HOLE = 20
# Weekdays, with or without holidays.
_TRADING_YEAR = (248, 263)


@dataclass(frozen=True, eq=False)
class Observed:
    """Log returns, oldest first, with the closes that they came from and what was assumed."""

    returns: Floats
    closes: pd.Series
    steps_a_year: float
    notes: tuple[str, ...]

    def __str__(self) -> str:
        dates, words = self.closes.index, f"{len(self.returns):,} returns"
        if not isinstance(dates, pd.DatetimeIndex):
            return words
        return f"{words} from {dates[0]:%Y-%m-%d} to {dates[-1]:%Y-%m-%d}"


def observed(
    prices: Any, length: int, asset: str | None, steps_a_year: float | None, **reading: Any
) -> Observed:
    """The last `length` returns of a file, a `History`, a table, a Series or an array of closes."""
    require_count("length", length, FEWEST_DAYS)
    if steps_a_year is not None:
        check_positive("number of steps a year", steps_a_year)
    is_file = isinstance(prices, str | Path)
    readable = is_file or isinstance(prices, pd.DataFrame)
    history = read_prices(prices, **reading) if readable else prices
    notes = list(history.notes) if isinstance(history, History) else []
    try:
        return _returns(_closes(history, asset).iloc[-length - 1 :], steps_a_year, notes)
    except InputError as error:
        raise InputError(f"{prices}: {error}" if is_file else str(error)) from None


def _returns(closes: pd.Series, steps_a_year: float | None, notes: list[str]) -> Observed:
    returns = checked_series(np.diff(np.log(closes.to_numpy())))
    measured = float(TRADING_DAYS)
    if isinstance(closes.index, pd.DatetimeIndex):
        gaps = (np.diff(closes.index.tz_localize(None)) / np.timedelta64(365, "D")).astype(float)
        require(gaps > 0, "A date has two prices. Give one close for each date.")
        whole = gaps <= max(_HOLE * np.median(gaps), _HOLE / 365)
        if not whole.all():
            notes.append(f"Returns across long holes in the dates are left out: {sum(~whole):,}.")
        returns, measured = returns[whole], 1 / gaps[whole].mean()
        measured = TRADING_DAYS if _TRADING_YEAR[0] <= measured <= _TRADING_YEAR[1] else measured
    steps_a_year = measured if steps_a_year is None else steps_a_year
    most = int(MAX_MATURITY * steps_a_year)
    if len(returns) > most:
        returns, closes = returns[len(returns) - most :], closes.iloc[-most - 1 :]
    notes.append(f"A year has {steps_a_year:.4g} returns.")
    return Observed(checked_series(returns), closes, steps_a_year, tuple(notes))


def _closes(history: Any, asset: str | None) -> pd.Series:
    if isinstance(history, History):
        table = history.table
        if asset is not None and asset not in table:
            raise unknown_name("The history has no asset", asset, map(str, table))
        if asset is None and table.shape[1] > 1:
            names = ", ".join(map(str, table.columns[:8]))
            raise InputError(f"The history has several assets ({names}). Choose one with --asset.")
        column = table[asset or table.columns[0]]
        # The reader takes a zero as missing, which would leave two moves as one.
        zeros = any(note.startswith("Prices of zero") for note in history.notes)
        if zeros and (table.shape[1] == 1 or column.isna().any()):
            rows = [note.partition(": ")[2] for note in history.notes if "no price" in note]
            where = "".join(f" See rows {each}" for each in rows)
            raise InputError(f"A price must be positive, not 0. Correct or delete it.{where}")
        history = column
    try:
        closes = pd.Series(history, dtype=float).dropna()
    except (TypeError, ValueError):
        raise InputError("A price history is one series of numbers, a table or a file.") from None
    message = "A price must be positive, not {:g}. A check takes prices, not returns."
    require(np.isfinite(closes) & (closes > 0), message, closes)
    return closes.sort_index() if isinstance(closes.index, pd.DatetimeIndex) else closes
