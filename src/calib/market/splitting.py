"""A quote file of several days or underlyings, read once and taken apart into its chains."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from calib.pricing import Ints

from . import _dates, _venues
from ._chain import Chain
from ._identity import Identity, identify
from ._options import QuoteOptions
from ._quotes import Quotes
from ._read_quotes import quote_table, quotes_of
from ._sources import Source
from ._table import Moments, Table
from ._timing import ONE_SNAPSHOT, with_order_of_symbols


@dataclass(frozen=True)
class Part:
    """One underlying on one day, as far as the file names them. `read` gives its quotes."""

    underlying: str
    day: pd.Timestamp | None
    read: Callable[[], Quotes]


def split_chains(source: Source, **options: Any) -> list[Part]:
    """The chains of a file, by underlying and day. The arguments are those of `read_quotes`.

    With an `underlying` or a `date`, only that one is taken. A fault in one chain's rows is raised
    by its own `read`.
    """
    chosen = QuoteOptions.of(options)
    table = quote_table(source, chosen)
    path = None if isinstance(source, pd.DataFrame) else str(source)
    # With no row in, there is no underlying to choose, and each row's own is still found.
    nothing = Chain(table)
    nothing.leave_out(nothing.ok, "")
    identity = identify(nothing, chosen)
    table = _settled(with_order_of_symbols(table, identity))
    groups = [
        (name, day, rows)
        for name, own in _groups(_underlyings(identity), np.arange(len(table)))
        for day, rows in _groups(_days(_rows(table, own), _zone(name, identity)), own)
    ]
    if chosen.underlying is not None:
        wanted = _venues.underlying_of(chosen.underlying).casefold()
        groups = [group for group in groups if group[0].casefold() == wanted] or (
            groups if len({name for name, _, _ in groups}) == 1 else []
        )
    if chosen.date is not None and len({day for _, day, _ in groups}) > 1:
        given = pd.Timestamp(_dates.parse_date(chosen.date, table.date_order)).normalize()
        groups = [group for group in groups if group[1] == given]
    if not groups:
        # Read whole, the file gets the message that says what it does hold.
        return [Part("", None, partial(quotes_of, table, chosen, path))]
    named, dated = any(name for name, _, _ in groups), any(pd.notna(day) for _, day, _ in groups)
    parts = []
    for name, day, rows in groups:
        read = partial(_read_rows, table, rows, chosen, path)
        if lacking := "underlying" * (named and not name) or "date" * (dated and pd.isna(day)):
            read = partial(_refuse, table, rows, lacking)
        parts.append(Part(name, None if pd.isna(day) else day, read))
    return parts


def _refuse(table: Table, rows: Ints, lacking: str) -> Quotes:
    cause = f"The row has no {lacking}, so its chain is not known. Such rows: {len(rows):,}."
    raise table.error(cause, int(rows[0]))


def _zone(name: str, identity: Identity) -> str | None:
    listing = _venues.listing(name)
    return (_venues.Venue(listing[0]) if listing else identity.venue).zone


def _groups(labels: np.ndarray, rows: Ints) -> list[tuple[Any, Ints]]:
    groups = pd.Series(rows).groupby(labels, dropna=False)
    return [(label, group.to_numpy()) for label, group in groups]


def _underlyings(identity: Identity) -> np.ndarray:
    """Each row's underlying, in one spelling; if only one is named, that for all rows."""
    index, distinct = pd.factorize(identity.underlyings)
    spelled = {name.casefold(): name for name in distinct[::-1]}
    names = [spelled[name.casefold()] for name in distinct]
    if identity.roots is not None:
        # An adjusted contract, whose root ends in a digit, is left out of its underlying's chain.
        plain = (_venues.underlying_of(n[:-1]) if n[-1].isdigit() else n for n in names)
        names = [base if base in names else name for base, name in zip(plain, names, strict=True)]
    unnamed = names[0] if len(set(names)) == 1 else ""
    return np.array([*names, unnamed], dtype=object)[index]


def _days(table: Table, zone: str | None) -> Moments:
    """Each row's day. A snapshot that runs past midnight, or has gaps in its dates, is one day."""
    stamps = table.dates("date", zone)
    known, days = stamps[~np.isnat(stamps)], stamps.astype("datetime64[D]").astype(stamps.dtype)
    if known.size and (np.ptp(known) <= ONE_SNAPSHOT or len(np.unique(days[~np.isnat(days)])) < 2):
        return np.full_like(days, np.nanmax(days))
    return days


def _settled(table: Table) -> Table:
    """The table with the date order that all its rows prove, which one day's rows may not."""
    orders = table.date_orders
    return replace(table, date_order=orders[0]) if len(orders) == 1 else table


def _rows(table: Table, rows: Ints) -> Table:
    if len(rows) == len(table):
        return replace(table, notes=list(table.notes))
    labels, *columns = (
        replace(column, cells=column.cells.take(rows)) for column in (table.labels, *table.columns)
    )
    lines, notes = table.lines[rows], list(table.notes)
    part = replace(table, columns=columns, labels=labels, lines=lines, notes=notes)
    # Like the date order, the decimal mark may be proved by other rows only.
    vars(part)["_marks"] = table._marks
    return part


def _read_rows(table: Table, rows: Ints, chosen: QuoteOptions, path: str | None) -> Quotes:
    return quotes_of(_rows(table, rows), chosen, path)
