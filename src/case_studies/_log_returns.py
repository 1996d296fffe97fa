"""One asset's log returns from a user's price file."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from calib.market import read_prices
from calib.runtime import Finding, InputError, unknown_name


def read_log_returns(
    path: Path, asset: str | None = None, **table: Any
) -> tuple[pd.Series, list[Finding]]:
    """Log returns, each under the date on which it ends, and the reader's notes on the file."""
    history = read_prices(path, **table)
    names = [str(name) for name in history.table.columns]
    if asset is None and len(names) > 1:
        shown = ", ".join(names[:8]) + (", ..." if len(names) > 8 else "")
        raise InputError(f"{path} holds {len(names)} assets ({shown}). Choose one with --asset.")
    if asset is not None and asset not in names:
        raise unknown_name(f"{path} has no asset", asset, names)
    prices = history.table.iloc[:, names.index(asset or names[0])]
    # The reader takes a zero as missing. A generator would learn the gap as one day's move.
    zeros = any(note.startswith("Prices of zero") for note in history.notes)
    if zeros and (len(names) == 1 or prices.isna().any()):
        rows = [note.partition(": ")[2] for note in history.notes if "no price" in note]
        where = f" The rows with a zero or no price are: {rows[0]}" if rows else ""
        raise InputError(f"{path}: A price must be positive, not 0. Correct or delete it.{where}")
    return log_returns(prices), [Finding("note", "", note) for note in history.notes]


def log_returns(prices: pd.Series) -> pd.Series:
    return np.log(prices.dropna()).diff().iloc[1:]


def dated(returns: pd.Series) -> bool:
    return isinstance(returns.index, pd.DatetimeIndex)


def period(returns: pd.Series) -> str:
    """Such as "3,807 returns from 2005-01-04 to 2020-08-31"."""
    count = f"{len(returns):,} returns"
    if not dated(returns) or returns.empty:
        return count
    return f"{count} from {returns.index[0]:%Y-%m-%d} to {returns.index[-1]:%Y-%m-%d}"


def jumps(returns: pd.Series) -> list[Finding]:
    """A caution on the largest move, if it looks like a split."""
    sizes = returns.abs()
    if sizes.empty or sizes.max() < max(0.35, 12 * sizes.mean()):
        return []
    day = sizes.idxmax()
    when = f"on {day:%Y-%m-%d}" if dated(returns) else f"at price {day + 1:,}"
    return [
        Finding(
            "caution",
            f"The price moves by {np.expm1(returns[day]):+.0%} in one step, {when}.",
            "If that is a split or a typing error, correct it: a generator takes it as real.",
        )
    ]
