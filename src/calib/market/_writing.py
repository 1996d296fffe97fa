"""The one CSV writer."""

import re
from pathlib import Path
from typing import TextIO

import numpy as np
import pandas as pd

from calib.runtime import whole_file

_FORMULA = re.compile(r"\t|\s*[=+\-@\uff1d\uff0b\uff0d\uff20]")
_HARMLESS = re.compile(r"[-+]?[\d.,\s]*([eE][-+]?\d+)?%?|-+")


def _as_text(cell: object) -> object:
    if not isinstance(cell, str):
        return cell
    # A bare carriage return is not quoted, so what follows it would start a new cell.
    text = re.sub(r"\r\n?", "\n", cell)
    return "'" + text if _FORMULA.match(text) and not _HARMLESS.fullmatch(text) else text


def write_csv(frame: pd.DataFrame, destination: str | Path | TextIO, index: bool = False) -> None:
    """Write `frame` as UTF-8 CSV; a file appears whole or not at all.

    Text that a spreadsheet would run as a formula, in a cell or a header, gets a leading
    apostrophe, which our readers take off again. Numbers keep all their digits.
    """
    safe = frame.reset_index(allow_duplicates=True) if index else frame.copy()
    for position, kind in enumerate(safe.dtypes):
        if kind.kind == "O":
            codes, cells = pd.factorize(safe.iloc[:, position])
            safe.isetitem(position, np.array([*map(_as_text, cells), None], dtype=object)[codes])
    safe = safe.rename(columns=_as_text)
    if isinstance(destination, str | Path):
        with whole_file(destination) as scratch:
            safe.to_csv(scratch, index=False, lineterminator="\n")
    else:
        safe.to_csv(destination, index=False, lineterminator="\n")
