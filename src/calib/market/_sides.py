"""Calls beside puts, turned into one row an option."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pyarrow as pa

from ._headers import OPTION, PRICES, Meaning, side_in
from ._table import Column, Table


def one_row_an_option(table: Table) -> Table:
    """`table` itself, or each of its rows as a call and then a put."""
    columns = [_resolved(table, column) for column in table.columns if column.meaning]
    marked = {c.meaning.side for c in columns if c.meaning and c.name in PRICES} - {None}
    counts = Counter((c.name, c.meaning.side) for c in columns if c.meaning)
    paired = [name for name in PRICES if counts[name, None] == 2]
    if not marked and (not paired or len(table.named("type")) == 1):
        return replace(table, columns=[*columns, *(c for c in table.columns if not c.meaning)])

    first = _first_side(table, paired[0]) if paired else "call"
    order = np.arange(2 * len(table)).reshape(2, -1).T.ravel()
    types = pa.array(["call", "put"]).take(order // len(table))
    long = [Column(("type",), types, Meaning("type", 0))]
    for name in dict.fromkeys(column.name for column in columns if column.name != "type"):
        named = [column for column in columns if column.name == name]
        sides = {column.meaning.side: column for column in named if column.meaning}
        if counts[name, None] == 2:
            sides = dict(zip((first, _other(first)), named, strict=False))
        elif counts[name, None] > 2:
            raise table.error(f"There are {len(named)} columns headed {named[0].stack[0]!r}.")
        elif name in PRICES and name != "implied_vol":
            # A price that belongs to neither side is the underlying's.
            sides.pop(None, None)
        halves = [sides.get(side, sides.get(None, table.blank)) for side in ("call", "put")]
        cells = pa.concat_arrays([half.cells for half in halves]).take(order)
        long.append(replace(named[0], cells=cells, numeric=any(half.numeric for half in halves)))
    labels = replace(table.labels, cells=table.labels.cells.take(order % len(table)))
    return replace(table, columns=long, lines=np.repeat(table.lines, 2), labels=labels)


def _other(side: str) -> str:
    return "put" if side == "call" else "call"


def _resolved(table: Table, column: Column) -> Column:
    """A column headed just "Calls" holds their prices or their symbols."""
    if column.meaning and column.name == OPTION:
        name = "price" if table.holds_numbers(column) else "symbol"
        if name not in table:
            return replace(column, meaning=replace(column.meaning, name=name))
        return replace(column, meaning=None)
    return column


def _first_side(table: Table, name: str) -> str:
    """Which of two columns with one header holds the calls, whose prices fall with the strike."""
    if name in ("bid", "ask", "price", "last") and "strike" in table:
        left, right = (table.numbers(column) for column in table.named(name))
        gap, strike = np.nan_to_num(left) - np.nan_to_num(right), table.numbers("strike")
        rises = np.sign(np.diff(gap)) * np.sign(np.diff(strike))
        if (trend := np.nansum(rises)) and abs(trend) > np.nansum(np.abs(rises)) / 4:
            return "put" if trend > 0 else "call"
    texts = [header for column in table.columns for header in column.stack]
    texts += [cell for row in table.margins for cell in row]
    return next(filter(None, map(side_in, texts)), "call")
