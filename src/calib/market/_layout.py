"""Where the table is in a grid: its titles, stacked headers, body and footers."""

import re
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from calib.pricing import Ints
from calib.runtime import InputError

from . import _dates, _numbers
from ._headers import Vocabulary, key
from ._sources import HEAD_ROWS, Grid

_SUMMARY = r"(?i)^((grand |sub)?totals?|sum|average|mean|合计|总计|平均值?)\W*$|^#\s"
_OPTION_WORDS = {"call", "put", "lookbackput", "american", "european"}


@dataclass(frozen=True)
class Block:
    """The table of one sheet.

    Attributes
    ----------
    stacks
        Each column's headers: the main one, then those above and below it.
    labels
        For each row, the sheet's name and the last line of text that stood alone above it.
    margins
        The filled cells of the rows above the header and of those set aside below it.
    skipped
        Lines below the header that were set aside as text or totals.
    """

    stacks: list[tuple[str, ...]]
    columns: list[pa.Array]
    numeric: list[bool]
    lines: Ints
    labels: pa.Array
    margins: list[list[str]]
    skipped: list[int]
    sheet: str
    score: int


def _is_value(cell: str) -> bool:
    return any(map(str.isdigit, cell)) and bool(_numbers.readings(cell) or _dates.readings(cell))


def _is_data(row: list[str]) -> bool:
    return any(map(_is_value, row))


def _names_option(row: list[str]) -> bool:
    return not _OPTION_WORDS.isdisjoint(map(key, row))


def _filled(row: list[str]) -> list[str]:
    return [cell for cell in row if cell]


def _taken(cells: pa.Array, positions: Ints) -> pa.Array:
    """The cells at rising `positions`, without a copy if those have no gaps."""
    if positions.size and positions[-1] - positions[0] == positions.size - 1:
        return cells.slice(positions[0], positions.size)
    return cells.take(positions)


def _rows(columns: list[pa.Array], positions: Ints) -> list[list[str]]:
    if not positions.size:
        return []
    cells = [_taken(column, positions).to_pylist() for column in columns]
    return [list(row) for row in zip(*cells, strict=True)]


def find_block(grid: Grid, vocabulary: Vocabulary) -> Block | None:
    """The table in `grid`, or None if it has no cells."""
    columns = [pc.utf8_trim_whitespace(column) for column in grid.columns]
    filled = np.array([pc.binary_length(column).to_numpy() > 0 for column in columns], dtype=bool)
    if not filled.any():
        return None
    counts = filled.sum(axis=0)
    used = np.flatnonzero(counts)
    head = _rows(columns, used[:HEAD_ROWS])
    main = _header_row(head, vocabulary)
    end = main + 1
    while end < len(head) - 1 and _continues_header(head[end], vocabulary):
        end += 1
    stacks = _stacks(head[max(main - 1, 0) : main], head[main], head[main + 1 : end], vocabulary)
    body = used[end:]
    first = filled.argmax(axis=0)[body]
    aside = _set_aside(columns, body, first, counts[body], head[main])
    margins = [_filled(row) for row in _rows(columns, body[aside])]
    rows = body[~aside]

    # Lines that stand alone, such as "Calls" or an expiry, label the rows under them.
    alone = [(used[i], _filled(row)) for i, row in enumerate(head[:end])]
    alone = [
        pair for pair in [*alone, *zip(body[aside], margins, strict=True)] if len(pair[1]) == 1
    ]
    labels = pa.array([grid.sheet, *(f"{grid.sheet}\n{cells[0]}" for _, cells in alone)])
    labels = labels.take(np.searchsorted([position for position, _ in alone], rows))

    filled = filled.take(rows, axis=1)
    holds = filled.any(axis=1)
    kept = [i for i, stack in enumerate(stacks) if stack[0] or holds[i]]
    _check_overflow(grid, filled, rows, stacks)
    return Block(
        [stacks[i] for i in kept],
        [_taken(columns[i], rows) for i in kept],
        [i in (grid.numeric or ()) for i in kept],
        grid.lines[rows],
        labels,
        [_filled(row) for row in head[:main]] + margins,
        grid.lines[body[aside]].tolist(),
        grid.sheet,
        vocabulary.score(head[main]),
    )


def _header_row(head: list[list[str]], vocabulary: Vocabulary) -> int:
    """The row with the most known names that has data under it; of equals, the nearest to it."""
    last_data = next((i for i in reversed(range(len(head))) if _is_data(head[i])), len(head))
    merits = {}
    for i, row in enumerate(head[: max(last_data, 1)]):
        cells = _filled(row)
        worded = [cell for cell in cells if not cell.lstrip("-+")[:1].isdigit()]
        # Numbers may head columns, as tickers do in Asia, but then a name must lead the row.
        named = len(worded) > len(cells) / 2 or vocabulary.score(cells[:1])
        if not named or row in head[:i]:
            continue
        if (score := vocabulary.score(worded)) or not _is_data(row):
            known = sum(bool(vocabulary.meanings(cell)) for cell in worded)
            merits[i] = (score, known, len(cells), -i if _is_data(row) else i)
    if not merits:
        raise InputError("It has no header row. Add one that names the columns.")
    best = max(merits, key=merits.__getitem__)
    # Names under the gaps of a row show that its own cells span several columns.
    if best + 1 in merits and merits[best + 1][0]:
        pairs = list(zip(head[best], head[best + 1], strict=True))[1:]
        return best + any(not high and vocabulary.meanings(low) for high, low in pairs)
    return best


def _continues_header(row: list[str], vocabulary: Vocabulary) -> bool:
    """Whether a row under the header holds tickers or units, and not data."""
    if key(row[0]) in ("ticker", "symbols", "symbol"):
        return True
    if len(_filled(row)) == 1 and row[0]:
        return any(meaning.name == "date" for meaning in vocabulary.meanings(row[0]))
    return not (_is_data(row) or _names_option(row))


def _stacks(
    above: list[list[str]], header: list[str], below: list[list[str]], vocabulary: Vocabulary
) -> list[tuple[str, ...]]:
    header = list(header)
    # pandas writes the name of its index in a row of its own, under the names of the levels.
    if below and below[-1][0] and len(_filled(below[-1])) == 1:
        header[0] = below.pop()[0]
    for row in above:
        if len(_filled(row)) > 1 and not any(":" in cell for cell in row):
            spread = np.maximum.accumulate([i * bool(cell) for i, cell in enumerate(row)])
            below = [*below, [row[i] for i in spread]]
            # A header merged over both rows leaves the lower cell empty.
            header = [
                low or (high if vocabulary.meanings(high) else "")
                for low, high in zip(header, row, strict=True)
            ]
    return list(zip(header, *below, strict=True))


def _set_aside(
    columns: list[pa.Array], body: Ints, first: Ints, counts: Ints, header: list[str]
) -> np.ndarray:
    """Flag repeated headers, totals, lines of text and footers among the rows `body`."""
    aside = np.zeros(len(body), dtype=bool)
    for column in np.flatnonzero(np.bincount(first)):
        which = np.flatnonzero(first == column)
        cells = _taken(columns[column], body[which])
        pattern = _SUMMARY + (f"|^{re.escape(header[column])}$" if header[column] else "")
        distinct = cells.unique()
        if len(marks := distinct.filter(pc.match_substring_regex(distinct, pattern))):
            aside[which] = pc.is_in(cells, marks).to_numpy(False)
    # SUM is also a ticker.
    marked = np.flatnonzero(aside)
    for i, row in zip(marked, _rows(columns, body[marked]), strict=True):
        dated = any(_dates.readings(cell) and not _numbers.readings(cell) for cell in row)
        aside[i] = row == header or row[first[i]][0] == "#" or not (dated or _names_option(row))
    if (width := len(_filled(header))) == 1:
        return aside
    lone = np.flatnonzero(counts == 1)
    for i, row in zip(lone, _rows(columns, body[lone]), strict=True):
        aside[i] = not _is_data(row)
    tail = np.arange(len(body))[-HEAD_ROWS:]
    sparse = counts[tail] <= max(np.median(counts) / 2 if len(body) else 0, 2)
    for i, row in reversed(list(zip(tail, _rows(columns, body[tail]), strict=True))):
        lead = row[first[i]]
        worded = not (_is_value(lead) or _numbers.is_missing(lead) or _names_option(row))
        short = sparse[i - tail[0]] and counts[i] < width
        if not (aside[i] or (worded and (short or not _is_data(row)))):
            break
        aside[i] = True
    return aside


def _check_overflow(
    grid: Grid, filled: np.ndarray, rows: Ints, stacks: list[tuple[str, ...]]
) -> None:
    """Refuse cells beyond the last header: in a text file, the ones before them have shifted."""
    width = max((i + 1 for i, stack in enumerate(stacks) if stack[0]), default=len(stacks))
    beyond = filled[width:].any(axis=0)
    if beyond.any() and grid.numeric is None:
        raise InputError(
            f"Row {grid.lines[rows[beyond.argmax()]]} has more cells than the header has names. "
            "Name every column, and put quotes around a number or text that holds the separator."
        )
