"""Numbers as people write them: digit groups, decimal commas, percent signs and placeholders."""

import re
import unicodedata
from collections.abc import Callable, Iterable
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from calib.pricing import Floats
from calib.runtime import InputError

MARKS = {"point": ".", "comma": ","}

_MISSING = re.compile(
    r"[-–—−.?/*]*|n\.?/?a\.?|nan|nat|<na>|none|null|nil|missing|xx|#n/a.*|#[a-z/0]+[!?]|无",
    re.IGNORECASE,
)
_DECORATED = re.compile(
    r"([-+]?)[$€£¥₹]? ?([-+]?)([\d.,][\d.,' ]{0,400}?)(e[-+]?\d{1,3})? ?(%?) ?[$€£¥₹元]?",
    re.IGNORECASE | re.ASCII,
)
# Digits under each decimal mark. Groups are of three, or of two and then three as in India.
_DIGITS = {
    mark: re.compile(
        rf"(\d*|[1-9]\d{{0,2}}([{group}' ]\d{{2,3}})*[{group}' ]\d{{3}})([{mark}]\d*)?"
    )
    for mark, group in (".,", ",.")
}
# Programs write their largest float for "no value".
_LARGEST = 1e100
_EITHER_WAY = r"^[-+]?[1-9]\d{0,2}\.\d{3}$"


def is_missing(cell: str) -> bool:
    """Whether `cell` is empty or a placeholder such as "--" or "N/A"."""
    return _MISSING.fullmatch(cell) is not None


def readings(cell: str) -> dict[str, float]:
    """The value of `cell` under each decimal mark that it allows; empty if it is no number."""
    text = unicodedata.normalize("NFKC", cell).replace("−", "-").replace("–", "-").replace("’", "'")
    if text.startswith("(") and text.endswith(")"):
        text = "-" + text[1:-1]
    match = _DECORATED.fullmatch(text)
    if not match or (match[1] and match[2]) or not match[3].strip(".,' "):
        return {}
    found = {}
    for mark, pattern in _DIGITS.items():
        if pattern.fullmatch(match[3]):
            digits = re.sub(rf"[^\d{mark}]", "", match[3]).replace(",", ".")
            number = match[1] + match[2] + digits + (match[4] or "")
            # In decimal arithmetic, so that 4.3% is exactly the float 0.043.
            value = float(Decimal(number).scaleb(-2) if match[5] else number)
            if abs(value) < _LARGEST:
                found[mark] = value
    return found


def marks_shown(cells: Iterable[str]) -> set[str]:
    """The decimal marks that some cell proves: "12,5" proves the comma, and "1,234" nothing."""
    return {next(iter(found)) for cell in cells if len(found := readings(cell)) == 1}


def parse_numbers(
    cells: pa.Array, mark: str | None, table_marks: Callable[[], set[str]], typed: bool = False
) -> Floats:
    """Parse distinct cells; a placeholder is NaN.

    Without a `mark`, "1,234" is settled by the other cells, and then by `table_marks()`.
    An error's position is the cell's.
    """
    if (values := plain(cells, mark, typed)) is not None:
        return values
    texts = cells.to_pylist()
    found = [readings(text) for text in texts]
    shown = {mark} if mark else {next(iter(each)) for each in found if len(each) == 1}
    values = np.full(len(texts), np.nan)
    for position, (text, each) in enumerate(zip(texts, found, strict=True)):
        if len(set(each.values())) == 1:
            values[position] = next(iter(each.values()))
        elif each:
            shown = shown or table_marks()
            if "." in text and (typed or "," not in shown):
                values[position] = each["."]
            elif len(shown) == 1:
                values[position] = each[next(iter(shown))]
            else:
                raise InputError(
                    f"{text!r} could be {each['.']:g} or {each[',']:g}. "
                    "Pass --decimal point or --decimal comma.",
                    position,
                )
        elif not is_missing(text):
            raise InputError(f"{text[:60]!r} is not a number.", position)
    return values


def plain(cells: pa.Array, mark: str | None, typed: bool) -> Floats | None:
    """The quick way, for cells that a program wrote; None if these need a closer look."""
    if mark == "," and not typed:
        return None
    blank = pc.equal(cells, "")
    filled = pc.if_else(blank, None, cells) if blank.true_count else cells
    try:
        # Failing is slow, so a few cells go first.
        pc.cast(filled[:20], pa.float64())
        values = pc.cast(filled, pa.float64()).to_numpy(False, writable=True)
    except pa.ArrowInvalid:
        return None
    if (np.abs(values) >= _LARGEST).any():
        return None
    if typed or mark or _shows_point(cells[:20]) or _shows_point(cells):
        return values
    return None if pc.match_substring(cells, ".").true_count else values


def _shows_point(cells: pa.Array) -> bool:
    pointed = cells.filter(pc.match_substring(cells, "."))
    return pc.match_substring_regex(pointed, _EITHER_WAY).false_count > 0
