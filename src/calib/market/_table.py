"""A table that has been found: named columns of text that parse on demand."""

import re
import unicodedata
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import ArrayLike, NDArray

from calib.pricing import Floats, Ints
from calib.runtime import InputError, require

from . import _dates, _numbers
from ._headers import AMOUNTS, Meaning, Vocabulary, key, own_name

type Moments = NDArray[np.datetime64]
type Words = NDArray[np.object_]

_DATED = ("date", "expiry", "maturity", "last_trade")
_PERCENT = re.compile(r"%|\uff05|(\b|_)(pct|percent)\b", re.IGNORECASE)
_TIME_UNITS = {
    365: "d|days?|天|日",
    365 / 7: "w|wks?|weeks?|周",
    12: "m|mos?|months?|个?月",
    1: "y|yrs?|years?|年",
}
_EVIDENCE_CELLS = 2_000


@dataclass(frozen=True, eq=False)
class Column:
    """One column's text. `stack` is its headers, the main one first.

    `numeric` says that the source held real numbers here, as a workbook can.
    """

    stack: tuple[str, ...]
    cells: pa.Array
    meaning: Meaning | None
    numeric: bool = False

    @property
    def name(self) -> str:
        """Our name for the column, or else its own header in lower case."""
        return self.meaning.name if self.meaning else own_name(self.stack[0])

    @cached_property
    def first(self) -> str:
        """The first cell that is not missing, or ""."""
        if not _numbers.is_missing(top := self.cells[0].as_py()):
            return top
        cells = (cell.as_py() for cell in self.distinct[0])
        return next((cell for cell in cells if not _numbers.is_missing(cell)), "")

    @cached_property
    def distinct(self) -> tuple[pa.Array, Ints]:
        """The different cells in order of appearance, and each row's index into them."""
        encoded = self.cells.dictionary_encode()
        return encoded.dictionary, encoded.indices.to_numpy()


@dataclass(frozen=True, eq=False)
class Table:
    """A table's text under our column names. Its methods parse one column each.

    Attributes
    ----------
    source
        The file as the user named it, for messages.
    lines
        Each row's line in the file, or its position in a DataFrame.
    labels
        Each row's sheet and, on a second line, the heading that it stands under.
    margins
        The cells of title rows and footers.
    notes
        What was set aside or assumed in reading.
    """

    source: str
    columns: Sequence[Column]
    lines: Ints
    labels: Column
    vocabulary: Vocabulary
    margins: Sequence[Sequence[str]] = ()
    notes: list[str] = field(default_factory=list)
    date_order: str | None = None
    decimal: str | None = None

    def __len__(self) -> int:
        return len(self.lines)

    def __contains__(self, name: str) -> bool:
        """Whether there is a column `name` with something in it."""
        return any(column.first for column in self.named(name))

    def named(self, name: str) -> list[Column]:
        """All the columns that `name` could mean."""
        mapped = [column for column in self.columns if column.meaning and column.name == name]
        return mapped or [column for column in self.columns if column.name == name]

    @cached_property
    def blank(self) -> Column:
        """A column of empty cells."""
        return Column(("",), pa.repeat("", len(self)), None)

    def column(self, name: str | Column) -> Column:
        """The column `name`; if the table has none, a column of empty cells."""
        if isinstance(name, Column):
            return name
        first, *others = self.named(name) or [self.blank]
        for other in others:
            if not other.cells.equals(first.cells):
                raise self.error(
                    f"The columns {first.stack[0]!r} and {other.stack[0]!r} both give the {name}, "
                    "and they differ. Rename or remove one."
                )
        return first

    def renamed(self, old: str, new: str) -> "Table":
        """The table with the column `old` taken as `new`."""
        chosen = self.named(old)
        columns = [replace(c, meaning=Meaning(new, 0)) if c in chosen else c for c in self.columns]
        return replace(self, columns=columns)

    @property
    def text(self) -> pd.DataFrame:
        """The cells as written, under the user's headers, indexed by line."""
        cells = {i: pd.array(column.cells, dtype="str") for i, column in enumerate(self.columns)}
        frame = pd.DataFrame(cells, index=pd.Index(self.lines, name="row"))
        return frame.set_axis([column.stack[0] for column in self.columns], axis=1)

    def place(self, position: int) -> str:
        """ "row 12", with the sheet if the table has several."""
        sheets = {label.split("\n")[0] for label in self.labels.distinct[0].to_pylist()}
        sheet = self.labels.cells[position].as_py().split("\n")[0]
        return f"row {self.lines[position]}" + (f" of sheet {sheet!r}" if len(sheets) > 1 else "")

    def error(self, cause: str, position: int | None = None) -> InputError:
        """An error that names the file and, given a position in the table, its row."""
        place = "" if position is None else f", {self.place(position)}"
        return InputError(f"{self.source}{place}: {cause}")

    @contextmanager
    def located(self, positions: ArrayLike | None = None) -> Iterator[None]:
        """Add the file and row to an error about arrays that hold the table's rows `positions`.

        By default the arrays hold all the rows. With `positions` empty, only the file is added.
        """
        try:
            yield
        except InputError as error:
            if str(error).startswith((f"{self.source}:", f"{self.source},")):
                raise
            position = error.position
            if position is not None and positions is not None:
                position = int(np.asarray(positions)[position]) if np.size(positions) else None
            raise self.error(str(error), position) from None

    def require(self, holds: ArrayLike, message: str, *values: ArrayLike) -> None:
        """`calib.runtime.require` on whole columns, naming the file and row."""
        with self.located():
            require(holds, message, *values)

    def need(self, *names: str, otherwise: str = "") -> None:
        """Refuse a table that has none of the columns `names`."""
        if any(name in self for name in names):
            return
        if empty := [column for name in names for column in self.named(name)]:
            raise self.error(f"The column {empty[0].stack[0]!r} is empty.{otherwise}")
        headers = ", ".join(repr(column.stack[0][:30]) for column in self.columns[:25])
        raise self.error(
            f"There is no {' or '.join(names)} column among {headers}. "
            f"Name it with --column {names[0]}=HEADER.{otherwise}"
        )

    def _parsed(self, name: str | Column, parse: Callable[[pa.Array], np.ndarray]) -> np.ndarray:
        """Parse each different cell once, and spread the results over the rows."""
        column = self.column(name)
        cells, index = column.distinct
        try:
            return parse(cells)[index]
        except InputError as error:
            position = int(np.argmax(index == error.position))
            raise self.error(f"Under {column.stack[0]!r}, {error}", position) from None

    def _each(self, name: str | Column, parse: Callable[[str], object], kind: str) -> np.ndarray:
        def parse_all(cells: pa.Array) -> np.ndarray:
            values: list[object] = []
            for cell in cells.to_pylist():
                try:
                    values.append(None if _numbers.is_missing(cell) else parse(cell))
                except InputError as error:
                    raise InputError(str(error), len(values)) from None
            return np.array(values, dtype=kind)

        return self._parsed(name, parse_all)

    @cached_property
    def _marks(self) -> set[str]:
        return _numbers.marks_shown(
            cell
            for column in self.columns
            for cell in column.distinct[0][:_EVIDENCE_CELLS].to_pylist()
        )

    def _numbers(self, column: Column, cells: pa.Array) -> Floats:
        return _numbers.parse_numbers(cells, self.decimal, lambda: self._marks, column.numeric)

    def numbers(self, name: str | Column) -> Floats:
        """A column as floats, NaN where missing. Percentages, so marked, become decimals."""
        column = self.column(name)
        if not column.first:
            return np.full(len(self), np.nan)
        values = _numbers.plain(column.cells, self.decimal, column.numeric)
        if values is None:
            values = self._parsed(column, lambda cells: self._numbers(column, cells))
        if any(_PERCENT.search(header) for header in column.stack) and column.name not in AMOUNTS:
            signed = pc.match_substring(column.cells, "%").to_numpy(False)
            return np.where(signed, values, values / 100)
        return values

    def years(self, name: str) -> Floats:
        """Durations in years. A cell like "3M" or a header like "T (days)" gives the unit."""
        column = self.column(name)
        if not column.first:
            return self.numbers(column)
        cells, index = column.distinct
        per_year = np.full(len(cells), 365.0 if name == "days" else 1.0)
        for count, unit in _TIME_UNITS.items():
            heading = rf"(?i)^({unit})$|[(\[\uff08](in )?({unit})[)\]\uff09]"
            if any(re.search(heading, header) for header in column.stack):
                per_year[:] = count
        for count, unit in _TIME_UNITS.items():
            pattern = rf"(?i)(\d) ?({unit})$"
            per_year[pc.match_substring_regex(cells, pattern).to_numpy(False)] = count
            cells = pc.replace_substring_regex(cells, pattern, r"\1")
        return self._parsed(column, lambda _: self._numbers(column, cells)) / per_year[index]

    @cached_property
    def date_orders(self) -> list[str]:
        """The orders of day, month and year that all the table's dates allow."""
        if self.date_order:
            return [self.date_order]
        dated = [column for column in self.columns if column.name in _DATED]
        open_to_doubt = r"^\D*\d\d?\D+\d\d?\D+\d|^\d{6}$"
        return _dates.orders_allowed(
            cell
            for cells in (column.distinct[0] for column in dated)
            for cell in cells.filter(pc.match_substring_regex(cells, open_to_doubt)).to_pylist()
        )

    def dates(self, name: str | Column, zone: str | None = None) -> Moments:
        """A column as moments, NaT where missing. Those with a zone are moved to `zone`."""

        def parse(cell: str) -> object:
            found = _dates.readings(cell)
            plain = len(found) == len(_dates.ORDERS) and len(set(found.values())) == 1
            orders = ["ymd"] if plain else self.date_orders or _dates.orders_allowed([first])
            return _dates.wall_clock(_dates.settle(cell, found, orders), zone)

        # Where the dates contradict each other, the error falls on one that the first rules out.
        first = self.column(name).first
        return self._each(name, parse, "datetime64[us]")

    def words(self, name: str | Column, choices: Mapping[str, str] | None = None) -> Words:
        """A column as text, None where missing. `choices` maps each allowed spelling to a word."""

        def parse(cell: str) -> str:
            if choices is None:
                return unicodedata.normalize("NFC", cell.removeprefix("'"))
            word = "-1" if cell in ("-1", "-1.0") else key(cell.removesuffix(".0"))
            if word not in choices:
                allowed = " or ".join(map(repr, dict.fromkeys(choices.values())))
                raise InputError(f"{cell[:60]!r} is not {allowed}.")
            return choices[word]

        return self._each(name, parse, "object")

    def holds_numbers(self, name: str | Column) -> bool:
        """Whether most of the first cells of a column are numbers."""
        column = self.column(name)
        cells = {column.first, *column.cells[:20].to_pylist()}
        cells = {cell for cell in cells if not _numbers.is_missing(cell)}
        return sum(bool(_numbers.readings(cell)) for cell in cells) > len(cells) / 2

    def holds_dates(self, name: str | Column) -> bool:
        """Whether a column's first value is a date."""
        return bool(_dates.readings(self.column(name).first))


def listed(items: Sequence[object] | np.ndarray, most: int = 5) -> str:
    """ "1, 2, 3, 4, 5 and 7 more"."""
    more = f" and {len(items) - most:,} more" if len(items) > most else ""
    return ", ".join(map(str, items[:most])) + more
