"""The market behind a chain: its discount curve, its forwards and its spot."""

from dataclasses import dataclass

import numpy as np

from calib.pricing import Curve, Dividends, Flags, Floats, Market
from calib.pricing._market import RATE_LIMITS
from calib.runtime import InputError, require

from . import _parity, _smoothing, _spot
from ._chain import Chain
from ._parity import Estimates
from ._valuing import Valuer

MAX_EXPIRIES = 2_000
# Quotes with less time left than this are mostly rounding, and stale within minutes.
HALF_A_DAY = 0.5 / 365
_ROUNDS = 8
_SETTLED = 1e-5
# Forwards this close, as a fraction, are the same forward.
SAME_FORWARD = 1e-3


@dataclass(frozen=True)
class Given:
    """What the user or the file says about the market."""

    spot: float | None
    rate: Curve | None
    dividend_yield: Curve | None
    dividends: Dividends
    on_futures: bool


def imply_market(chain: Chain, given: Given, stated: Flags, priced: Flags) -> Market:
    """Complete what is `given` from the file's forwards at `stated` and the prices at `priced`.

    Parity holds for Europeans only, so American prices are stripped of their early-exercise
    premium in the market found so far, and the market found again, until it settles.
    """
    lasting = priced & (chain.maturity >= HALF_A_DAY)
    priced = lasting if lasting.any() else priced
    calls, puts = _parity.pairs(chain, priced)
    stated = stated & ~np.isnan(chain.forward)
    require(
        len(np.unique(chain.maturity[stated | priced])) <= MAX_EXPIRIES,
        f"It has more than {MAX_EXPIRIES:,} different maturities, which is the limit.",
    )
    european = ~chain.is_american[calls]
    rate = _rate(chain, given, _parity.rates(chain, calls[european], puts[european]))
    discount = np.exp(-rate.integral(chain.maturity))

    maturities = np.unique(chain.maturity[stated])
    forwards = _parity.medians(chain.forward[stated], chain.maturity[stated])
    known = Estimates(maturities, np.log(forwards), np.zeros(len(maturities)))
    unknown = ~np.isin(chain.maturity[calls], maturities)
    calls, puts = _parity.near_the_money(chain, calls[unknown], puts[unknown])
    wings = _parity.wings(
        chain, priced & ~np.isin(chain.maturity, [*maturities, *np.unique(chain.maturity[calls])])
    )
    used = np.concatenate([calls, puts, wings.ravel()])
    early = used[chain.is_american[used]]

    def estimates(prices: Floats) -> Estimates:
        found = known | _parity.forwards(chain, prices, discount, calls, puts)
        if wings.size:
            found |= _parity.forwards_from_wings(chain, prices, discount, wings)
        return found

    def settled(found: Estimates, certain: float | None) -> tuple[Market, Estimates]:
        market = _market(given, rate, found, certain)
        for _ in range(_ROUNDS if early.size else 0):
            valuer = Valuer(chain, market, given.on_futures)
            prices = chain.mid.copy()
            prices[early] = valuer.european(early, valuer.implied_vol(early))
            found = estimates(prices) or found
            before, market = market, _market(given, rate, found, certain)
            moved = np.log(market.forward(found.maturity) / before.forward(found.maturity))
            if np.all(np.abs(moved) < np.maximum(found.error, _SETTLED)):
                break
        return market, found

    market, found = settled(estimates(chain.mid), None)
    if found and not given.on_futures and chain.is_american.any():
        spot = _spot.before_dividend(chain, priced, given.spot, market, found.maturity[0])
        if spot not in (None, market.spot):
            market, found = settled(found, spot)
    _check_reach(given, market, found)
    chain.notes.extend(_describe(given, market, found, known, bool(early.size), len(calls) > 0))
    return market


def _rate(chain: Chain, given: Given, found: Estimates) -> Curve:
    maturities = np.unique(chain.maturity[chain.ok])
    low, high = RATE_LIMITS
    found = found[(found.value > low) & (found.value < high)]
    if given.rate is not None:
        if found:
            smooth = _smoothing.smooth_rates(found, found.maturity[-1:])
            stated = given.rate.integral(smooth.maturity) / smooth.maturity
            if abs(stated - smooth.value) > 0.005 + 3 * smooth.error:
                chain.notes.append(
                    f"The given rate is {stated[0]:.2%} at {smooth.maturity[0]:.2f} years, where "
                    f"put-call parity implies {smooth.value[0]:.2%}. The given one is used."
                )
        return given.rate
    if found and maturities.size:
        smooth = _smoothing.smooth_rates(found, maturities[:MAX_EXPIRIES])
        if (smooth.error * smooth.maturity).max() < 0.01:
            sure = smooth.error[-1] < 0.01
            chain.notes.append(
                f"Rates are implied by put-call parity: {smooth.value[-1]:.2%} at the last expiry"
                + ("." if sure else f", give or take {smooth.error[-1]:.0%}; --rate sets them.")
            )
            return Curve(smooth.maturity, smooth.value)
    if not chain.ok.any():
        return Curve.of(0.0)
    cause = "There are too few calls and puts at the same strikes to imply an interest rate."
    if chain.is_american[chain.ok].all():
        cause = "American options do not reveal the interest rate, as put-call parity fails."
    raise InputError(f"{cause} Pass --rate with a decimal, such as 0.043, or a curve file.")


def _market(given: Given, rate: Curve, found: Estimates, certain: float | None) -> Market:
    if found and given.on_futures:
        return _futures_market(given, rate, found)
    if found:
        return _spot_market(given, rate, found, certain)
    if given.spot is None:
        raise InputError("There is no spot, and the quotes do not imply one. Pass --spot.")
    if given.on_futures:
        return Market(given.spot, rate, rate)
    return Market(given.spot, rate, given.dividend_yield or 0.0, given.dividends)


def _spot_market(given: Given, rate: Curve, found: Estimates, certain: float | None) -> Market:
    """The market whose forwards pass through `found`. A `certain` spot is not questioned."""
    times = found.maturity
    spot = certain or given.spot or float(np.exp(found.value[0]))
    market = Market(spot, rate, given.dividend_yield or 0.0, given.dividends)

    def net_of(market: Market) -> Estimates:
        growth = market.forward(times) / market.spot
        require(growth > 0, "The dividends add up to more than the spot. Check their units.")
        if given.dividend_yield is None:
            growth *= np.exp(market.dividend_yield.integral(times))
        return Estimates(times, found.value - np.log(growth), found.error)

    if certain:
        dividends = _spot.bridging(given.dividends, certain, net_of(market))
        market = Market(certain, rate, market.dividend_yield, dividends)
    # The share of the spot that cash dividends take depends a little on the spot and the yield.
    for _ in range(5 if market.dividends else 1):
        net = net_of(market)
        spot = certain or _spot.choose(given.spot, net)
        carry = given.dividend_yield or _yields(times, -_smoothing.smooth_carry(net, np.log(spot)))
        market = Market(spot, rate, carry, market.dividends)
    return market


def _yields(times: Floats, integrals: Floats) -> Curve:
    low, high = RATE_LIMITS
    return Curve(times, np.clip(integrals / times, 0.999 * low, 0.999 * high))


def _futures_market(given: Given, rate: Curve, found: Estimates) -> Market:
    """The spot is the first future, which costs nothing to carry."""
    front = np.abs(found.value - found.value[0]) < SAME_FORWARD * (found.error > 0) + 1e-12
    spot = float(np.exp(np.median(found.value[front])))
    if given.spot and abs(given.spot / spot - 1) < SAME_FORWARD * (found.error[0] > 0) + 1e-12:
        spot = given.spot
    if front.all():
        return Market(spot, rate, rate)
    times = np.union1d(found.maturity, rate.times)
    basis = np.interp(times, found.maturity, np.where(front, 0, found.value - np.log(spot)))
    return Market(spot, rate, _yields(times, rate.integral(times) - basis))


def _misses(market: Market, found: Estimates) -> Floats:
    """How far each forward is from the market's, beyond what noise explains."""
    return np.abs(np.log(market.forward(found.maturity)) - found.value) - 5 * found.error


def _check_reach(given: Given, market: Market, found: Estimates) -> None:
    if given.dividend_yield is None or given.on_futures:
        require(
            _misses(market, found) < 5 * SAME_FORWARD,
            f"No dividend yield leads from a spot of {market.spot:g} to the forward {{:g}} at "
            "{:.3g} years. For a large dividend pass --dividends; for options on different "
            "futures pass --futures, and choose among them with --expiries.",
            np.exp(found.value),
            found.maturity,
        )


def _describe(
    given: Given, market: Market, found: Estimates, known: Estimates, early: bool, paired: bool
) -> list[str]:
    if not found:
        unchecked = f"The spot, {market.spot:g}, is used as given: these quotes cannot check it."
        assumed = not (given.dividend_yield or given.dividends or given.on_futures)
        return [unchecked] + [
            "The dividend yield is taken as zero; --dividend-yield sets it."
        ] * assumed
    implied = f"{market.spot:.{max(2, 4 - int(np.log10(market.spot)))}f}"
    if given.spot is None:
        notes = [f"No spot was given. The options imply {implied}, which is used."]
    elif given.spot == market.spot:
        notes = [f"The given spot, {given.spot:g}, agrees with the options and is used."]
    else:
        notes = [
            f"The given spot, {given.spot:g}, is {given.spot / market.spot - 1:+.2%} from the "
            f"{implied} that the options imply. It looks stale, so {implied} is used."
        ]
    if len(market.dividends) > len(given.dividends):
        notes.append(
            f"Calls deep in the money show a dividend of about {market.dividends.amounts[0]:.3g} "
            "before the first expiry, which is included. Pass --dividends for a whole schedule."
        )
    elif market.dividends and market.dividends != given.dividends:
        notes.append(
            f"The options put the first dividend at {market.dividends.amounts[0]:.3g}, which is "
            f"used in place of {given.dividends.amounts[0]:g}."
        )
    if given.dividend_yield is not None and not given.on_futures:
        misses = _misses(market, found)
        if misses.max() > SAME_FORWARD:
            worst = found[misses.argmax(keepdims=True)]
            notes.append(
                f"The given dividend yield puts the forward at {worst.maturity[0]:.2f} years at "
                f"{market.forward(worst.maturity)[0]:.6g}, and the quotes at "
                f"{np.exp(worst.value[0]):.6g}. Leave it out to follow the quotes."
            )
    elif len(known) == len(found):
        notes.append("The forwards are the file's own.")
    else:
        how = "put-call parity" if paired else "where the smiles of puts and calls meet"
        notes.append(f"Forwards are implied by {how}" + early * ", net of early exercise" + ".")
    return notes
