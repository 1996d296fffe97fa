"""Facts in the rows above and below a table, such as "Last: 150.28"."""

import re
from collections.abc import Iterator
from datetime import datetime

from calib.runtime import InputError

from . import _dates, _numbers
from ._table import Table

_DATE = re.compile(
    r"(\d{1,4}[-/.年]\d\d?[-/.月]\d{1,4}日?|\d\d?[- ]?[a-z]{3,9}[- ]?\d{2,4}|\d{8}"
    r"|\b[a-z]{3,9}\.? \d\d?(st|nd|rd|th)?,? \d{4})"
    r"((,? at |,? @ |,? |t)\d\d?:\d\d(:\d\d)? ?([ap]m)?( ?[-+]\d\d:?\d\d| [a-z]{2,4}\b|z)?)?",
    re.IGNORECASE,
)
_AS_OF = re.compile(r"\bas (of|on|at)\b|\d @ \d", re.IGNORECASE)
_EXPIRES = re.compile(r"\bexpir|到期", re.IGNORECASE)


def _labelled(table: Table, *names: str) -> Iterator[str]:
    """The values labelled as one of `names`, after a colon or in the next cell."""
    for row in table.margins[:200]:
        for cell, following in zip(row, [*row[1:], ""], strict=True):
            label, value = [*re.split(r"[:\uff1a=]", cell[:200], maxsplit=1), ""][:2]
            if any(m.name in names and not m.side for m in table.vocabulary.meanings(label)):
                yield value.strip() or following


def _mentions(table: Table, phrase: re.Pattern[str]) -> list[str]:
    return [cell for row in table.margins[:200] for cell in row if phrase.search(cell[:200])]


def date_in(table: Table, text: str, zone: str | None = None) -> datetime | None:
    """The first date in a line of text."""
    for match in _DATE.finditer(text[:200]):
        if found := _dates.readings(match[0]):
            orders = [order for order in table.date_orders if order in found] or list(found)
            try:
                return _dates.wall_clock(_dates.settle(match[0], found, orders), zone)
            except InputError as error:
                raise table.error(f"In {text!r}, {error}") from None
    return None


def date(table: Table, zone: str | None) -> datetime | None:
    """The time of the quotes."""
    texts = [*_labelled(table, "date")]
    texts += [text for text in _mentions(table, _AS_OF) if not _EXPIRES.search(text)]
    return next(filter(None, (date_in(table, text, zone) for text in texts)), None)


def expiry(table: Table) -> datetime | None:
    """The expiry, if the margins name just one."""
    texts = [*_labelled(table, "expiry")]
    texts += [_EXPIRES.split(text)[-1] for text in _mentions(table, _EXPIRES)]
    found = {date_in(table, text) for text in texts} - {None}
    return found.pop() if len(found) == 1 else None


def spot(table: Table) -> float | None:
    """The underlying's price."""
    for text in _labelled(table, "spot", "last", "price", "underlying"):
        values = set(_numbers.readings(text).values())
        if len(values) == 1 and min(values) > 0:
            return values.pop()
    return None


def underlying(table: Table) -> str | None:
    """The underlying's name."""
    names = _labelled(table, "underlying", "symbol")
    return next((name for name in names if name and not _numbers.readings(name)), None)
