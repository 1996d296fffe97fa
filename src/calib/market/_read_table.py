"""The one table reader, for every kind of table and every source."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
import pyarrow as pa

from calib.runtime import InputError, unknown_name

from . import _dates, _numbers
from ._headers import Vocabulary, key
from ._layout import Block, find_block
from ._sources import Grid, Source, read_grids
from ._table import Column, Table, listed


def read_table(
    source: Source,
    kind: str = "contracts",
    *,
    columns: Mapping[str, str] | None = None,
    date_order: str | None = None,
    decimal: str | None = None,
    sheet: str | None = None,
) -> Table:
    """Find the table in a CSV, TSV, Excel or Parquet file or a DataFrame, and name its columns.

    Parameters
    ----------
    kind
        Whose header synonyms apply: "contracts", "quotes", "panel", "prices", "curve" or
        "dividends".
    columns
        Our name to the file's header, for headers that are not known synonyms.
    date_order
        "dmy", "mdy" or "ymd", where the dates themselves do not settle it.
    decimal
        "point" or "comma", where the numbers themselves do not settle it.
    sheet
        The sheet to read. By default, all those that share the best header.
    """
    if decimal is not None and decimal not in _numbers.MARKS:
        raise unknown_name("There is no decimal mark", decimal, _numbers.MARKS)
    date_order = _dates.check_order(date_order)
    vocabulary = Vocabulary(kind, columns)
    name = "The DataFrame" if isinstance(source, pd.DataFrame) else str(source)
    try:
        grids = read_grids(source, vocabulary.score)
        if sheet is not None and sheet not in (sheets := [grid.sheet for grid in grids]):
            raise unknown_name("There is no sheet", sheet, sheets)
        blocks, notes = _blocks([g for g in grids if sheet in (None, g.sheet)], vocabulary)
        headers = [header for stack in blocks[0].stacks for header in stack if header]
        for theirs in (columns or {}).values():
            if key(theirs) not in map(key, headers):
                raise unknown_name("There is no column", theirs, headers)
    except InputError as error:
        raise InputError(f"{name}: {error}") from None
    found = [
        Column(
            blocks[0].stacks[i],
            _joined([block.columns[i] for block in blocks]),
            meaning,
            any(block.numeric[i] for block in blocks),
        )
        for i, meaning in enumerate(vocabulary.assign(blocks[0].stacks))
    ]
    return Table(
        name,
        found,
        np.concatenate([block.lines for block in blocks]),
        Column(("heading",), _joined([block.labels for block in blocks]), None),
        vocabulary,
        [row for block in blocks for row in block.margins],
        notes,
        date_order,
        _numbers.MARKS.get(decimal or ""),
    )


def _joined(parts: list[pa.Array]) -> pa.Array:
    return parts[0] if len(parts) == 1 else pa.concat_arrays(parts)


def _blocks(grids: list[Grid], vocabulary: Vocabulary) -> tuple[list[Block], list[str]]:
    """The tables to read, which share one header, and notes on what is left out."""
    found, errors = [], []
    for grid in grids:
        try:
            block = find_block(grid, vocabulary)
        except InputError as error:
            errors.append(error)
        else:
            found += [block] if block and len(block.lines) else []
    if not found:
        raise errors[0] if errors else InputError("The table is empty: it has no rows of data.")
    best = max(found, key=lambda block: block.score)
    header = [key(stack[0]) for stack in best.stacks]
    blocks = [block for block in found if [key(stack[0]) for stack in block.stacks] == header]
    sheets = [block.sheet for block in blocks]
    for block in found:
        if block.score == best.score and block.sheet not in sheets:
            raise InputError(
                f"The sheets {best.sheet!r} and {block.sheet!r} hold different tables. "
                "Choose one with --sheet."
            )
    notes = []
    if others := [repr(grid.sheet) for grid in grids if grid.columns and grid.sheet not in sheets]:
        notes.append(f"Sheets with other contents were not read: {listed(others)}.")
    if skipped := [line for block in blocks for line in block.skipped]:
        notes.append(f"Rows of text or totals were not read as data: {listed(skipped)}.")
    return blocks, notes
