"""The reasons for leaving a quote out. The first that applies becomes its status."""

import numpy as np

from calib.pricing import Flags, Floats, Ints, black_vega

from . import _dates, _venues
from ._arbitrage import arbitrages
from ._carry import HALF_A_DAY, SAME_FORWARD
from ._chain import Chain, same_as_next
from ._options import QuoteOptions
from ._table import listed
from ._valuing import Valuer

NO_INFORMATION = "no information on volatility"
# A lone price is allowed to be this far off, in volatility, before it counts as an arbitrage.
_UNQUOTED_HALF_SPREAD = 0.01
_EXPLAINED = 3


def check_quotes(chain: Chain) -> None:
    """Leave out what is plain without a market: one-sided and crossed quotes."""
    two_way = ~(np.isnan(chain.bid) & np.isnan(chain.ask))
    chain.leave_out(two_way & ~(chain.bid > 0), "no bid")
    chain.leave_out(two_way & ~(chain.ask > 0), "no ask")
    chain.leave_out(~(chain.mid > 0), "no price")
    chain.leave_out(chain.bid > chain.ask, "crossed")


def duplicates(chain: Chain) -> Ints:
    """The quotes still in, other than the best of each contract."""
    # A lookback may be observed many times with noise, so only an exact repeat is a duplicate.
    own = (chain.running_max, chain.spot, chain.mid) if chain.is_lookback.any() else ()
    terms = [np.where(chain.is_lookback, np.nan_to_num(column), 0.0) for column in own]
    terms += [np.nan_to_num(chain.strike), chain.is_call, chain.is_american, chain.maturity]
    rows = np.flatnonzero(chain.ok)
    rows = rows[np.lexsort([column[rows] for column in terms])]
    if not same_as_next(rows, *terms).any():
        return rows[:0]
    # Of one contract's quotes, the latest is kept, then the tightest, then the first.
    preference = [chain.ask - chain.bid, -np.maximum(chain.stamp.astype(np.int64), 0)]
    rows = rows[np.lexsort([column[rows] for column in preference + terms])]
    return rows[1:][same_as_next(rows, *terms)]


def filter_expiries(chain: Chain, options: QuoteOptions) -> Flags:
    """The rows whose expiry the user wants."""
    table, days = chain.table, chain.expiry.astype("datetime64[D]")
    wanted = (chain.maturity >= (options.min_maturity or 0)) & ~(
        chain.maturity > (np.inf if options.max_maturity is None else options.max_maturity)
    )
    choice = options.expiries
    if choice is not None:
        if np.isnat(days).all():
            raise table.error("It has no expiry dates to choose among. Use --max-maturity.")
        offered = np.unique(days[(chain.maturity > 0) & ~np.isnat(days)])
        items = choice if isinstance(choice, list | tuple) else str(choice).split(",")
        chosen = np.zeros(len(chain), dtype=bool)
        for item in items:
            if str(item).strip().lower() == "monthly":
                chosen |= _venues.is_monthly(days)
                continue
            day = np.datetime64(_dates.parse_date(item, table.date_order), "D")
            if day not in offered:
                nearest = np.sort(offered[np.argsort(np.abs(offered - day))[:3]])
                raise table.error(f"No option expires on {day}. Nearest: {listed(list(nearest))}.")
            chosen |= days == day
        wanted &= chosen
    if chain.ok.any() and not (wanted & chain.ok).any():
        maturity = chain.maturity[chain.ok]
        raise table.error(
            "No quote passes the filters on expiry and maturity. "
            f"The maturities run from {maturity.min():.4g} to {maturity.max():.4g} years."
        )
    return wanted


def check_against_market(
    valuer: Valuer, options: QuoteOptions, quoted_vol: Flags, repeats: bool
) -> None:
    """Fill in implied volatilities, and leave out the calls and puts that the market rules out."""
    chain, market, forward = valuer.chain, valuer.market, valuer.forward
    moneyness = chain.strike / forward
    chain.leave_out(moneyness < (options.min_moneyness or 0), "moneyness filtered out")
    chain.leave_out(moneyness > (options.max_moneyness or np.inf), "moneyness filtered out")
    _check_bounds(valuer, np.flatnonzero(chain.listed))

    rows = np.flatnonzero(chain.listed & ~quoted_vol)
    chain.implied_vol[rows] = valuer.implied_vol(rows)
    chain.leave_out(chain.listed & ~(chain.implied_vol > 0), NO_INFORMATION)
    # Only now, so that an unusable quote cannot displace a sound one of the same contract.
    if repeats:
        chain.leave_out(duplicates(chain), "duplicate")
    if options.min_maturity is None and options.expiries is None:
        last_hours = (chain.maturity < HALF_A_DAY) & ~np.isnat(chain.expiry)
        if (chain.listed & ~last_hours).any():
            chain.leave_out(chain.listed & last_hours, "about to expire")
    _check_neighbours(valuer)
    deviations = np.abs(np.log(moneyness)) / (chain.implied_vol * np.sqrt(np.abs(chain.maturity)))
    chain.leave_out(deviations > options.max_deviations, "too far out")

    if valuer.on_futures:
        other = chain.is_american & (np.abs(forward / market.spot - 1) > SAME_FORWARD / 1000)
        if chain.leave_out(other & chain.listed, "on another future").size:
            chain.notes.append(
                "American options on different futures cannot share one fit, so those on the "
                "first are kept. Choose another with --expiries."
            )


def _check_bounds(valuer: Valuer, rows: Ints) -> None:
    chain = valuer.chain
    strike, is_call = chain.strike[rows], chain.is_call[rows]
    sign, early = np.where(is_call, 1.0, -1.0), chain.is_american[rows]
    forward, discount = valuer.forward[rows], valuer.discount[rows]
    underlying = valuer.underlying(rows)
    intrinsic = np.where(early, sign * (underlying - strike), 0.0)
    lower = discount * sign * (forward - strike)
    upper = np.maximum(
        discount * np.where(is_call, forward, strike), early * np.where(is_call, underlying, strike)
    )
    # The quote is at fault only if no price within its spread would do.
    bid = np.fmin(chain.bid[rows], chain.mid[rows]) - 1e-12 * strike
    ask = np.fmax(chain.ask[rows], chain.mid[rows]) + 1e-12 * strike
    for broken, bound, reason in (
        (ask < intrinsic, intrinsic, "below intrinsic"),
        (ask < lower, lower, "below its lower bound"),
        ((bid > upper) & early & is_call, upper, "above the spot"),
        ((bid > upper) & ~is_call & (bid > strike), strike, "above the strike"),
        (bid > upper, upper, "above its upper bound"),
    ):
        _leave_out_of_bounds(chain, rows[broken], bound[broken], reason)


def _leave_out_of_bounds(chain: Chain, rows: Ints, bounds: Floats, reason: str) -> None:
    """Leave out `rows`, and note the first few with the bound that each breaks."""
    bounds = bounds[chain.ok[rows]]
    rows = chain.leave_out(rows, reason)
    if not rows.size:
        return
    cases = "; ".join(
        f"{chain.table.place(row)} at {chain.mid[row]:.7g} against {bound:.7g}"
        for row, bound in zip(rows[:_EXPLAINED], bounds, strict=False)
    )
    count = "One quote is" if rows.size == 1 else f"{rows.size:,} quotes are"
    note = f"{count} {reason if rows.size == 1 else reason.replace('its', 'their')}: {cases}"
    note += ", and others." if rows.size > _EXPLAINED else "."
    if reason == "below its lower bound" and chain.is_call[rows].all():
        note += " Unless the quote is stale, a dividend yield is missing or too low."
    chain.notes.append(note)


def _check_neighbours(valuer: Valuer) -> None:
    chain = valuer.chain
    rows = chain.by_strike(chain.listed)
    rows = rows[np.argsort(chain.is_call[rows], kind="stable")]
    if not rows.size:
        return
    same = same_as_next(rows, chain.maturity, chain.is_call, chain.is_american)
    strike, maturity, mid = chain.strike[rows], chain.maturity[rows], chain.mid[rows]
    volatility = chain.implied_vol[rows]
    bid, ask = chain.bid[rows], chain.ask[rows]
    lone = np.isnan(bid)
    vega = black_vega(valuer.forward[rows[lone]], strike[lone], maturity[lone], volatility[lone])
    # Rounding matters too, where there is next to no vega.
    slack = _UNQUOTED_HALF_SPREAD * vega + 1e-4 * mid[lone]
    bid[lone], ask[lone] = mid[lone] - slack, mid[lone] + slack
    flagged = arbitrages(
        np.concatenate([[0], np.cumsum(~same)]),
        strike,
        bid,
        ask,
        volatility,
        np.where(chain.is_call[rows], -1, 1) * np.maximum(valuer.discount[rows], 1),
    )
    chain.leave_out(rows[flagged], "arbitrage")


def check_lookbacks(chain: Chain) -> None:
    """Refuse lookbacks that cannot exist, and leave out those quoted below their payoff."""
    table, rows = chain.table, chain.ok & chain.is_lookback
    table.require(
        ~(rows & np.isnan(chain.spot)), "The lookback has no spot. Fill it in, or pass --spot."
    )
    table.require(
        ~(rows & (chain.spot > chain.running_max)),
        "The spot {:g} is above the running maximum {:g}, which includes today's spot.",
        chain.spot,
        chain.running_max,
    )
    payoff = chain.running_max - chain.spot
    below = np.fmax(chain.ask, chain.mid) < payoff - 1e-12 * chain.spot
    broken = np.flatnonzero(rows & chain.is_american & below)
    _leave_out_of_bounds(chain, broken, payoff[broken], "below intrinsic")
