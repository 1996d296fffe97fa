"""The stretch of one asset's price history that a check tests."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from calib.pricing import MAX_MATURITY, Floats, check_positive
from calib.runtime import InputError, require_count

from ._facts import FEWEST_DAYS, checked_series
from ._posterior_paths import TRADING_DAYS
from ._returns import period, read_returns

# Weekdays, with or without holidays.
_TRADING_YEAR = (248, 263)


@dataclass(frozen=True, eq=False)
class Observed:
    """Log returns, oldest first, with the closes that they came from and what was assumed."""

    series: pd.Series
    closes: pd.Series
    steps_a_year: float
    notes: tuple[str, ...]

    @property
    def returns(self) -> Floats:
        return self.series.to_numpy()

    def __str__(self) -> str:
        return period(self.series)


def observed(
    prices: Any, length: int, asset: str | None, steps_a_year: float | None, **reading: Any
) -> Observed:
    """The last `length` returns of a file, a `History`, a table, a Series or an array of closes."""
    require_count("length", length, FEWEST_DAYS)
    if steps_a_year is not None:
        check_positive("number of steps a year", steps_a_year)
    found = read_returns(prices, asset, **reading)
    if steps_a_year is None:
        measured = TRADING_DAYS if found.years is None else 1 / found.years.iloc[-length:].mean()
        steps_a_year = (
            TRADING_DAYS if _TRADING_YEAR[0] <= measured <= _TRADING_YEAR[1] else measured
        )
    series = found.series.iloc[-min(length, int(MAX_MATURITY * steps_a_year)) :]
    try:
        checked_series(series.to_numpy())
    except InputError as error:
        raise InputError(
            f"{prices}: {error}" if isinstance(prices, str | Path) else str(error)
        ) from None
    notes = *found.notes, f"A year has {steps_a_year:.4g} returns."
    return Observed(series, found.closes, float(steps_a_year), notes)
