"""Which options a chain holds: their underlying, type, strike and exercise style."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from calib.pricing import Flags, check_positive
from calib.runtime import InputError, unknown_name

from . import _terms, _title, _venues
from ._chain import Chain, map_distinct
from ._headers import side_in
from ._options import QuoteOptions
from ._symbols import Symbols
from ._table import Table, Words, listed
from ._venues import Venue


@dataclass(frozen=True)
class Identity:
    """The chain's underlying (`name`, "" if unknown), and each row's own and its option root."""

    name: str
    venue: Venue
    exercise: str | None
    symbols: Symbols | None
    underlyings: Words
    roots: Words | None


def identify(chain: Chain, options: QuoteOptions) -> Identity:
    """Find the underlying, and leave out the quotes on any other."""
    table = chain.table
    symbols = Symbols.find(table, "symbol")
    named = _names(table, "underlying")
    if not symbols and (symbols := Symbols.find(table, "underlying")):
        named = None
    roots = table.words(symbols.column("root")) if symbols else _names(table, "root")
    names = next((each for each in (named, roots) if each is not None), None)
    names = _names(table, "symbol") if names is None else names
    if names is None:
        only = options.underlying or _title.underlying(table)
        names = np.full(len(table), only, dtype=object)
    if roots is not None:
        # A digit after the root marks a contract adjusted for a split or a merger.
        plain = {root for root in pd.unique(roots) if root and not root[-1].isdigit()}
        adjusted = map_distinct(roots, lambda root: root[-1:].isdigit() and root[:-1] in plain)
        chain.leave_out(adjusted.astype(bool), "adjusted contract")
    underlyings = map_distinct(names, lambda name: _venues.underlying_of(name) or None)
    name = _choose(chain, underlyings, options.underlying)
    venue, exercise = _venues.listing(name) or ("", None)
    if symbols and symbols.venue != venue:
        venue, exercise = symbols.venue, "european" if symbols.venue == "crypto" else None
    return Identity(name, Venue(venue), exercise, symbols, underlyings, roots)


def _names(table: Table, name: str) -> Words | None:
    """A column of tickers, which repeat, as opposed to one that numbers the contracts."""
    if name not in table:
        return None
    column = table.named(name)[0]
    repeats = len(column.distinct[0]) <= max(len(table) / 3, 1)
    return table.words(column) if repeats or name != "symbol" else None


def _choose(chain: Chain, underlyings: Words, wanted: str | None) -> str:
    names = {name.casefold(): name for name in pd.unique(underlyings[chain.ok])[::-1] if name}
    if wanted is None and len(names) > 1:
        raise chain.table.error(
            f"It holds options on {len(names)} underlyings ({listed(sorted(names.values()))}). "
            "Choose one with --underlying."
        )
    if wanted is None or not names:
        return next(iter(names.values()), wanted or "")
    chosen = _venues.underlying_of(wanted).casefold()
    if chosen not in names:
        with chain.table.located():
            raise unknown_name("It holds no options on", wanted, names.values())
    other = map_distinct(underlyings, lambda name: name.casefold() not in ("", chosen))
    chain.leave_out(other.astype(bool), "other underlying")
    return names[chosen]


def read_terms(chain: Chain, identity: Identity, options: QuoteOptions) -> Flags:
    """Fill in type, strike and exercise. Returns the rows that are points of a volatility surface.

    Such points have no type: they become options out of the money, once the forward is known.
    """
    table, symbols = chain.table, identity.symbols
    types = _terms.types(table) if "type" in table else symbols.types() if symbols else None
    if types is None:
        types = map_distinct(table.words(table.labels), _heading_side)
    chain.is_call, chain.is_put = types == "call", types == "put"
    others = ~(chain.is_call | chain.is_put)
    chain.is_lookback[others] = types[others] == "lookback_put"
    untyped = ~(chain.is_call | chain.is_put | chain.is_lookback)
    surface = np.zeros(len(chain), dtype=bool)
    if untyped.all() and "running_max" in table and "strike" not in table:
        chain.is_lookback = untyped
    elif untyped.all():
        if any(name in table for name in ("bid", "ask", "price", "last")):
            table.need("type")
        surface = untyped
    else:
        chain.leave_out(untyped, "no type")

    if not chain.is_lookback.all():
        if symbols and "strike" not in table:
            chain.strike = symbols.strikes()
        else:
            table.need("strike")
            chain.strike = table.numbers("strike")
        chain.strike[chain.is_lookback] = np.nan
        _terms.checked(
            table, np.where(chain.ok, chain.strike, np.nan), lambda k: check_positive("strike", k)
        )
        chain.leave_out(np.isnan(chain.strike) & ~chain.is_lookback, "no strike")
    if chain.is_lookback.any():
        table.need("running_max")
        chain.running_max[chain.is_lookback] = _terms.positive(table, "running_max")[
            chain.is_lookback
        ]
        chain.leave_out(np.isnan(chain.running_max) & chain.is_lookback, "no running maximum")
    _read_exercise(chain, identity, options, bool(surface.any()))
    return surface


def _heading_side(label: str) -> str | None:
    return next(filter(None, map(side_in, reversed(label.split("\n")))), None)


def _read_exercise(chain: Chain, identity: Identity, options: QuoteOptions, surface: bool) -> None:
    table = chain.table
    if options.exercise:
        chain.is_american[:] = options.exercise == "american"
        return
    unstated = np.ones(len(chain), dtype=bool)
    if "exercise" in table:
        stated = table.words("exercise", _terms.EXERCISES)
        chain.is_american = stated == "american"
        unstated = ~chain.is_american & (stated != "european")
    chain.is_american |= unstated & chain.is_lookback
    unstated &= ~chain.is_lookback
    if not (unstated & chain.ok).any():
        return
    if identity.exercise:
        chain.is_american[unstated] = identity.exercise == "american"
        chain.notes.append(f"Options on {identity.name} are {identity.exercise.title()}.")
    elif surface:
        chain.notes.append("Volatilities with no option type are taken as those of Europeans.")
    else:
        with table.located():
            raise InputError(
                "Nothing says whether the options are American or European. "
                "Pass --exercise american or --exercise european.",
                None if unstated[chain.ok].all() else int(np.argmax(unstated & chain.ok)),
            )
