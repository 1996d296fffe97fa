"""Black's formula for European calls and puts on a forward, and its inverse.

Everything goes through the time value, which calls and puts share. As a fraction of
min(forward, strike), with k = |log(forward / strike)| and s = volatility × √maturity, it is

    c = N(d) − exp(k) N(d − s),    d = s / 2 − k / s.

All arguments broadcast against each other. Maturities are in years.
"""

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import erfcx, ndtr, ndtri

from calib.runtime import require

from ._contracts import either
from ._types import Floats

_LOG_ROOT_TWO_PI = 0.5 * np.log(2 * np.pi)
_MAX_STEPS = 20
# Halley's method triples the digits, so a step this small leaves an error of about 1e-12.
_LAST_STEP = 1e-4


def _intrinsic(is_call: ArrayLike, forward: ArrayLike, strike: ArrayLike) -> Floats:
    # Any word would be true, and "put" would get a call's price.
    if np.asarray(is_call).dtype.kind not in "bif":
        is_call = either("type", is_call, "call", "put")
    return np.maximum(np.where(is_call, 1.0, -1.0) * np.subtract(forward, strike), 0.0)


def _distance(forward: ArrayLike, strike: ArrayLike) -> Floats:
    return np.abs(np.log(np.divide(forward, strike)))


def _d(distance: Floats, deviation: Floats) -> Floats:
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        return deviation / 2 - np.where(distance == 0, 0.0, distance / deviation)


def black_price(
    is_call: ArrayLike,
    forward: ArrayLike,
    strike: ArrayLike,
    maturity: ArrayLike,
    volatility: ArrayLike,
    discount: ArrayLike = 1.0,
) -> Floats:
    """The price of a European option. Zero volatility gives the discounted intrinsic value.

    `is_call` holds booleans, or ``"call"`` and ``"put"``.
    """
    require(~np.less(volatility, 0), "A volatility cannot be negative, and is {:g}.", volatility)
    deviation = np.multiply(volatility, np.sqrt(maturity))
    d = _d(_distance(forward, strike), deviation)
    time_value = np.minimum(forward, strike) * ndtr(d)
    time_value = time_value - np.maximum(forward, strike) * ndtr(d - deviation)
    return np.multiply(discount, _intrinsic(is_call, forward, strike) + np.maximum(time_value, 0))


def black_vega(
    forward: ArrayLike,
    strike: ArrayLike,
    maturity: ArrayLike,
    volatility: ArrayLike,
    discount: ArrayLike = 1.0,
) -> Floats:
    """The derivative of `black_price` in volatility, the same for a call and a put."""
    root = np.sqrt(maturity)
    d = _d(_distance(forward, strike), np.multiply(volatility, root))
    density = np.exp(-d * d / 2 - _LOG_ROOT_TWO_PI)
    return np.multiply(discount, np.minimum(forward, strike) * root * density)


def black_implied_vol(
    price: ArrayLike,
    is_call: ArrayLike,
    forward: ArrayLike,
    strike: ArrayLike,
    maturity: ArrayLike,
    discount: ArrayLike = 1.0,
) -> Floats:
    """The volatility at which `black_price` equals `price`.

    It is NaN unless the price is strictly between the discounted intrinsic value and the
    discounted forward (call) or strike (put). Relative accuracy holds down to prices of 1e-300.
    """
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        time_value = np.subtract(price, np.multiply(discount, _intrinsic(is_call, forward, strike)))
        fraction, distance, years = np.broadcast_arrays(
            time_value / np.multiply(discount, np.minimum(forward, strike)),
            _distance(forward, strike),
            maturity,
        )
        valid = (fraction > 0) & (fraction < 1) & (years > 0) & np.isfinite(distance)
        volatility = np.full(valid.shape, np.nan)
        volatility[valid] = _deviation(fraction[valid], distance[valid]) / np.sqrt(years[valid])
    return volatility[()]


def _deviation(fraction: Floats, distance: Floats) -> Floats:
    """Solve for s by Halley's method on log c, which is concave, starting from a lower bound."""
    excess = np.expm1(distance)
    d = ndtri(fraction * ((fraction + excess + 1) / (2 * fraction + excess)))
    root = np.sqrt(d * d + 2 * distance)
    bound = np.where(d < 0, 2 * distance / (root - d), root + d)
    deviation = np.maximum(bound, np.sqrt(2 * np.pi) * fraction)
    # At the money c is linear in a small s, where the difference below would be all rounding.
    active = np.flatnonzero((distance > 0) | (fraction > 1e-6))
    for _ in range(_MAX_STEPS):
        s, k = deviation[active], distance[active]
        d = s / 2 - k / s
        # c over its derivative, by Mills ratios, which do not underflow far from the money.
        ratio = np.sqrt(np.pi / 2) * (erfcx(-d / np.sqrt(2)) - erfcx((s - d) / np.sqrt(2)))
        newton = ratio * (np.log(fraction[active] / ratio) + d * d / 2 + _LOG_ROOT_TWO_PI)
        curvature = d * (d - s) / s - 1 / ratio
        step = newton / np.clip(1 + newton * curvature / 2, 0.5, 2.0)
        deviation[active] = np.fmax(s + step, s / 2)
        active = active[np.abs(step) > _LAST_STEP * s]
        if not active.size:
            break
    return deviation
