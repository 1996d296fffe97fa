"""Rate curves and dividend schedules, from an option, a file or a chain's own columns."""

from numbers import Real
from pathlib import Path

import numpy as np
import pandas as pd

from calib.pricing import Curve, Dividends, Flags, Floats, check_rate
from calib.runtime import InputError

from . import _numbers, _terms
from ._parity import medians
from ._read_table import read_table
from ._sources import Source
from ._table import Table
from ._venues import Venue, has_time, years_between


def _times(table: Table, valuation: pd.Timestamp | None, dividends: Venue | None = None) -> Floats:
    table = _terms.with_expiry_named(table)
    table.need("expiry", "maturity", "days")
    if "maturity" in table or "days" in table:
        times = _terms.within_limit(table, _terms.typed_maturity(table))
    elif valuation is None:
        raise table.error("Its dates need the date of the quotes. Pass --date.")
    elif dividends is None:
        times = years_between(valuation.normalize(), table.dates("expiry"))
    else:
        if not has_time(valuation):
            valuation = pd.Timestamp(dividends.last_open(np.array([valuation.to_datetime64()]))[0])
        times = years_between(valuation, dividends.dividend_drop(table.dates("expiry")))
    table.require(~np.isnan(times), "The row has no date or maturity.")
    return times


def _table(name: str, source: object, kind: str, date_order: str | None) -> Table:
    if not isinstance(source, str | Path | pd.DataFrame):
        raise InputError(f"The {name} must be given as a file, not {source!r}.")
    return read_table(source, kind, date_order=date_order)


def read_curve(
    name: str,
    source: float | Curve | Source,
    valuation: pd.Timestamp | None = None,
    date_order: str | None = None,
) -> Curve:
    """The curve `name` from a number, a percentage such as "4.3%", a `Curve` or a table."""
    if isinstance(source, str) and (number := _numbers.readings(source)):
        source = min(number.values(), key=abs)
    if isinstance(source, Real | Curve):
        curve = Curve.of(source if isinstance(source, Curve) else float(source))
        check_rate(name, curve.rates)
        return curve
    table = _table(name, source, "curve", date_order)
    table.need("rate", "discount")
    times = _times(table, valuation)
    table.require(times >= 0, "The maturity must not be negative, and is {:g}.", times)
    if stated := curve_in(table, name, times, times > 0):
        return stated
    raise table.error("It has no rate at a positive maturity.")


def curve_in(table: Table, name: str, maturity: Floats, rows: Flags) -> Curve | None:
    """The curve in a table's own column, if it has one. Discount factors may stand for rates."""
    column = "rate" if table.vocabulary.kind == "curve" else name.replace(" ", "_")
    if column in table:
        rates = table.numbers(column)
    elif column == "rate" and "discount" in table:
        rates = -np.log(_terms.positive(table, "discount")) / np.where(rows, maturity, np.nan)
    else:
        return None
    rates = _terms.checked(table, np.where(rows, rates, np.nan), lambda r: check_rate(name, r))
    stated = np.flatnonzero(~np.isnan(rates))
    if not stated.size:
        return None
    times, index = np.unique(maturity[stated], return_inverse=True)
    typical = medians(rates[stated], index)
    clash = np.flatnonzero(np.abs(rates[stated] - typical[index]) > 5e-4)
    if clash.size:
        raise table.error(
            f"The {name} is {rates[stated[clash[-1]]]:g} here, and other rows of the same "
            f"maturity differ. One market has one {name} at a maturity: split the file.",
            stated[clash[-1]],
        )
    return Curve.of(typical[0]) if np.ptp(typical) == 0 else Curve(times, typical)


def read_dividends(
    source: Dividends | Source,
    valuation: pd.Timestamp | None = None,
    venue: Venue | None = None,
    date_order: str | None = None,
) -> Dividends:
    """The dividends still to come, from a table of ex-dates (or times in years) and amounts.

    A `valuation` with no time of day stands for that day's close.
    """
    if isinstance(source, Dividends):
        return source
    table = _table("dividends", source, "dividends", date_order)
    table.need("amount")
    times, amounts = _times(table, valuation, venue or Venue()), table.numbers("amount")
    ahead = times > 0
    table.require(~ahead | (amounts >= 0), "The dividend's amount is missing or negative.")
    repeated = pd.DataFrame({"time": times, "amount": amounts}).duplicated().to_numpy()
    table.require(~(repeated & ahead), "This dividend is listed twice.")
    # A special dividend may share its date with the regular one.
    distinct, index = np.unique(times[ahead], return_inverse=True)
    return Dividends(distinct, np.bincount(index, amounts[ahead]))
