"""Which spot to use: the one given, or the one that the options imply."""

import numpy as np

from calib.pricing import Dividends, Flags, Market
from calib.pricing._market import RATE_LIMITS

from . import _smoothing
from ._chain import Chain
from ._parity import Estimates

_DEVIATIONS = 3.0
# As fractions of the forward: a put that is all but worthless, and a premium that is not.
_WORTHLESS, _TELLING = 2e-4, 5e-4
_ENOUGH_CALLS = 3


def choose(given: float | None, net: Estimates) -> float:
    """`given`, if the log forwards `net` of known carry could start from it; else their start."""
    implied, error = _smoothing.log_spot(net)
    # However unsure the implied spot, no yield could bridge more than this by the first expiry.
    bridge = -0.8 * RATE_LIMITS[0] * net.maturity[0] + _DEVIATIONS * net.error[0]
    if given and abs(np.log(given) - implied) <= min(_DEVIATIONS * error, bridge):
        return given
    return float(np.exp(implied))


def before_dividend(
    chain: Chain, rows: Flags, given: float | None, market: Market, first: float
) -> float | None:
    """The spot, if the deep calls of the `first` expiry show a payout before it; else None.

    Parity sees only the spot less that payout. American calls deep in the money are worth
    exercising before it, so they trade at the whole spot less the strike. The `given` spot is
    preferred, and then the `market`'s, if those calls agree with it.
    """
    forward, discount = market.forward(first), market.discount(first)
    expiry = chain.maturity == first
    worthless = expiry & chain.is_put & (chain.mid < _WORTHLESS * forward)
    deepest = chain.strike[worthless & (chain.strike < forward)].max(initial=0.0)
    deep = rows & expiry & chain.is_call & chain.is_american & (chain.strike <= deepest)
    if deep.sum() < _ENOUGH_CALLS:
        return None
    mid, strike = chain.mid[deep], chain.strike[deep]
    half_spread = np.median(np.nan_to_num(chain.ask[deep] - mid))
    doubt = max(half_spread, _TELLING * forward)
    # Exercised at expiry, or at once.
    low, high = np.median(mid + discount * strike), np.median(mid + strike)
    if low - discount * forward < doubt:
        return None
    fitting = (
        spot for spot in (given or 0.0, market.spot) if low - 2 * doubt < spot < high + 2 * doubt
    )
    return next(fitting, float(low + high) / 2)


def bridging(dividends: Dividends, spot: float, net: Estimates) -> Dividends:
    """`dividends`, with the payout before the first expiry that leads from `spot` to `net`."""
    gap = spot - np.exp(_smoothing.log_spot(net)[0])
    times, amounts = list(dividends.times), list(dividends.amounts)
    if dividends.until(net.maturity[0]):
        if abs(gap) / spot > _DEVIATIONS * net.error[0] + _TELLING / 2:
            amounts[0] = max(amounts[0] + gap, 0.0)
    elif gap > 0 and choose(spot, net) != spot:
        times, amounts = [net.maturity[0] / 2, *times], [gap, *amounts]
    return Dividends(times, amounts)
