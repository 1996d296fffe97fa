"""Dates and times in their usual spellings."""

import re
import unicodedata
from collections.abc import Iterable
from datetime import UTC, date, datetime, time, timedelta, timezone, tzinfo
from zoneinfo import ZoneInfo

from calib.runtime import InputError, unknown_name

ORDERS = ("dmy", "mdy", "ymd")

_YEARS = range(1700, 2200)
_MONTHS = "january february march april may june july august september october november december"
_MONTH_NUMBERS = {
    name[:length]: number
    for number, name in enumerate(_MONTHS.split(), 1)
    for length in (3, 4, len(name))
}
_ZONES = {
    "America/New_York": "et est edt",
    "America/Chicago": "ct cdt",
    "America/Los_Angeles": "pt pst pdt",
    "Europe/Berlin": "cet cest",
    "Asia/Kolkata": "ist",
    "UTC": "z utc gmt",
}
_ZONE_NAMES = {short: name for name, shorts in _ZONES.items() for short in shorts.split()}
_CLOCK = re.compile(
    r"(?:,? at |,? @ |,? |t)(\d{1,2}):(\d\d)(?::(\d\d)(?:[.,]\d+)?)? ?([ap]m)? ?"
    r"(?:(?:utc|gmt)?([-+]\d\d):?(\d\d)?|([a-z]{1,4}))?$"
)
_FILLER = re.compile(
    r"\b(mon|tue|wed|thu|fri|sat|sun)[a-z]*\b|(?<=\d)(st|nd|rd|th)\b|\bof\b|(星期|周)."
)
_SPREADSHEET_DAY_ZERO = datetime(1899, 12, 30)


def readings(cell: str) -> dict[str, datetime]:
    """The moment that `cell` names under each order of day, month and year that it allows.

    The result is empty if the cell is no date, and its moments have a zone if the cell has one.
    """
    if len(cell) > 60:
        return {}
    try:
        found = _readings(unicodedata.normalize("NFKC", cell).strip().lstrip("'"))
    except (ValueError, OverflowError):
        return {}
    return {order: moment for order, moment in found.items() if moment.year in _YEARS}


def _readings(text: str) -> dict[str, datetime]:
    if re.fullmatch(r"\d{4}-\d\d-\d\d([ T]\d\d:[\d:.+Z-]+)?", text):
        return dict.fromkeys(ORDERS, datetime.fromisoformat(text))
    if re.fullmatch(r"\d+(\.\d+)?([eE]\+?\d+)?", text):
        return _from_number(text)
    text, clock = _split_clock(" ".join(text.casefold().split()))
    parts = re.findall(r"\d+|[a-z]+", _FILLER.sub(" ", text))
    if len(parts) == 1 and len(parts[0]) == 8:
        parts = [parts[0][:4], parts[0][4:6], parts[0][6:]]
    if len(parts) != 3 or re.search(r"[^\w\s/.,'–-]|\d,\d+\.\d|\d\.\d+,\d", text):
        return {}
    days = {order: day for order in ORDERS if (day := _day(parts, order))}
    if not text.isascii() and "年" in text:
        days = {"ymd": days["ymd"]} if "ymd" in days else {}
    elif any(part.isalpha() for part in parts):
        days = dict(list(days.items())[:1])
    elif len(parts[0]) < 4:
        return {order: datetime.combine(day, clock) for order, day in days.items()}
    return {order: datetime.combine(day, clock) for day in days.values() for order in ORDERS}


def _day(parts: list[str], order: str) -> date | None:
    year, month, day = (parts[order.index(letter)] for letter in "ymd")
    if len(year) not in (2, 4) or len(day) > 2:
        return None
    try:
        century = 0 if len(year) == 4 else 2000 if int(year) < 69 else 1900
        return date(century + int(year), _MONTH_NUMBERS.get(month) or int(month), int(day))
    except ValueError:
        return None


def _split_clock(text: str) -> tuple[str, time]:
    match = _CLOCK.search(text)
    if not match:
        return text, time()
    hour, minute, second, half, offset, offset_minutes, short = match.groups()
    zone: tzinfo | None = ZoneInfo(_ZONE_NAMES[short]) if short in _ZONE_NAMES else None
    if offset:
        minutes = int(offset[0] + (offset_minutes or "0"))
        zone = timezone(timedelta(hours=int(offset), minutes=minutes))
    hours = int(hour) % 12 + 12 * (half == "pm") if half else int(hour)
    return text[: match.start()], time(hours, int(minute), int(second or 0), tzinfo=zone)


def _from_number(text: str) -> dict[str, datetime]:
    """20050915, a spreadsheet's day count, or seconds to nanoseconds since 1970."""
    number = float(text)
    digits = f"{int(number)}"
    if 10_000 <= number < 80_000:
        moment = _SPREADSHEET_DAY_ZERO + timedelta(seconds=round(number * 86_400))
    elif len(digits) == 8:
        moment = datetime.fromisoformat(digits)
    elif len(digits) in (9, 10, 12, 13, 15, 16, 18, 19):
        moment = datetime.fromtimestamp(number / 1000 ** ((len(digits) - 9) // 3), UTC)
    elif len(text) == 6 and text.isdigit():
        days = {order: _day([text[:2], text[2:4], text[4:]], order) for order in ORDERS}
        return {order: datetime.combine(day, time()) for order, day in days.items() if day}
    else:
        return {}
    return dict.fromkeys(ORDERS, moment)


def check_order(order: str | None) -> str | None:
    """Refuse a date order that is not one of `ORDERS`."""
    if order is not None and order.lower() not in ORDERS:
        raise unknown_name("There is no date order", order, ORDERS)
    return order and order.lower()


def orders_allowed(cells: Iterable[str]) -> list[str]:
    """The orders under which all the dates among `cells` can be read."""
    allowed = set(ORDERS)
    for cell in cells:
        allowed &= set(readings(cell)) or allowed
    # Nobody writes a two-digit year first without saying so, if the dates read another way.
    return [order for order in ORDERS if order in (allowed - {"ymd"} or allowed)]


def settle(cell: str, found: dict[str, datetime], orders: list[str]) -> datetime:
    """The one moment that `cell` names under `orders`."""
    moments = {order: found[order] for order in orders if order in found}
    if not found:
        raise InputError(f"{cell[:60]!r} is not a date. Write it like 2026-03-04.")
    if not moments:
        raise InputError(
            f"{cell!r} does not follow one order of day and month with the other dates "
            "or with --date-order."
        )
    if len(set(moments.values())) > 1:
        either = " or ".join(f"{moment.day} {moment:%B %Y}" for moment in moments.values())
        options = " or ".join(f"--date-order {order}" for order in moments)
        raise InputError(f"{cell!r} could be {either}. Pass {options}.")
    return next(iter(moments.values()))


def wall_clock(moment: datetime, zone: str | None) -> datetime:
    """`moment` as a clock in `zone` shows it. Midnight in any zone stands for the whole day."""
    if moment.tzinfo is None:
        return moment
    if zone and moment.time() != time():
        moment = moment.astimezone(ZoneInfo(zone))
    return moment.replace(tzinfo=None)


def parse_date(value: object, order: str | None = None, zone: str | None = None) -> datetime:
    """One date given as an argument, as text or as any date object."""
    cell = str(value)
    found = readings(cell)
    orders = [order] if order else orders_allowed([cell])
    return wall_clock(settle(cell, found, orders), zone)
