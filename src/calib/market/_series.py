"""Price histories: one asset or many, wide or long."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from ._read_table import read_table
from ._sources import Source
from ._table import Column, Moments, Table, listed

_FIELDS = ("adjusted", "close", "open", "high", "low", "volume")
_MONTH_ONLY = {r"^(\d{4})[-/.M年](\d\d?)月?$": r"\1-\2-1", r"^([A-Za-z]+)[- ](\d{4})$": r"1 \1 \2"}


@dataclass(frozen=True, eq=False)
class History:
    """A table through time, with plain sentences on what was assumed or left out."""

    table: pd.DataFrame
    notes: tuple[str, ...]


def read_prices(
    source: Source,
    *,
    adjusted: bool = True,
    refuse_zeros: bool = False,
    columns: Mapping[str, str] | None = None,
    date_order: str | None = None,
    decimal: str | None = None,
    sheet: str | None = None,
) -> History:
    """Read closing prices into a table with one column an asset, indexed by date, oldest first.

    A price is NaN where only other assets have one. A file with no dates is taken in its own order.

    Parameters
    ----------
    adjusted
        Where a file has both, take the close adjusted for dividends, as returns need, or the one
        that traded, as an option's spot needs.
    refuse_zeros
        Whether a price of 0 is an error. By default it is taken as missing.
    columns, date_order, decimal, sheet
        As in `read_table`.
    """
    table = read_table(
        source, "prices", columns=columns, date_order=date_order, decimal=decimal, sheet=sheet
    )
    dated = _date_column(table)
    adjusted = "adjusted" in (columns or {}) or (adjusted and "close" not in (columns or {}))
    assets = _price_columns(table, dated, adjusted)
    prices = pd.DataFrame({name: table.numbers(column) for name, column in assets.items()})
    for name, values in prices.items():
        message = "A price must be positive, not {:g}, under {!r}. Does the file hold returns?"
        table.require(~(values < 0), message, values, np.array(name, dtype=object))
        if refuse_zeros:
            table.require(values != 0, "A price must be positive, not 0. Correct or delete it.")
    if zeros := int((prices == 0).sum().sum()):
        table.notes.append(f"Prices of zero are taken as missing: {zeros:,} of them.")
    prices = prices.where(prices > 0)
    present = prices.notna().any(axis=1).to_numpy()
    if not present.any():
        raise table.error("It holds no prices.")
    if not present.all():
        table.notes.append(f"Rows with no price are left out: {listed(table.lines[~present])}.")

    if dated is None:
        table.notes.append("There are no dates, so the rows are taken as oldest first.")
        dates: np.ndarray = np.arange(len(table))
    else:
        dates = _dates(table, dated)
        table.require(~(np.isnat(dates) & present), "The date is missing.")
    keys = pd.DataFrame({"date": dates})
    if len(assets) == 1:
        fallback = "close" if isinstance(source, pd.DataFrame) else Path(source).stem
        keys["asset"] = _asset_of_rows(table, dates, prices.columns[0] or fallback)
    rows = without_repeats(table, keys[present], prices[present])
    if len(assets) == 1:
        long = keys.loc[rows].assign(price=prices.iloc[rows, 0])
        wide = long.pivot(index="date", columns="asset", values="price")[long["asset"].unique()]
    else:
        wide = prices.loc[rows].set_axis(pd.Index(dates[rows], name="date"))
    wide = wide.sort_index().rename_axis(columns=None)
    return History(wide.reset_index(drop=True) if dated is None else wide, tuple(table.notes))


def without_repeats(table: Table, keys: pd.DataFrame, values: pd.DataFrame) -> np.ndarray:
    """The positions that remain when exact repeats go. Repeats that disagree are refused."""
    repeated = keys.duplicated()
    if repeated.any():
        clash = repeated & ~pd.concat([keys, values], axis=1).duplicated()
        if clash.any():
            position = clash.idxmax()
            what = ", ".join(str(part).removesuffix(" 00:00:00") for part in keys.loc[position])
            raise table.error(f"An earlier row has another price for {what}.", position)
        lines = table.lines[keys.index[repeated]]
        table.notes.append(f"Rows that repeat an earlier one are left out: {listed(lines)}.")
    return keys.index[~repeated].to_numpy()


def _date_column(table: Table) -> Column | None:
    if "date" in table:
        return table.column("date")
    for column in table.columns:
        if not table.holds_numbers(column) and table.holds_dates(_with_days(column)):
            return column
    if table.named("date"):
        table.need("date")
    return None


def _with_days(column: Column) -> Column:
    """A month, such as 1927-12, stands for its first day."""
    for pattern, first_day in _MONTH_ONLY.items():
        if re.match(pattern, column.first):
            return replace(
                column, cells=pc.replace_substring_regex(column.cells, pattern, first_day)
            )
    return column


def _dates(table: Table, column: Column) -> Moments:
    dated = replace(_with_days(column), stack=("date",), meaning=None)
    # Only this column may settle the order of day and month, whatever its header.
    dates = replace(table, columns=[dated]).dates(replace(dated, stack=column.stack))
    for clock in (each for each in table.columns if each.name == "time"):
        if (dates == dates.astype("datetime64[D]")).all() and ":" in clock.first:
            stamps = pc.binary_join_element_wise(dated.cells, clock.cells, " ")
            dated = replace(dated, cells=stamps)
            return replace(table, columns=[dated]).dates(dated)
    return dates


def _field_and_asset(table: Table, column: Column) -> tuple[str | None, str]:
    """("close", "AAPL") from a stack of the two, or from one header such as "AAPL.Close"."""
    if column.meaning:
        others = [header for header in column.stack[1:] if header]
        shared = len(table.named(column.name)) > 1 or any(h.isupper() for h in others)
        return column.name, others[0] if others and shared else ""
    words = re.findall(r"[^\s._()',]+", column.stack[0])
    if not table.vocabulary.meanings(column.stack[0]):
        for size in (2, 1):
            for field, asset in ((words[-size:], words[:-size]), (words[:size], words[size:])):
                found = table.vocabulary.meanings(" ".join(field))
                if asset and found and found[0].name in _FIELDS:
                    return found[0].name, ".".join(asset)
    return None, column.stack[0]


def _price_columns(table: Table, dated: Column | None, adjusted: bool) -> dict[str, Column]:
    """The column of each asset, under its name; "" if its header does not name it."""
    described = [(c, *_field_and_asset(table, c)) for c in table.columns if c is not dated]
    # "Prev Close" beside "Close" is not another asset's.
    if any(c.meaning and field in _FIELDS[:2] for c, field, _ in described):
        described = [each for each in described if each[0].meaning]
    for wanted in ("adjusted", "close") if adjusted else ("close", "adjusted"):
        chosen = [(asset, c) for c, field, asset in described if field == wanted]
        if any(table.holds_numbers(column) for _, column in chosen):
            if wanted == "adjusted":
                table.notes.append("The prices are the closes adjusted for dividends.")
            break
    else:
        fields = {field for _, field, _ in described}
        if fields >= {"open", "high"} or "close" in fields or fields <= set(_FIELDS):
            table.need("close")
        candidates = [c for c, field, _ in described if field not in ("volume", "asset", "name")]
        named = [c for c in candidates if c.name and not c.name.startswith("unnamed")]
        chosen = [(c.stack[0], c) for c in named if table.holds_numbers(c)]
        if not chosen:
            table.need("close")
        if others := [repr(c.stack[0]) for c in named if not table.holds_numbers(c)]:
            table.notes.append(f"Columns without prices are left out: {listed(others)}.")
    assets = dict(chosen)
    for name, column in chosen:
        if not column.cells.equals(assets[name].cells):
            raise table.error(f"Two different columns are headed {column.stack[0]!r}. Rename one.")
    return assets


def _asset_of_rows(table: Table, dates: np.ndarray, fallback: str) -> np.ndarray | str:
    """A long table names each row's asset, in a column or by its sheet."""
    if "asset" in table:
        codes = pd.Series(table.words("asset")).ffill().fillna(fallback)
        return codes.to_numpy()
    # A name may change over the years, so it tells assets apart only where dates repeat.
    if pd.Index(dates).has_duplicates:
        for column in (table.column("name"), table.labels):
            if len(column.distinct[0]) > 1:
                return pd.Series(table.words(column)).fillna(fallback).str.strip().to_numpy()
    return fallback
