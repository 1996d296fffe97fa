"""The European floating-strike lookback put in closed form (Goldman, Sosin and Gatto, 1979)."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import log_ndtr

from .._black import black_price
from .._contracts import check_lookback
from .._grids import LEAST_DEVIATION
from .._market import check_positive, check_rate, check_volatility
from .._types import Floats

# The formula is 0/0 at r = q, so within this many deviations of it the drift is averaged across.
_LEAST_DRIFT = 1e-5


def european_lookback_price(
    spot: ArrayLike,
    running_max: ArrayLike,
    maturity: ArrayLike,
    rate: ArrayLike,
    dividend_yield: ArrayLike,
    volatility: ArrayLike,
) -> Floats:
    """A put struck at the running maximum, plus the value of new maxima. Arguments broadcast."""
    check_lookback(spot, running_max)
    check_positive("maturity", maturity)
    check_rate("rate", rate)
    check_rate("dividend yield", dividend_yield)
    check_volatility(volatility)
    drift: Any = np.subtract(rate, dividend_yield) * maturity
    discount = np.exp(-np.multiply(rate, maturity))
    deviation = np.maximum(np.multiply(volatility, np.sqrt(maturity)), LEAST_DEVIATION)
    distance = np.log(np.divide(running_max, spot))

    def new_maxima(drift: Any) -> Floats:
        d = (drift - distance) / deviation + 0.5 * deviation
        power = 2 * drift / deviation**2
        # In logs, because the power overflows at low volatility while the probability vanishes.
        reflected = np.exp(np.minimum(power * distance + log_ndtr(d - power * deviation), 700.0))
        return (np.exp(drift + log_ndtr(d)) - reflected) / power

    nudge = np.where(np.abs(drift) < _LEAST_DRIFT * deviation, 2 * _LEAST_DRIFT * deviation, 0.0)
    bonus = 0.5 * (new_maxima(drift + nudge) + new_maxima(drift - nudge))
    put = black_price(False, spot * np.exp(drift), running_max, maturity, volatility, discount)
    return put + discount * np.multiply(spot, np.maximum(bonus, 0.0))
