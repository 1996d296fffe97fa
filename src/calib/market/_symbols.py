"""Option symbols, which spell out root, expiry, type and strike."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from calib.pricing import Floats

from . import _dates, _terms
from ._table import Column, Moments, Table, Words

_ROOT = r"(?P<root>[A-Z][A-Z0-9.]*?)"
_STRIKE = r"(?P<strike>\d{1,9}(?:\.\d+)?)"
_TYPE = r"(?P<type>[CP])"
_OCC = r"^[A-Z][A-Z0-9. ]{0,5}\d{6}[CP]\d{8}$"
# (venue, order of the date, pattern)
_FORMS = (
    # SPY230915C00450000, and the brokers' .SPY230915C450
    ("us", "ymd", rf"^(?:O:|[.-])?{_ROOT} *(?P<expiry>\d{{6}}){_TYPE}{_STRIKE}(?:-\w*)?$"),
    # SPY|20210115|25.00C
    ("us", "ymd", rf"^\$?{_ROOT}\|(?P<expiry>\d{{8}})\|{_STRIKE}W?{_TYPE}$"),
    # SPY US 09/15/23 C450 Equity
    ("us", "mdy", rf"^{_ROOT} (?:US )?(?P<expiry>\d+/\d+/\d+) {_TYPE}{_STRIKE}(?: \w+)?$"),
    # BTC-22MAY20-9250-P
    ("crypto", "dmy", rf"^{_ROOT}(?:_\w+)?-(?P<expiry>\d+[A-Z]{{3}}\d\d)-{_STRIKE}-{_TYPE}$"),
    # BTC-USD-200522-9250-P
    ("crypto", "ymd", rf"^{_ROOT}(?:-USDT?)?-(?P<expiry>\d{{6}})-{_STRIKE}-{_TYPE}$"),
)
_PARTS = ("root", "expiry", "type", "strike")


@dataclass(frozen=True)
class Symbols:
    """The parts of a column of symbols. A row without a symbol has missing parts."""

    table: Table
    venue: str
    order: str
    parts: dict[str, pa.Array]

    @classmethod
    def find(cls, table: Table, name: str) -> "Symbols | None":
        """The column `name` taken apart, if most of its first cells have a known form."""
        if not table.named(name):
            return None
        cells = pc.utf8_upper(table.named(name)[0].cells)
        if pc.all(pc.match_substring_regex(cells, _OCC)).as_py():
            # Fixed places are many times quicker than capturing groups.
            cuts = zip(_PARTS, (0, -15, -9, -8), (-15, -9, -8, 99), strict=True)
            parts = {part: pc.utf8_slice_codeunits(cells, a, b) for part, a, b in cuts}
            return cls(table, "us", "ymd", parts | {"root": pc.utf8_rtrim(parts["root"], " ")})
        sample = cells.filter(pc.not_equal(cells, ""))[:50]
        for venue, order, pattern in _FORMS:
            if pc.match_substring_regex(sample, pattern).true_count > len(sample) / 2:
                found = pc.extract_regex(cells, pattern)
                parts = {part: pc.struct_field(found, part).fill_null("") for part in _PARTS}
                return cls(table, venue, order, parts)
        return None

    def column(self, part: str) -> Column:
        return Column(("symbol",), self.parts[part], None)

    def types(self) -> Words:
        return self.table.words(self.column("type"), _terms.TYPES)

    def strikes(self) -> Floats:
        """OCC symbols count thousandths; shortened ones write the strike as it is."""
        cells = self.parts["strike"]
        strikes = pc.cast(pc.if_else(pc.equal(cells, ""), None, cells), pa.float64())
        padded = pc.match_substring_regex(cells, r"^\d{6,}$").to_numpy(False)
        return strikes.to_numpy(False) / np.where(padded & (self.venue == "us"), 1000, 1)

    @cached_property
    def expiries(self) -> Moments:
        cells, index = self.column("expiry").distinct
        days = [_dates.readings(cell).get(self.order) for cell in cells.to_pylist()]
        return np.array(days, dtype="datetime64[us]")[index]
