"""A panel's underlying: where its price comes from, and whether the options agree with it."""

import pandas as pd

from . import _terms
from ._series import read_prices
from ._sources import Source
from ._table import Table, listed

# Parity may miss the spot by closes that are minutes apart, and by carry until expiry (a year).
_TIMING, _CARRY = 0.01, 0.1
_WINDOW = 11
# Rows of one day may be stamped hours apart, but a spot further off than this is a mistake.
_STRAY = 0.05
_FUTURES = ("future", "futures", "future_price", "futures_price", "futures_settle", "期货价格")


def spot_history(table: Table, source: Source, date_order: str | None) -> pd.Series:
    """The closes that traded, by date, from a file of the underlying's prices."""
    prices = read_prices(source, adjusted=False, date_order=date_order).table
    if prices.shape[1] != 1 or not isinstance(prices.index, pd.DatetimeIndex):
        raise table.error("The spot's file must hold the dates and prices of one asset.")
    return prices.iloc[:, 0].groupby(prices.index.normalize()).last()


def join_spots(
    table: Table, frame: pd.DataFrame, history: pd.Series | None, futures: bool | None
) -> tuple[pd.Series, bool]:
    """Each row's spot, NaN if unknown, and whether it is a futures price."""
    if history is not None:
        return frame["date"].map(history), bool(futures)
    priced = [name for name in _FUTURES if name in table]
    name = priced[0] if priced and (futures or "spot" not in table) else "spot"
    table.need(name, otherwise=" Or give the underlying's prices with --spot.")
    spot = pd.Series(_terms.positive(table, name))
    if futures is None:
        futures = name != "spot" or _differs_by_expiry(frame, spot)
        if futures:
            cause = "differs by expiry" if name == "spot" else f"is headed {name!r}"
            table.notes.append(f"The underlying's price {cause}, so it is taken as a future's.")
    filled = spot.fillna(_typical(frame, spot, futures))
    if (lines := table.lines[spot.isna() & filled.notna()]).size:
        table.notes.append(f"Rows with no spot take the others' of their day: {listed(lines)}.")
    return filled, futures


def _differs_by_expiry(frame: pd.DataFrame, spot: pd.Series) -> bool:
    expiries = spot.groupby([frame["date"], frame["expiry"]]).agg(["min", "max"]).dropna()
    several = expiries["min"].groupby("date").nunique() > 1
    return bool(several.mean() > 0.5 and (expiries["min"] == expiries["max"]).mean() > 0.9)


def _typical(frame: pd.DataFrame, spot: pd.Series, futures: bool) -> pd.Series:
    keys = ["date", "expiry"] if futures else ["date"]
    return spot.groupby([frame[key] for key in keys]).transform("median")


def strays(frame: pd.DataFrame, futures: bool) -> pd.Series:
    """The rows whose spot is far from the others of their day, or of their day and future."""
    return (frame["spot"] / _typical(frame, frame["spot"], futures) - 1).abs() > _STRAY


def check_parity(table: Table, frame: pd.DataFrame, futures: bool) -> str:
    """Refuse a spot that the options contradict for days on end, and note single such days.

    Near the money and near expiry, strike + call − put is the spot, whatever the carry. The
    result is one sentence on how well they agree.
    """
    terms = ["date", "maturity", "strike"]
    calls, puts = (frame[frame["type"] == side] for side in ("call", "put"))
    pairs = calls.merge(puts[[*terms, "close"]], on=terms, suffixes=("", "_put"))
    if pairs.empty:
        return "With no calls and puts at the same strikes, the spot is unchecked."
    pairs = pairs[pairs["maturity"] == pairs.groupby("date")["maturity"].transform("min")]
    gap = pairs["close"] - pairs["close_put"]
    pairs = pairs.assign(error=pairs["spot"] / (pairs["strike"] + gap) - 1)
    nearest = pairs[gap.abs().groupby(pairs["date"]).rank(method="first") <= 3]
    daily = nearest.groupby("date")[["error", "maturity"]].median()
    excess = daily["error"].abs() - _TIMING - (0 if futures else _CARRY) * daily["maturity"]
    # Where the strikes contradict each other as much, it is not the spot that is wrong.
    errors = pairs.groupby("date")["error"]
    scattered = 2 * (errors.quantile(0.75) - errors.quantile(0.25)) > daily["error"].abs()
    if (muddled := daily.index[scattered & (excess > 0)]).size:
        days = listed(muddled.strftime("%Y-%m-%d"))
        table.notes.append(f"The closes break put-call parity among themselves on {days}.")
    excess = excess.where(~scattered, -1.0)
    wrong = daily["error"][excess > 0]
    if (excess.rolling(min(_WINDOW, len(daily)), center=True).median() > 0).any():
        way, cause = "high", "Is it the price of this underlying, on these dates?"
        if wrong.median() < 0:
            way, cause = (
                "low",
                "It looks adjusted for dividends: options need the price that really traded.",
            )
        raise table.error(
            f"The spot is {abs(wrong.median()):.1%} too {way} "
            f"for put-call parity on {len(wrong)} of {len(daily)} days, from "
            f"{wrong.index[0]:%Y-%m-%d} to {wrong.index[-1]:%Y-%m-%d}. {cause}"
        )
    if len(wrong):
        days = listed([f"{date:%Y-%m-%d} ({error:+.1%})" for date, error in wrong.items()])
        table.notes.append(f"The spot is at odds with put-call parity on {days}. Check it.")
    typical = daily["error"].abs().median()
    return f"The spot agrees with put-call parity, to {typical:.2%} on a typical day."
