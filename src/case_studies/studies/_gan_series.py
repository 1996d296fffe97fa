"""The series of the GAN study: the paper's periods of a user's file, or data from `arch`."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from calib.runtime import Finding, InputError
from generative import read_returns

DAILY_WINDOW, MONTHLY_WINDOW = 2520, 252
_FIRST_RETURN, _LAST_DAY = pd.Timestamp("2005-01-04"), pd.Timestamp("2020-08-31")
_FEWEST_RETURNS = 2 * MONTHLY_WINDOW


@dataclass(frozen=True, eq=False)
class Series:
    """Log returns to train on, and the `later` ones that are held out."""

    name: str
    monthly: bool
    early: pd.Series
    later: pd.Series

    @property
    def window(self) -> int:
        return MONTHLY_WINDOW if self.monthly else min(DAILY_WINDOW, 2 * len(self.early) // 3)


def study_series(data: Path | None) -> tuple[list[Series], list[Finding]]:
    """A daily series, and a monthly one if there are 42 years of it, with the reader's notes."""
    if data is None:
        from arch.data import frenchdata, sp500

        factors = frenchdata.load()
        market = np.log1p((factors["Mkt-RF"] + factors["RF"]) / 100)
        daily = read_returns(sp500.load()["Adj Close"]).series
        return [_held_out("S&P 500", daily, False), _held_out("US market", market, True)], []
    found = read_returns(data)
    returns, notes = found.series, [Finding("note", "", note) for note in found.notes]
    if len(returns) < _FEWEST_RETURNS:
        raise InputError(
            f"{data}: The series is too short: it has {len(returns):,} returns, and the study "
            f"needs {_FEWEST_RETURNS}."
        )
    if found.years is None:
        return [_held_out(data.stem, returns, False)], notes
    months = returns.resample("ME").sum(min_count=1).dropna()
    monthly = [_held_out(data.stem, months, True)] if len(months) >= _FEWEST_RETURNS else []
    daily = [_held_out(data.stem, returns, False)] if len(returns) > len(months) else []
    return daily + monthly, notes


def _held_out(name: str, returns: pd.Series, monthly: bool) -> Series:
    """The paper's period, if the series covers it. If not, the last quarter is held out."""
    name = f"{name}, {'monthly' if monthly else 'daily'}"
    dated = isinstance(returns.index, pd.DatetimeIndex)
    if dated and returns.index[0] <= _FIRST_RETURN and returns.index[-1] >= _LAST_DAY:
        returns = returns if monthly else returns[returns.index >= "2005"]
        count = int((returns.index <= _LAST_DAY).sum())
    else:
        count = 3 * len(returns) // 4
    return Series(name, monthly, returns.iloc[:count], returns.iloc[count:])
