"""`read_quotes`: the steps from a file to `Quotes`, in order."""

import re
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from calib.pricing import Curve, Dividends, Flags, Ints

from . import _cleaning, _premiums, _schedules, _terms, _venues
from ._carry import Given, imply_market
from ._chain import Chain
from ._identity import Identity, identify, read_terms
from ._options import QuoteOptions
from ._quotes import Quotes
from ._read_table import read_table
from ._sides import one_row_an_option
from ._sources import Source
from ._table import Table
from ._timing import read_times
from ._valuing import Valuer

_TEXT = pd.api.types.pandas_dtype("str")


def read_quotes(source: Source, **options: Any) -> Quotes:
    """Read an option chain, find its market, and give every quote a volatility and a status.

    Parameters
    ----------
    source
        A CSV, TSV, Excel or Parquet file, or a DataFrame.
    **options
        Facts that the file lacks (`date`, `spot`, `rate`, `dividend_yield`, `dividends`,
        `exercise`), filters, and hints for reading: see `QuoteOptions`.
    """
    chosen = QuoteOptions.of(options)
    path = None if isinstance(source, pd.DataFrame) else str(source)
    return quotes_of(quote_table(source, chosen), chosen, path)


def quote_table(source: Source, chosen: QuoteOptions) -> Table:
    table = read_table(
        source,
        "quotes",
        columns=chosen.columns,
        date_order=chosen.date_order,
        decimal=chosen.decimal,
        sheet=chosen.sheet,
    )
    return one_row_an_option(_named_by_contents(table))


def quotes_of(table: Table, chosen: QuoteOptions, path: str | None) -> Quotes:
    chain = Chain(table)
    quoted_vol = _premiums.read_premiums(chain)
    identity = identify(chain, chosen)
    untyped = read_terms(chain, identity, chosen)
    valuation = read_times(chain, identity, chosen)
    live = chain.ok
    given = _given(chain, identity, chosen, valuation)
    if not quoted_vol.any():
        _premiums.convert_coin(chain, chosen, identity.venue.name == "crypto")
    _premiums.unscale_strikes(chain, chosen, given.spot, not quoted_vol.any())
    _cleaning.check_lookbacks(chain)
    wanted = _cleaning.filter_expiries(chain, chosen)
    _cleaning.check_quotes(chain)

    # All expiries speak of one spot, but an unwanted one may belong to another future.
    live &= wanted | (not given.on_futures)
    with table.located(positions=()), np.errstate(over="ignore", invalid="ignore", divide="ignore"):
        priced = live & chain.listed & ~quoted_vol
        repeated = _cleaning.duplicates(chain)
        distinct = priced.copy()
        distinct[repeated] = False
        market = imply_market(chain, given, live & ~chain.is_lookback, distinct)
        chain.leave_out(~wanted, "expiry filtered out")
        valuer = Valuer(chain, market, given.on_futures)
        if quoted_vol.any():
            _price_volatilities(valuer, quoted_vol, live, untyped)
        _move_to_one_forward(valuer, np.flatnonzero(priced & ~chain.is_american), given)
        _cleaning.check_against_market(valuer, chosen, quoted_vol, bool(repeated.size))
    return Quotes(
        _frame(valuer, identity, live),
        market,
        valuation,
        identity.name or Path(path or "quotes").stem,
        path,
        given.spot,
        tuple(chain.notes),
        identity.venue.name,
    )


def _named_by_contents(table: Table) -> Table:
    """Numbers under "Underlying" or "Settlement" are prices, bar a Chinese ticker or a flag."""
    for name, price, code in (("underlying", "spot", r"\d{6}"), ("settlement", "last", "[01]")):
        for column in table.named(name)[:1]:
            if table.holds_numbers(column) and not re.fullmatch(code, column.first):
                table = table.renamed(name, f"other_{price}" if price in table else price)
    return _terms.with_expiry_named(table)


def _given(
    chain: Chain, identity: Identity, options: QuoteOptions, valuation: pd.Timestamp | None
) -> Given:
    def curve(name: str, source: Any) -> Curve | None:
        if source is None:
            return _schedules.curve_in(chain.table, name, chain.maturity, chain.ok)
        return _schedules.read_curve(name, source, valuation, options.date_order)

    spot, on_futures = _premiums.read_underlying(chain, options)
    dividends = Dividends()
    if options.dividends is not None:
        dividends = _schedules.read_dividends(
            options.dividends, valuation, identity.venue, options.date_order
        ).until(chain.maturity[chain.ok].max(initial=0.0))
        if not dividends:
            chain.notes.append("None of the given dividends falls before the last expiry.")
    dividend_yield = curve("dividend yield", options.dividend_yield)
    if options.dividend_yield is None and not np.isnan(chain.forward).all():
        dividend_yield = None
    return Given(
        None if spot is None else float(spot),
        curve("rate", options.rate),
        dividend_yield,
        dividends,
        on_futures or _venues.root_is("on_futures", identity.name),
    )


def _price_volatilities(valuer: Valuer, quoted: Flags, live: Flags, untyped: Flags) -> None:
    """Replace quotes in volatility by their prices."""
    chain, rows = valuer.chain, np.flatnonzero(quoted & live)
    points = rows[untyped[rows]]
    chain.is_call[points] = chain.strike[points] >= valuer.forward[points]
    chain.is_put[points] = ~chain.is_call[points]
    chain.implied_vol[rows] = np.where(chain.mid[rows] > 0, chain.mid[rows], np.nan)
    for column in (chain.bid, chain.ask, chain.mid):
        column[rows] = valuer.price(rows, np.maximum(column[rows], 0.0))
        column[quoted & ~live] = np.nan


def _move_to_one_forward(valuer: Valuer, rows: Ints, given: Given) -> None:
    """Move rows quoted at their own forward to their expiry's, at the same volatility."""
    chain = valuer.chain
    moved = np.abs(chain.forward[rows] / valuer.forward[rows] - 1) > 1e-9
    if given.dividend_yield is not None or not moved.any():
        return
    rows, own = rows[moved], chain.forward[rows[moved]]
    volatility = np.nan_to_num(valuer.european_vol(rows, chain.mid[rows], own))
    shift = valuer.european(rows, volatility) - valuer.european(rows, volatility, own)
    for column in (chain.bid, chain.ask, chain.mid):
        column[rows] = np.maximum(column[rows] + shift, 0)
    chain.notes.append(
        "The forward moved while the chain was saved. Each price is moved to its expiry's median "
        "forward at constant volatility."
    )


def _text(words: list[Any], index: Ints) -> pd.api.extensions.ExtensionArray:
    return pd.array(pa.array(words, pa.large_string()).take(index), dtype=_TEXT)


def _frame(valuer: Valuer, identity: Identity, live: Flags) -> pd.DataFrame:
    chain, market = valuer.chain, valuer.market
    spot = np.where(chain.is_lookback, chain.spot, market.spot)
    index, names = pd.factorize(identity.underlyings)
    types = chain.is_call + 2 * chain.is_put + 3 * chain.is_lookback
    columns = {
        "row": chain.table.lines,
        "underlying": _text([None, *names], index + 1),
        "date": chain.day,
        "expiry": chain.expiry,
        "maturity": chain.maturity,
        "type": _text([None, "call", "put", "lookback_put"], types),
        "exercise": _text(["european", "american"], chain.is_american.astype(np.int64)),
        "strike": chain.strike,
        "running_max": chain.running_max,
        "bid": chain.bid,
        "ask": chain.ask,
        "mid": chain.mid,
        "spot": np.where(live | (chain.maturity <= 0), spot, np.nan),
        "forward": np.where(live, valuer.forward * (spot / market.spot), np.nan),
        "discount": np.where(live, valuer.discount, np.nan),
        "implied_vol": chain.implied_vol,
        "status": _text(*chain.statuses),
    }
    return pd.DataFrame(columns, copy=False)
