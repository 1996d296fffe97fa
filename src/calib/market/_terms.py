"""The columns that describe an option, in any kind of table."""

import re
from collections.abc import Callable
from contextlib import suppress

import numpy as np

from calib.pricing import MAX_MATURITY, Floats, check_positive
from calib.runtime import InputError

from ._headers import key
from ._table import Column, Table, Words


def _spellings(**words: str) -> dict[str, str]:
    return {spelling: word for word, spellings in words.items() for spelling in spellings.split()}


TYPES = _spellings(
    call="call calls c ce calloption 认购 认购期权 看涨 看涨期权 购 买权",
    put="put puts p pe putoption 认沽 认沽期权 看跌 看跌期权 沽 卖权",
    lookback_put="lookbackput lookback 回望看跌 回望看跌期权",
)
EXERCISES = _spellings(
    american="american amer am a 美式 美式期权", european="european euro eur eu e 欧式 欧式期权"
)
SETTLEMENTS = _spellings(open="open am 1 true", close="close pm 0 false")
_IS_CALL = _spellings(call="1 true yes", put="0 false no -1")


def with_expiry_named(table: Table) -> Table:
    """Files head both dates and durations "maturity" or "expiry": go by what the cells hold."""
    if "expiry" not in table and table.holds_dates("maturity"):
        return table.renamed("maturity", "expiry")
    # A whole number could count days as well as years.
    duration = re.fullmatch(r"\d\d?[.,]\d+|[\d.]+ ?[dwmyDWMY]", table.column("expiry").first)
    return table.renamed("expiry", "maturity") if duration and "maturity" not in table else table


def types(table: Table) -> Words:
    """ "call", "put" or "lookback_put"; None where the table does not say."""
    is_flag = key(table.column("type").stack[0]) == "iscall"
    return table.words("type", TYPES | _IS_CALL if is_flag else TYPES)


def checked(table: Table, values: Floats, check: Callable[[Floats], None]) -> Floats:
    """`values`, a column of `table`, after `check` has passed those that are not missing."""
    present = np.flatnonzero(~np.isnan(values))
    with table.located(present):
        check(values[present])
    return values


def positive(table: Table, name: str) -> Floats:
    """The column `name`, which holds positive numbers or nothing."""
    return checked(table, table.numbers(name), lambda v: check_positive(name.replace("_", " "), v))


def numbers_or_words(table: Table, column: Column) -> np.ndarray:
    """A column that is not ours: as numbers if all of it is, and otherwise as text."""
    with suppress(InputError):
        return table.numbers(column)
    return table.words(column)


def strike_scale(ratio: float) -> int | None:
    """100 or 1000, if typical strikes are about that many times what they should be."""
    return next((scale for scale in (100, 1000) if 0.4 < ratio / scale < 2.5), None)


def typed_maturity(table: Table) -> Floats:
    """Years from a column of maturities or of days; NaN where there is neither."""
    return table.years("maturity" if "maturity" in table else "days")


def within_limit(table: Table, years: Floats) -> Floats:
    """`years`, unless one is so large that it must count something else."""
    table.require(
        ~(years > MAX_MATURITY),
        f"The maturity is {{:g}}, over the limit of {MAX_MATURITY:g}. Maturities are in years: "
        "for days, pass --column days=HEADER.",
        years,
    )
    return years
