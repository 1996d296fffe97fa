"""The one CSV writer."""

import re
from pathlib import Path
from typing import TextIO

import pandas as pd

from calib.runtime import whole_file

_FORMULA = re.compile(r"[\t\r]|\s*[=+\-@\uff1d\uff0b\uff0d\uff20]")
_HARMLESS = re.compile(r"[-+]?[\d.,\s]*([eE][-+]?\d+)?%?|-+")


def _as_text(cell: object) -> object:
    if isinstance(cell, str) and _FORMULA.match(cell) and not _HARMLESS.fullmatch(cell):
        return "'" + cell
    return cell


def write_csv(frame: pd.DataFrame, destination: str | Path | TextIO, index: bool = False) -> None:
    """Write `frame` as UTF-8 CSV; a file appears whole or not at all.

    Text that a spreadsheet would run as a formula, in a cell or a header, gets a leading
    apostrophe, which our readers take off again. Numbers keep all their digits.
    """
    safe = frame.reset_index(allow_duplicates=True) if index else frame.copy()
    for position, kind in enumerate(safe.dtypes):
        if kind.kind == "O":
            safe.isetitem(position, safe.iloc[:, position].astype(object).map(_as_text))
    safe = safe.rename(columns=_as_text)
    if isinstance(destination, str | Path):
        with whole_file(destination) as scratch:
            safe.to_csv(scratch, index=False, lineterminator="\n")
    else:
        safe.to_csv(destination, index=False, lineterminator="\n")
