"""A chain's prices and the underlying's, in whatever units the file has them."""

import numpy as np

from calib.pricing import Flags, Floats, check_volatility

from . import _parity, _terms, _title
from ._chain import Chain
from ._headers import PRICES
from ._options import QuoteOptions

# With more of its bids empty than this, a chain was saved while the market was shut.
_MOST_WITHOUT_BID = 0.8
_FEW_QUOTES = 20
# No market has a typical volatility above 400%, though a far wing may.
_LARGEST_TYPICAL_VOLATILITY = 4.0


def read_premiums(chain: Chain) -> Flags:
    """Fill in bid, ask and mid. Returns the rows for which those are still volatilities."""
    table = chain.table
    table.need(*PRICES)
    chosen = {c.name for c in table.columns if c.meaning and c.meaning.rank < 0} & set(PRICES)
    offered = [name for name in PRICES if name in table]
    if chosen and not chosen & {"bid", "ask"}:
        offered = [name for name in offered if name in chosen or name.endswith("_vol")]
        offered = [name for name in offered if name in chosen] or offered
    if "bid" in offered or "ask" in offered:
        table.need("bid")
        table.need("ask")
        chain.bid, chain.ask = table.numbers("bid"), table.numbers("ask")
        chain.mid = (chain.bid + chain.ask) / 2
        _refuse_a_shut_market(chain)
    unquoted = np.isnan(chain.bid) & np.isnan(chain.ask)
    if "price" in offered and unquoted.any():
        chain.mid[unquoted] = table.numbers("price")[unquoted]
    elif "last" in offered and unquoted.all():
        chain.mid = table.numbers("last")
        chain.notes.append(
            f"With no bid and ask, the prices are {table.column('last').stack[0]!r}."
        )
    if "bid" in offered or "last" in offered:
        return np.zeros(len(chain), dtype=bool)
    as_volatility = np.isnan(chain.mid) & ~chain.is_lookback
    if as_volatility.all() and "bid_vol" in offered and "ask_vol" in offered:
        chain.bid, chain.ask = _volatility(chain, "bid_vol"), _volatility(chain, "ask_vol")
        chain.mid = (chain.bid + chain.ask) / 2
    elif as_volatility.any():
        chain.mid[as_volatility] = _volatility(chain, "implied_vol")[as_volatility]
    return as_volatility & ~np.isnan(chain.mid)


def _volatility(chain: Chain, name: str) -> Floats:
    table = chain.table
    values = table.numbers(name)
    quoted = values[values > 0]
    if quoted.size and np.median(quoted) > _LARGEST_TYPICAL_VOLATILITY:
        table.require(
            ~(values > _LARGEST_TYPICAL_VOLATILITY),
            "The implied volatility is {:g}. Check its units: volatilities are decimals, so 20% "
            "is 0.2. For a column of percentages, put % in its header.",
            values,
        )
    return _terms.checked(table, values, check_volatility)


def _refuse_a_shut_market(chain: Chain) -> None:
    share = np.mean(~(chain.bid > 0) & ~(np.isnan(chain.bid) & ("price" in chain.table)))
    if share > _MOST_WITHOUT_BID and len(chain) > _FEW_QUOTES:
        last = chain.table.named("last")
        stale = f", or pass --column 'price={last[0].stack[0]}' for last trades" if last else ""
        raise chain.table.error(
            f"{share:.0%} of the bids are empty or zero, as in a chain saved while the market is "
            f"shut. Download it again during trading hours{stale}."
        )


def read_underlying(chain: Chain, options: QuoteOptions) -> tuple[float | None, bool]:
    """Fill in each row's spot and forward. Returns the given spot, and whether it is a future."""
    table = chain.table
    on_futures = options.futures or "future" in table
    chain.forward = _terms.positive(table, "future" if "future" in table else "forward")
    spot = table.numbers("spot")
    table.require(~(chain.ok & (spot < 0)), "The spot must be positive, not {:g}.", spot)
    chain.spot = np.where(spot > 0, spot, np.nan)
    if on_futures and np.isnan(chain.forward).all():
        chain.forward = chain.spot.copy()
    given = options.spot
    if given is None:
        rows = chain.listed if chain.listed.any() else chain.ok
        quoted = rows & ~np.isnan(chain.spot)
        given = float(np.median(chain.spot[quoted])) if quoted.any() else _title.spot(table)
        if (quoted & chain.listed).any() and not on_futures:
            _check_one_spot(chain, quoted, given or 0.0)
    # Each lookback has its own spot, which the others' cannot stand for.
    borrows = ~chain.is_lookback | (options.spot is not None or "spot" not in table)
    if given is not None:
        chain.spot[np.isnan(chain.spot) & borrows] = given
    return given, on_futures


def _check_one_spot(chain: Chain, rows: Flags, typical: float) -> None:
    """A download takes minutes, in which the spot moves a little; it does not move by 2%."""
    if np.isnan(chain.forward[rows]).all() and np.ptp(chain.spot[rows]) > 0:
        by_expiry = _parity.group_median(chain.spot[rows], chain.maturity[rows])
        between = np.ptp(by_expiry)
        if between > max(0.005 * typical, 5 * np.abs(chain.spot[rows] - by_expiry).max()):
            raise chain.table.error(
                f"The underlying's price differs by expiry, from {by_expiry.min():g} to "
                f"{by_expiry.max():g}. If these are futures or forwards, pass --futures; "
                "otherwise give one with --spot."
            )
    chain.table.require(
        ~(rows & (np.abs(chain.spot / typical - 1) > 0.02)),
        f"The spot is {{:g}} here and {typical:g} elsewhere, but a chain has one spot. "
        "Split the file, or pass --spot.",
        chain.spot,
    )


def convert_coin(chain: Chain, options: QuoteOptions, crypto: bool) -> None:
    """Turn prices in units of the underlying into currency, at each row's own price of it."""
    level = np.where(np.isnan(chain.forward), chain.spot, chain.forward)
    if not (_in_coin(chain, level, crypto) if options.coin is None else options.coin):
        return
    if np.isnan(level[chain.listed]).all():
        raise chain.table.error("The prices are in coin, whose own price is missing. Pass --spot.")
    level[np.isnan(level)] = np.nanmedian(level)
    chain.bid, chain.ask, chain.mid = chain.bid * level, chain.ask * level, chain.mid * level
    chain.notes.append("Prices were in units of the underlying, and are converted at its price.")


def _in_coin(chain: Chain, level: Floats, crypto: bool) -> bool:
    rows = chain.listed & (chain.mid > 0)
    if not rows.any() or np.median(chain.strike[rows]) < 20 or (chain.mid > 1.1)[rows].mean() > 0.3:
        return False
    if (chain.mid[rows & chain.is_call] > 1.1).any():
        return False
    worth = np.where(chain.is_call, 1, -1) * (1 - chain.strike / level)
    deep = rows & (worth > 0.03)
    return bool(0.8 < np.median(chain.mid[deep] / worth[deep]) < 15) if deep.any() else crypto


def unscale_strikes(chain: Chain, options: QuoteOptions, spot: float | None, priced: bool) -> None:
    """Undo strikes × 100 or × 1000, which parity shows, or else the spot."""
    scale = options.strike_scale
    if scale is None and chain.listed.any():
        strikes = chain.strike[chain.listed]
        ratio = float(np.median(strikes)) / spot if spot else np.nan
        dwarfed = not np.nanmax(chain.mid[chain.listed], initial=0) > strikes.max() / 50
        if priced and dwarfed and not ratio < 10 and (slope := _parity.typical_slope(chain)) > 0:
            ratio = 1 / slope
        elif (priced and not dwarfed) or (spot and strikes.min() < 10 * spot):
            ratio = np.nan
        scale = _terms.strike_scale(ratio)
    if scale is not None and scale != 1:
        chain.strike = chain.strike / scale
        chain.notes.append(f"The file's strikes are divided by {scale:g}.")
