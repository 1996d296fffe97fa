"""From a file or a DataFrame to grids of text cells, within the size limits."""

import csv
import io
import re
import zipfile
import zlib
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import datetime, time
from itertools import islice
from pathlib import Path

import chardet
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from calib.pricing import Ints
from calib.runtime import InputError

type Source = str | Path | pd.DataFrame

MAX_BYTES = 250_000_000
MAX_ROWS = 1_000_000
MAX_COLUMNS = 10_000
MAX_CELLS = 30_000_000
# A header must lie within this many filled rows of the top.
HEAD_ROWS = 60

# With "ascii" among them, a plain file is known at once and no other reading is scored.
_ENCODINGS = [
    "ascii",
    "utf-8",
    "utf-8-sig",
    "utf-16",
    "utf-16-le",
    "utf-16-be",
    "gb18030",
    "cp1252",
]
_SEPARATORS = "\t;,|"
_CHUNK_ROWS = 500
_ARCHIVE_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, ValueError)


@dataclass(frozen=True)
class Grid:
    """One sheet's cells as text, by column, with "" for an empty cell.

    `numeric` lists the columns in which the source held real numbers, whose point can only be a
    decimal point. It is None for a text file.
    """

    columns: list[pa.Array]
    lines: Ints
    sheet: str = ""
    numeric: set[int] | None = None


def read_grids(source: Source, score: Callable[[list[str]], int]) -> list[Grid]:
    """Read every sheet. `score` says how much a row looks like a header."""
    if isinstance(source, pd.DataFrame):
        return [_from_frame(source)]
    path = Path(source).expanduser()
    try:
        _check("bytes", path.stat().st_size, MAX_BYTES)
        with path.open("rb") as stream:
            data = stream.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"It cannot be opened: {error.strerror}.") from None
    _check("bytes", len(data), MAX_BYTES)
    if data.startswith(b"PAR1"):
        return [_from_parquet(data)]
    if data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        return _from_workbook(data)
    return [_from_text(data, score)]


def _check(what: str, count: int, limit: int) -> None:
    if count > limit:
        raise InputError(f"It holds {count:,} {what}, over the limit of {limit:,}. Split it.")


def _check_shape(rows: int, columns: int) -> None:
    _check("rows", rows, MAX_ROWS)
    _check("columns", columns, MAX_COLUMNS)
    _check("cells", rows * columns, MAX_CELLS)


def _packed(rows: Iterator[list[str]]) -> pa.ListArray:
    """Pack rows a few at a time, so that Python's strings never pile up."""
    kind = pa.list_(pa.string())
    chunks = [pa.array([], kind)]
    while chunk := list(islice(rows, _CHUNK_ROWS)):
        chunks.append(pa.array(chunk, kind))
    return pa.concat_arrays(chunks)


def _columns(rows: pa.ListArray) -> list[pa.Array]:
    offsets = rows.offsets.to_numpy()
    starts, widths = offsets[:-1], np.diff(offsets)
    _check_shape(len(rows), widths.max(initial=0))
    cells = pa.concat_arrays([rows.values, pa.array([""])])
    return [
        cells.take(np.where(column < widths, starts + column, len(cells) - 1))
        for column in range(widths.max(initial=0))
    ]


def _from_text(data: bytes, score: Callable[[list[str]], int]) -> Grid:
    found = chardet.detect(data, max_bytes=len(data) or 1, include_encodings=_ENCODINGS)
    try:
        text = io.TextIOWrapper(io.BytesIO(data), found["encoding"] or "utf-8").read()
    except UnicodeDecodeError:
        cause = "It is not a CSV, Excel or Parquet file. If it is text, save it as UTF-8."
        raise InputError(cause) from None
    # Some exporters pad cells or files with NUL, which no editor shows.
    text = text.replace("\0", "")
    separator = _separator(text, score)
    if len(text) > MAX_ROWS:
        _check("rows", text.count("\n"), MAX_ROWS)
    if len(text) > MAX_CELLS:
        _check("cells", text.count(separator), MAX_CELLS)

    # Past the last quotation mark a plain split is exact, and many times quicker than `csv`.
    last = len(text) if separator == " " else text.rfind('"')
    cut = 0 if last < 0 else text.find("\n", last) + 1 or len(text)
    reader = csv.reader(
        io.StringIO(text[:cut]), delimiter=separator, skipinitialspace=True, strict=True
    )
    ends = [0]

    def quoted_rows() -> Iterator[list[str]]:
        for row in reader:
            ends.append(reader.line_num)
            yield row

    try:
        quoted = _packed(quoted_rows())
    except csv.Error as error:
        cause = f"Row {ends[-1] + 1} has a stray quotation mark or an overlong cell ({error})."
        raise InputError(cause) from None
    plain = pc.split_pattern(pc.split_pattern(pa.array([text[cut:]]), "\n").values, separator)
    lines = np.concatenate([np.array(ends[:-1], dtype=np.int64), ends[-1] + np.arange(len(plain))])
    return Grid(_columns(pa.concat_arrays([quoted, plain])), lines + 1)


def _separator(text: str, score: Callable[[list[str]], int]) -> str:
    """The separator that shows the best header, and then the most rows of one width."""
    filled = re.finditer(r"\S[^\n]*", text[:500_000])
    lines = [line[0][:100_000] for line in islice(filled, HEAD_ROWS)]

    def merit(separator: str) -> tuple[int, int]:
        rows = (
            next(csv.reader([line], delimiter=separator)) for line in lines if separator in line
        )
        split = [row for row in rows if len(row) > 1]
        widths = Counter(map(len, split))
        return max(map(score, split), default=0), max(widths.values(), default=0)

    present = [separator for separator in _SEPARATORS if any(separator in line for line in lines)]
    best = max(present, key=merit) if len(present) > 1 else [*present, ","][0]
    aligned = sum(len(line.split()) > 1 for line in lines) > len(lines) / 2
    return " " if aligned and sum(best in line for line in lines) < min(2, len(lines)) else best


def _cell_text(cell: object) -> str:
    if isinstance(cell, float) and cell.is_integer():
        return str(int(cell))
    if isinstance(cell, datetime) and cell.time() == time():
        return str(cell.date())
    return str(cell)


def _from_workbook(data: bytes) -> list[Grid]:
    from python_calamine import CalamineError, CalamineWorkbook

    grids = []
    try:
        if data.startswith(b"PK"):
            _check_unpacked(zipfile.ZipFile(io.BytesIO(data)))
        workbook = CalamineWorkbook.from_filelike(io.BytesIO(data))
        for name in workbook.sheet_names:
            rows = workbook.get_sheet_by_name(name, load_merged_cells=False).to_python(
                skip_empty_area=False
            )
            columns = _columns(_packed([_cell_text(cell) for cell in row] for row in rows))
            numeric = {i for row in rows for i, cell in enumerate(row) if isinstance(cell, float)}
            grids.append(Grid(columns, np.arange(len(rows)) + 1, name, numeric))
            _check("rows", sum(len(grid.lines) for grid in grids), MAX_ROWS)
    except InputError:
        raise
    except (CalamineError, *_ARCHIVE_ERRORS) as error:
        raise InputError(f"The workbook is damaged or has a password ({error}).") from None
    return grids


def _check_unpacked(archive: zipfile.ZipFile) -> None:
    """Measure a workbook before loading it, which fills in every cell up to the farthest one."""
    names = archive.namelist()
    if "xl/workbook.xml" not in names:
        raise InputError(
            "It is an archive, but not an .xlsx workbook. Unpack it or save it as CSV."
        )
    size = sum(entry.file_size for entry in archive.infolist())
    _check("bytes when unpacked", size, MAX_BYTES)
    shared = archive.read("xl/sharedStrings.xml") if "xl/sharedStrings.xml" in names else b""
    lengths = {b"%d" % i: len(text) for i, text in enumerate(re.split(rb"</(?:\w+:)?si>", shared))}
    repeated = 0
    for name in names:
        xml = archive.read(name)
        if b"sheetData" not in xml:
            continue
        letters = set(re.findall(rb"""\sr=["']([A-Za-z]{1,7})\d""", xml))
        rows = set(re.findall(rb"""\sr=["'][A-Za-z]*(\d{1,12})""", xml))
        width = max(map(_column_number, letters), default=0)
        _check_shape(max(map(int, rows), default=0), width)
        used = re.findall(rb"""t=["']s["'][^>]*>\s*<(?:\w+:)?v>(\d+)""", xml)
        repeated += sum(lengths.get(index, 0) for index in used)
        _check("bytes when unpacked", repeated, MAX_BYTES)


def _column_number(letters: bytes) -> int:
    return sum((letter - 64) * 26**place for place, letter in enumerate(letters.upper()[::-1]))


def _from_parquet(data: bytes) -> Grid:
    import pyarrow.parquet as pq

    try:
        file = pq.ParquetFile(pa.BufferReader(data))
        about = file.metadata
        _check_shape(about.num_rows, about.num_columns)
        size = sum(about.row_group(i).total_byte_size for i in range(about.num_row_groups))
        _check("bytes when unpacked", size, MAX_BYTES)
        frame = file.read().to_pandas()
    except InputError:
        raise
    except (pa.ArrowException, OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(f"The Parquet file is damaged ({error}).") from None
    return _from_frame(frame)


def _from_frame(frame: pd.DataFrame) -> Grid:
    """A frame's rows are numbered by position, as `iloc` counts them."""
    _check_shape(*frame.shape)
    if any(frame.index.names) or not pd.api.types.is_integer_dtype(frame.index):
        names = [name or "" for name in frame.index.names]
        frame = frame.rename_axis(index=names).reset_index(allow_duplicates=True)
    columns = []
    for header, values in frame.items():
        headers = header if isinstance(header, tuple) else (header,)
        if values.dtype in (np.float64, np.float32, np.int64):
            cells = pc.cast(pa.array(values), pa.string())
        else:
            cells = pa.array(values.astype("str").to_numpy(object, na_value=""), pa.string())
        top = pa.array([str(part) for part in headers[: frame.columns.nlevels]])
        columns.append(pa.concat_arrays([top, cells.fill_null("")]))
    texts = [pd.api.types.infer_dtype(values) == "string" for _, values in frame.items()]
    numeric = {position for position, is_text in enumerate(texts) if not is_text}
    return Grid(columns, np.arange(-frame.columns.nlevels, len(frame)), numeric=numeric)
