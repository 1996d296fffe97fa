"""Panels: the daily closes of many options on one underlying."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from calib.pricing import Floats

from . import _terms
from ._panel_spot import check_parity, join_spots, spot_history, strays
from ._read_table import read_table
from ._series import History, without_repeats
from ._sources import Source
from ._symbols import Symbols
from ._table import Table, listed

_TERMS = ["type", "strike", "expiry"]


@dataclass(frozen=True, eq=False)
class Panel(History):
    """A panel's rows, and what else is known of its days.

    Attributes
    ----------
    dates
        Every date that has a spot, even if none of its rows has a close.
    spots
        The underlying's own price history by date, if that was given. It may start earlier.
    futures
        Whether `spot` is a futures price, which may differ by expiry.
    """

    dates: pd.DatetimeIndex
    spots: pd.Series | None
    futures: bool

    @property
    def cautions(self) -> tuple[str, ...]:
        """The `notes` on what was assumed, left out or at fault: all but the verdict on parity."""
        return self.notes[:-1]


def read_panel(
    source: Source,
    *,
    spot: Source | None = None,
    futures: bool | None = None,
    columns: Mapping[str, str] | None = None,
    date_order: str | None = None,
    decimal: str | None = None,
    sheet: str | None = None,
) -> Panel:
    """Read a panel into one row a date and contract, in that order.

    The columns are `row` (the line in the file), `date`, `contract`, `type`, `strike`, `expiry`,
    `maturity` (years; zero on the day of expiry), `spot`, `close`, and the file's other numbers.
    A spot that the options contradict, such as one adjusted for dividends, is refused.

    Parameters
    ----------
    spot
        The underlying's price history, in place of a column of the panel.
    futures
        Whether the underlying is a futures contract. By default it is if the file has a column of
        futures prices and no spot, or if the spot differs by expiry.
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
    table.require(frame["type"] != "lookback_put", "A panel holds calls and puts, not lookbacks.")
    frame["maturity"] = (frame["expiry"] - frame["date"]).dt.days / 365
    spots = None if spot is None else spot_history(table, spot, date_order)
    frame["spot"], futures = join_spots(table, frame, spots, futures)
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

    days = pd.DatetimeIndex(frame["date"][frame["spot"].notna()].unique()).sort_values()
    for reason, unusable in {
        "after their expiry": frame["maturity"] < 0,
        "with no close": ~(frame["close"] > 0),
        "with no spot": frame["spot"].isna(),
        "whose spot is far from the others of their day": strays(frame, futures),
    }.items():
        if len(lost := frame[unusable.loc[frame.index]]):
            when = listed(lost["date"].drop_duplicates().dt.strftime("%Y-%m-%d").to_numpy())
            table.notes.append(
                f"Rows {reason} are left out: {listed(lost['row'].to_numpy())} (dated {when})."
            )
            frame = frame.drop(lost.index)
    if frame.empty:
        raise table.error(" ".join(["No row can be used.", *table.notes]))
    _terms.within_limit(table, frame["maturity"].reindex(range(len(table))).to_numpy())
    frame = frame.loc[without_repeats(table, frame[["date", "contract"]], frame[["close"]])]
    verdict = check_parity(table, frame, futures)
    frame = frame.sort_values(["date", "contract"], ignore_index=True)
    return Panel(frame, (*table.notes, verdict), days, spots, futures)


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
