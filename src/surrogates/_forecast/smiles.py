"""A forward and a smooth smile for each day and expiry, fitted to that day's closes alone.

With F = carry forward × exp(basis) and u a soft-limited count of standard deviations from F,

    log volatility = level + skew u + curvature u² + twist u³.

All smiles are fitted at once, by a fixed number of Gauss-Newton steps on prices, so that none
depends on another. Student-t weights keep a stale close from bending one.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import ndtr

from calib.pricing import Floats, black_price, black_vega

PARAMETERS = ["basis", "level", "skew", "curvature", "twist"]
_STEPS = 10
_REACH = 3.0
# Prior standard deviations, which settle a smile that has few strikes or only calls.
_SHAPE_PRIOR = 1.0, 0.2, 0.06, 0.01
_BASIS_PRIOR, _BASIS_PRIOR_A_YEAR = 0.004, 0.06
_LONGEST_STEP = np.array([0.02, 0.5, 0.2, 0.1, 0.03])
_LEAST_NOISE = 3e-5
HALF_DAY = 0.5 / 365


class Smile(NamedTuple):
    """Options on their smiles. Each slope is a price's derivative in a logarithm."""

    price: Floats
    forward: Floats
    volatility: Floats
    place: Floats
    forward_slope: Floats
    volatility_slope: Floats


def on_smile(options: pd.DataFrame, parameters: Floats, width: Floats) -> Smile:
    """Price each option by its row of `parameters`. `width` is one deviation of log strike."""
    is_call, strike, maturity, discount, carried = (
        options[name].to_numpy()
        for name in ("is_call", "strike", "maturity", "discount", "forward")
    )
    forward = carried * np.exp(parameters[:, 0])
    distance = np.log(strike / forward)
    place = _REACH * np.tanh(distance / (_REACH * width))
    shape = np.polynomial.polynomial.polyval(place, parameters[:, 1:].T, tensor=False)
    volatility = np.exp(np.clip(shape, -7, 2))
    deviation = np.maximum(volatility * np.sqrt(maturity), 1e-12)
    delta = ndtr(deviation / 2 - distance / deviation) - ~is_call
    return Smile(
        black_price(is_call, forward, strike, maturity, volatility, discount),
        forward,
        volatility,
        place,
        discount * forward * delta,
        volatility * black_vega(forward, strike, maturity, volatility, discount),
    )


def fit_smiles(rows: pd.DataFrame) -> tuple[pd.DataFrame, Floats]:
    """One row a value of `rows["smile"]`, and what each close differs from its smile by.

    The columns are the `PARAMETERS`, the `width` and the typical `noise` as a share of the spot.
    """
    smile, close, spot = (rows[name].to_numpy() for name in ("smile", "close", "spot"))
    maturity = rows.groupby("smile")["maturity"].first().to_numpy()
    count = len(maturity)

    def total(values: Floats) -> Floats:
        return np.bincount(smile, values, count)

    start = np.zeros((count, len(PARAMETERS)))
    start[:, 1] = np.log(_rough_volatility(rows))
    width = np.exp(start[:, 1]) * np.sqrt(np.maximum(maturity, HALF_DAY))
    prior = np.tile([0.0, *_SHAPE_PRIOR], (count, 1))
    prior[:, 0] = _BASIS_PRIOR + _BASIS_PRIOR_A_YEAR * maturity
    parameters, trust = start.copy(), np.ones(len(rows))
    for _ in range(_STEPS):
        fit = on_smile(rows, parameters[smile], width[smile])
        # Options in the money trade less, at wider spreads.
        spread = spot * (0.5 + 1.5 * (fit.forward_slope / spot) ** 2)
        error = (close - fit.price) / spread
        noise = np.sqrt(total(trust * error**2) / total(trust) + _LEAST_NOISE**2)
        trust = 1 / (1 + (error / (2.5 * noise[smile])) ** 2)
        weight = trust / noise[smile] ** 2
        slopes = [fit.forward_slope, *(fit.volatility_slope * fit.place**k for k in range(4))]
        slopes = [slope / spread for slope in slopes]
        curvature = np.array([[total(weight * a * b) for a in slopes] for b in slopes]).T
        pull = np.array([total(weight * a * error) for a in slopes]).T
        step = np.linalg.solve(
            curvature + np.eye(len(PARAMETERS)) / prior[:, None] ** 2,
            (pull + (start - parameters) / prior**2)[..., None],
        )[..., 0]
        parameters += step / np.maximum(np.abs(step / _LONGEST_STEP).max(axis=1), 1)[:, None]
    smiles = pd.DataFrame(parameters, columns=PARAMETERS).assign(width=width, noise=noise)
    return smiles, close - on_smile(rows, parameters[smile], width[smile]).price


def _rough_volatility(rows: pd.DataFrame) -> Floats:
    """The median implied volatility nearest the money, or the historical one if none exists."""
    known = rows[rows["implied_vol"] > 0]
    distance = np.log(known["strike"] / known["forward"]).abs()
    nearest = known[distance.groupby(known["smile"]).rank(method="min") <= 4]
    historical = rows.groupby("smile")["volatility"].first()
    return nearest.groupby("smile")["implied_vol"].median().combine_first(historical).to_numpy()
