"""Panels: the daily closes of many options on one underlying."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from calib.pricing import Floats

from . import _terms
from ._read_table import read_table
from ._series import History, read_prices, without_repeats
from ._sources import Source
from ._symbols import Symbols
from ._table import Moments, Table, listed

# Parity may miss the spot by closes that are minutes apart, and by carry until expiry (a year).
_TIMING, _CARRY = 0.01, 0.1
_WINDOW = 11
_TERMS = ["type", "strike", "expiry"]


def read_panel(
    source: Source,
    *,
    spot: Source | None = None,
    columns: Mapping[str, str] | None = None,
    date_order: str | None = None,
    decimal: str | None = None,
    sheet: str | None = None,
) -> History:
    """Read a panel into one row a date and contract, in that order.

    The columns are `row` (the line in the file), `date`, `contract`, `type`, `strike`, `expiry`,
    `maturity` (years; zero on the day of expiry), `spot`, `close`, and the file's other numbers.
    A spot that the options contradict, such as one adjusted for dividends, is refused.

    Parameters
    ----------
    spot
        The underlying's price history, in place of a column of the panel.
    columns, date_order, decimal, sheet
        As in `read_table`.
    """
    table = read_table(
        source, "panel", columns=columns, date_order=date_order, decimal=decimal, sheet=sheet
    )
    table = _terms.with_expiry_named(table)
    table.need("date")
    dates = table.dates("date").astype("datetime64[D]").astype("datetime64[us]")
    frame = pd.DataFrame({"row": table.lines, "date": dates, "contract": "", **_contracts(table)})
    for name in ("date", *_TERMS):
        table.require(frame[name].notna(), f"The {name} is missing.")
    frame["maturity"] = (frame["expiry"] - frame["date"]).dt.days / 365
    frame["spot"] = _spots(table, dates, spot, date_order)
    frame["close"] = _closes(table)
    if scale := _terms.strike_scale((frame["strike"] / frame["spot"]).median()):
        frame["strike"] /= scale
        table.notes.append(f"The file's strikes are divided by {scale:g}.")
    frame["contract"] = _names(table, frame)
    for column in table.columns:
        if column.name and column.name not in (*frame, "symbol", "underlying"):
            values = _terms.numbers_or_words(table, column)
            if values.dtype.kind == "f":
                frame[column.name] = values

    for reason, unusable in {
        "after their expiry": frame["maturity"] < 0,
        "with no close": ~(frame["close"] > 0),
        "with no spot": frame["spot"].isna(),
    }.items():
        if (lines := frame["row"][unusable.loc[frame.index]]).size:
            table.notes.append(f"Rows {reason} are left out: {listed(lines.to_numpy())}.")
            frame = frame.drop(lines.index)
    if frame.empty:
        raise table.error(" ".join(["No row can be used.", *table.notes]))
    frame = frame.loc[without_repeats(table, frame[["date", "contract"]], frame[["close"]])]
    _check_spot(table, frame)
    return History(frame.sort_values(["date", "contract"], ignore_index=True), tuple(table.notes))


def _contracts(table: Table) -> dict[str, np.ndarray]:
    if "underlying" in table and len(names := table.column("underlying").distinct[0]) > 1:
        raise table.error(f"It holds several underlyings ({listed(names.to_pylist())}). Split it.")
    symbols = Symbols.find(table, "symbol")
    for name in () if symbols else _TERMS:
        table.need(name)
    spelled = {name: symbols if name not in table else None for name in _TERMS}
    return {
        "type": s.types() if (s := spelled["type"]) else _terms.types(table),
        "strike": s.strikes() if (s := spelled["strike"]) else _terms.positive(table, "strike"),
        "expiry": s.expiries if (s := spelled["expiry"]) else table.dates("expiry"),
    }


def _names(table: Table, frame: pd.DataFrame) -> pd.Series:
    """The file's own codes, which survive a change of strike; or else the terms."""
    codes = pd.Series(table.words("symbol"), dtype="str")
    if codes.notna().all() and (codes.nunique() > 1 or len(frame[_TERMS].drop_duplicates()) == 1):
        return codes
    expiry = frame["expiry"].dt.strftime("%Y-%m-%d")
    return expiry + " " + frame["type"] + " " + frame["strike"].astype("str")


def _closes(table: Table) -> Floats:
    if "close" not in table and "bid" in table and "ask" in table:
        table.notes.append("There is no close, so the middle of bid and ask stands for it.")
        return (table.numbers("bid") + table.numbers("ask")) / 2
    table.need("close", "settle")
    if "close" not in table:
        table.notes.append("There is no close, so the settlement price stands for it.")
    return table.numbers("close" if "close" in table else "settle")


def _spots(table: Table, dates: Moments, source: Source | None, date_order: str | None) -> Floats:
    if source is None:
        table.need("spot", otherwise=" Or give the underlying's prices with --spot.")
        return _terms.positive(table, "spot")
    prices = read_prices(source, adjusted=False, date_order=date_order).table
    if prices.shape[1] != 1 or not isinstance(prices.index, pd.DatetimeIndex):
        raise table.error("The spot's file must hold the dates and prices of one asset.")
    return prices.iloc[:, 0].groupby(prices.index.normalize()).last().reindex(dates).to_numpy()


def _check_spot(table: Table, frame: pd.DataFrame) -> None:
    """Near the money and near expiry, strike + call − put is the spot, whatever the carry."""
    terms = ["date", "maturity", "strike"]
    calls, puts = (frame[frame["type"] == side] for side in ("call", "put"))
    pairs = calls.merge(puts[[*terms, "close"]], on=terms, suffixes=("", "_put"))
    if pairs.empty:
        table.notes.append("With no calls and puts at the same strikes, the spot is unchecked.")
        return
    pairs = pairs[pairs["maturity"] == pairs.groupby("date")["maturity"].transform("min")]
    gap = pairs["close"] - pairs["close_put"]
    pairs = pairs.assign(error=pairs["spot"] / (pairs["strike"] + gap) - 1)
    nearest = pairs[gap.abs().groupby(pairs["date"]).rank(method="first") <= 3]
    daily = nearest.groupby("date")[["error", "maturity"]].median()
    excess = daily["error"].abs() - _TIMING - _CARRY * daily["maturity"]
    lasting = excess.rolling(min(_WINDOW, len(daily)), center=True).median() > 0
    if lasting.any():
        errors = daily["error"][excess > 0]
        way, cause = "high", "Is it the price of this underlying, on these dates?"
        if errors.median() < 0:
            way, cause = (
                "low",
                "It looks adjusted for dividends: options need the price that really traded.",
            )
        raise table.error(
            f"The spot is {abs(errors.median()):.1%} too {way} "
            f"for put-call parity on {len(errors)} of {len(daily)} days, from "
            f"{errors.index[0]:%Y-%m-%d} to {errors.index[-1]:%Y-%m-%d}. {cause}"
        )
    table.notes.append(
        f"The spot agrees with put-call parity, to {daily['error'].abs().median():.2%} on a "
        "typical day."
    )
