"""What a user can say about a quote file."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from numbers import Real
from typing import Any

from calib.pricing import Curve, Dividends, check_positive
from calib.runtime import InputError, require, unknown_name

from . import _terms
from ._headers import key
from ._sources import Source


@dataclass(frozen=True)
class QuoteOptions:
    """The keyword arguments of `read_quotes`. A fact given here wins over the file's.

    Attributes
    ----------
    date
        The valuation date, with or without a time. In a file of several days, the day to take.
    spot
        The underlying's price. It is checked against the options.
    rate, dividend_yield
        A continuous decimal, a `Curve`, or a table of maturities and rates.
    dividends
        A `Dividends`, or a table of ex-dates and amounts.
    exercise
        "american" or "european".
    expiry
        The expiry, for a file of one expiry that does not name it.
    settlement
        "open" or "close": when the options settle on their expiry day.
    underlying
        In a file of several underlyings, the one to take.
    futures
        Whether the underlying is a futures contract.
    coin
        Whether prices are in units of the underlying. By default the prices show it.
    strike_scale
        What the file's strikes have been multiplied by. By default the prices show it.
    expiries
        "monthly" for third Fridays, or a list of dates.
    min_maturity, max_maturity
        In years. By default, listed options with under 12 hours left are left out.
    min_moneyness, max_moneyness
        Limits on strike / forward.
    max_deviations
        A quote further than this many of its own standard deviations from the money is left out.
    columns, date_order, decimal, sheet
        As in `read_table`.
    """

    date: object = None
    spot: float | None = None
    rate: float | Curve | Source | None = None
    dividend_yield: float | Curve | Source | None = None
    dividends: Dividends | Source | None = None
    exercise: str | None = None
    expiry: object = None
    settlement: str | None = None
    underlying: str | None = None
    futures: bool = False
    coin: bool | None = None
    strike_scale: float | None = None
    expiries: str | Sequence[object] | None = None
    min_maturity: float | None = None
    max_maturity: float | None = None
    min_moneyness: float | None = None
    max_moneyness: float | None = None
    max_deviations: float = 3.5
    columns: Mapping[str, str] | None = None
    date_order: str | None = None
    decimal: str | None = None
    sheet: str | None = None

    @classmethod
    def of(cls, options: Mapping[str, Any]) -> "QuoteOptions":
        """Check `options`, which may come from a study file. None stands for the default."""
        given = {name: value for name, value in options.items() if value is not None}
        types = {each.name: each.type for each in fields(cls)}
        for name, value in given.items():
            if name not in types:
                raise unknown_name("Quotes have no option", name, types)
            _check_type(name, value, types[name])
        for name, words in (("exercise", _terms.EXERCISES), ("settlement", _terms.SETTLEMENTS)):
            if name in given:
                if key(given[name]) not in words:
                    known = dict.fromkeys(words.values())
                    raise unknown_name(f"There is no {name}", given[name], known)
                given[name] = words[key(given[name])]
        for name in given.keys() & {"spot", "strike_scale"}:
            check_positive(name.replace("_", " "), given[name])
        return cls(**given)


def _check_type(name: str, value: object, declared: object) -> None:
    if declared in (float, float | None):
        if not isinstance(value, Real) or isinstance(value, bool):
            raise InputError(f"The option {name} takes a number, not {value!r}.")
        require(float(value) >= 0, f"The {name} must not be negative, and is {value}.")
    for kind, annotation, words in (
        (bool, bool | None, "true or false"),
        (str, str | None, "text"),
        (Mapping, Mapping[str, str] | None, "a table of our names and the file's"),
    ):
        if declared in (kind, annotation) and not isinstance(value, kind):
            raise InputError(f"The option {name} takes {words}, not {value!r}.")
