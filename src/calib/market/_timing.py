"""When a chain was quoted, and how long each option has left."""

from dataclasses import replace
from datetime import datetime

import numpy as np
import pandas as pd

from calib.pricing import Flags, Floats

from . import _dates, _terms, _title, _venues
from ._chain import Chain, map_distinct
from ._identity import Identity
from ._options import QuoteOptions
from ._table import Moments, Table, listed

# A stated maturity this close to the dates' is taken to know the hours better.
_HOURS_MATTER = 3 / 365
_LONGEST_LISTED = 20
ONE_SNAPSHOT = np.timedelta64(1, "h")


def read_times(chain: Chain, identity: Identity, options: QuoteOptions) -> pd.Timestamp | None:
    """Fill in dates and maturities, leave out what has expired, and return the valuation time."""
    chain.table = with_order_of_symbols(chain.table, identity)
    table, venue = chain.table, identity.venue
    typed = _terms.typed_maturity(table)
    expiry = _expiries(chain, identity, options)
    if np.isnat(expiry).all():
        table.need("expiry", "maturity", "days", otherwise=" For one expiry, pass --expiry.")
    valuation = _valuation(chain, identity, options, expiry, typed)
    maturity = typed
    if valuation is not None and not np.isnat(expiry).all():
        settles = venue.settlement(expiry, _at_open(chain, identity, options, expiry))
        maturity = _reconciled(chain, _venues.years_between(valuation, settles), typed)
    elif np.isnan(typed).all():
        raise table.error("Nothing says when the options were quoted. Pass --date.")
    else:
        _refuse_days_as_years(table, typed)
    table.require(
        ~(chain.ok & np.isnat(expiry) & (maturity < 0)),
        "The maturity must be positive, not {:g}.",
        maturity,
    )
    chain.expiry = expiry.astype("datetime64[D]").astype(expiry.dtype)
    chain.maturity = _terms.within_limit(table, maturity)
    chain.leave_out(np.isnan(maturity), "no expiry")
    chain.leave_out(maturity <= 0, "expired")
    return valuation


def _refuse_days_as_years(table: Table, years: Floats) -> None:
    whole = not (years % 1 > 0).any() and "maturity" in table
    if whole and "year" not in " ".join(table.column("maturity").stack).lower():
        table.require(
            ~(years > _LONGEST_LISTED),
            "The maturity is {:g}, which looks like a count of days. Maturities are in years: "
            'for days pass --column days=HEADER, and for years put "years" in the header.',
            years,
        )


def with_order_of_symbols(table: Table, identity: Identity) -> Table:
    """Symbols spell the expiry one way only, which settles a date like 03/04/2026."""
    found = _dates.readings(table.column("expiry").cells[0].as_py())
    if identity.symbols and len(set(found.values())) > 1 and len(table.date_orders) > 1:
        spelled = identity.symbols.expiries[0].item()
        orders = [o for o in table.date_orders if o in found and found[o] == spelled]
        if len(orders) == 1:
            return replace(table, date_order=orders[0])
    return table


def _expiries(chain: Chain, identity: Identity, options: QuoteOptions) -> Moments:
    table, zone = chain.table, identity.venue.zone
    expiry = table.dates("expiry", zone)
    if identity.symbols and np.isnat(expiry).any():
        expiry = np.where(np.isnat(expiry), identity.symbols.expiries, expiry)
    if not np.isnat(expiry).all():
        if options.expiry is not None:
            raise table.error("It names its own expiries. To choose among them, pass --expiries.")
        return expiry
    if options.expiry is not None:
        return np.full_like(expiry, _dates.parse_date(options.expiry, table.date_order, zone))
    if "maturity" in table or "days" in table:
        return expiry
    if only := _title.expiry(table):
        return np.full_like(expiry, only)
    if len(table.labels.distinct[0]) > 1:
        headings = map_distinct(table.words(table.labels), lambda text: _title.date_in(table, text))
        return headings.astype(expiry.dtype)
    return expiry


def _stamps(
    chain: Chain, identity: Identity, given: datetime | None, expiry: Moments, typed: Floats
) -> Moments:
    """Each row's time of quotation, from the best evidence that the file has."""
    table, zone = chain.table, identity.venue.zone
    if "date" in table:
        return table.dates("date", zone)
    if given is None and (title := _title.date(table, zone)):
        return np.full_like(expiry, title)
    counted = np.flatnonzero(~np.isnat(expiry) & (typed > 0))
    if given is None and "days" in table and counted.size:
        starts = expiry[counted].astype("datetime64[D]") - (typed[counted] * 365 + 1e-6).astype(int)
        days, counts = np.unique(starts, return_counts=True)
        chain.notes.append("The quotes' date is their expiry less their days to expiry.")
        return np.full_like(expiry, days[counts.argmax()])
    if given is None and "last_trade" in table and np.isnan(typed).all():
        chain.notes.append(
            "The file has no date, so the quotes are dated by its latest trade. "
            "If they are later, pass --date."
        )
        return np.full_like(expiry, np.nanmax(table.dates("last_trade", zone)))
    return np.full_like(expiry, "NaT")


def _valuation(
    chain: Chain, identity: Identity, options: QuoteOptions, expiry: Moments, typed: Floats
) -> pd.Timestamp | None:
    table, venue = chain.table, identity.venue
    given = None
    if options.date is not None:
        given = _dates.parse_date(options.date, table.date_order, venue.zone)
    chain.stamp = _stamps(chain, identity, given, expiry, typed)
    stamps = chain.stamp[chain.ok & ~np.isnat(chain.stamp)]
    days = np.unique(pd.unique(stamps).astype("datetime64[D]"))
    if len(days) > 1 and stamps.max() - stamps.min() > ONE_SNAPSHOT:
        if given is None or np.datetime64(given, "D") not in days:
            raise table.error(
                f"It holds quotes of {len(days)} days ({listed(list(days))}). "
                "Choose one of them with --date."
            )
        own = chain.stamp.astype("datetime64[D]")
        other = own != np.datetime64(given, "D")
        chain.day[other] = own[other]
        chain.leave_out(other, "other date")
        stamps = chain.stamp[chain.ok]
    if given is None and not stamps.size:
        return None

    if given is None or (not _venues.has_time(given) and np.datetime64(given, "D") in days):
        stamp = stamps.max()
    else:
        stamp = pd.Timestamp(given).to_datetime64()
        if days.size and np.datetime64(given, "D") not in days:
            chain.notes.append(f"The file's date, {days[0]}, gives way to {given:%Y-%m-%d}.")
    valuation = pd.Timestamp(venue.last_open(np.array([stamp]))[0])
    stated = pd.Timestamp(stamp)
    if valuation < stated:
        when = f"{stated:%Y-%m-%d %H:%M}".removesuffix(" 00:00")
        chain.notes.append(
            f"The market was closed at {when}, so the quotes are valued at its last close, "
            f"{valuation:%Y-%m-%d %H:%M}."
        )
    chain.day[np.isnat(chain.day)] = valuation.normalize().to_datetime64()
    return valuation


def _at_open(chain: Chain, identity: Identity, options: QuoteOptions, expiry: Moments) -> Flags:
    if options.settlement:
        return np.full(len(chain), options.settlement == "open")
    if "settlement" in chain.table:
        at_open = chain.table.words("settlement", _terms.SETTLEMENTS) == "open"
    elif identity.venue.name != "us":
        return np.zeros(len(chain), dtype=bool)
    else:
        roots = identity.underlyings if identity.roots is None else identity.roots
        at_open = map_distinct(roots, lambda root: _venues.root_is("at_open", root)).astype(bool)
        if identity.roots is None and at_open.any():
            at_open &= _venues.is_monthly(expiry)
    if count := (at_open & chain.ok).sum():
        chain.notes.append(f"{count:,} options settle at the open of their expiry day.")
    return at_open


def _reconciled(chain: Chain, dated: Floats, typed: Floats) -> Floats:
    """The maturities of a table that may give both dates and durations."""
    if "maturity" in chain.table:
        if not (np.abs(dated - typed)[chain.ok] > _HOURS_MATTER).any():
            return np.where(np.isnan(typed) | (typed == 0), dated, typed)
        chain.notes.append("The maturities disagree with the dates under ACT/365; the dates win.")
    return np.where(np.isnan(dated), typed, dated)
