"""The default forecast: yesterday's smiles at today's spot, moved by a ridge regression.

It is validated on a rolling origin: each known date is forecast from the dates before it. Those
forecasts choose the penalty, say how far to leave the better naive price in each group of
options, and calibrate the intervals.
"""

import numpy as np
import pandas as pd

from calib.pricing import Floats, Ints

from .formulas import NAIVE
from .intervals import calibrate, limits
from .method import Lesson, Method, State
from .past import Past
from .signals import RISKS, SIGNALS, Signals, signals

# In days of data. Options share their day's shocks, so a day is closer to one observation than 100.
_PENALTIES = np.array([0.03, 1.0, 3.0, 10.0, 30.0, 100.0, 1000.0])
_FIRST_DAYS = 15
_DELTA_EDGES, _SHORT = (0.25, 0.75), 30 / 365
GROUP_NAMES = [
    f"delta {size}, {term} 30 days"
    for size in ("under 0.25", "0.25 to 0.75", "over 0.75")
    for term in ("up to", "over")
]
GROUPS = len(GROUP_NAMES)


class Default(Method):
    """See the module. Its state's `trust` is 0 in a group where it gives the naive price."""

    name, title = "forecast", "Default"

    def fit(self, lesson: Lesson) -> State:
        past, cases, spot = lesson.past, lesson.cases, lesson.cases["spot"].to_numpy()
        naive = np.array([method.prices(past, cases, {}) for method in NAIVE])
        found = signals(past, cases, naive[0])
        x, y = found.amounts.to_numpy(), (lesson.prices - found.smile.price) / spot
        days, day = np.unique(cases["day"], return_inverse=True)
        weight = _day_weights(y, day)
        paths = _ridge_paths(x, y, day, weight)

        origin = np.searchsorted(days, cases["day"] - past.setting.horizon, "right") - 1
        rolled = np.empty((len(y), len(_PENALTIES)))
        for rows in pd.Series(day).groupby(day).indices.values():
            rolled[rows] = x[rows] @ paths[origin[rows[0]]].T if origin[rows[0]] >= 0 else 0.0
        judged = day >= min(_FIRST_DAYS, len(days) // 2)
        weights = weight[day] * judged
        penalty = np.argmin(weights @ (rolled - y[:, None]) ** 2)
        best = np.argmin(((naive - lesson.prices) / spot) ** 2 @ weights)

        model = found.smile.price + rolled[:, penalty] * spot
        step, miss = (model - naive[best]) / spot, (lesson.prices - naive[best]) / spot
        group = _groups(cases, found)
        trust = np.array([_trust(step, miss, day, weights * (group == g)) for g in range(GROUPS)])
        errors, age = miss - trust[group] * step, day[-1] - day[judged]
        return {
            "coefficients": paths[-1, penalty],
            "penalty": _PENALTIES[[penalty]],
            "naive": np.array([best]),
            "trust": trust,
            **calibrate(errors[judged], found.risks[judged], age, past.setting.horizon),
        }

    def is_whole(self, state: State) -> bool:
        sizes = {"coefficients": SIGNALS, "loadings": RISKS, "trust": GROUPS, "quantiles": 2}
        fitting = all(state[key].shape == (size,) for key, size in sizes.items())
        finite = all(np.isfinite(array).all() for array in state.values())
        return fitting and finite and state["naive"].dtype.kind == "i" and state["naive"] in (0, 1)

    def columns(self, past: Past, cases: pd.DataFrame, state: State) -> dict[str, Floats]:
        naive = [method.prices(past, cases, {}) for method in NAIVE]
        found, fallback = signals(past, cases, naive[0]), naive[state["naive"][0]]
        spot, coefficients = cases["spot"].to_numpy(), state["coefficients"]
        model = found.smile.price + found.amounts.to_numpy() @ coefficients * spot
        trust = state["trust"][_groups(cases, found)]
        price = fallback + trust * (model - fallback)

        shift = found.forward @ coefficients[: found.forward.shape[1]]
        # A naive price stands on the carry forward, and is left alone if it keeps those bounds.
        carried = cases["forward"].to_numpy()
        naive_stands = (trust == 0) & (price == price.clip(*_bounds(cases, carried)))
        forward = np.where(naive_stands, carried, found.smile.forward * np.exp(shift))
        least, most = _bounds(cases, forward)
        price = price.clip(least, most)
        # Closes, unlike fair prices, do fall below the lower bound, so the interval may.
        low, high = (price + spot * limit for limit in limits(found.risks, state))
        return {
            self.name: price,
            f"{self.name}_q05": low.clip(0, price),
            f"{self.name}_q95": high.clip(price, most),
            "forward": forward,
        }


def _bounds(cases: pd.DataFrame, forward: Floats) -> tuple[Floats, Floats]:
    """The least and the greatest price that allow no arbitrage against the forward."""
    is_call, strike, discount = (cases[n].to_numpy() for n in ("is_call", "strike", "discount"))
    payoff = np.where(is_call, forward - strike, strike - forward)
    return discount * np.maximum(payoff, 0), discount * np.where(is_call, forward, strike)


def _day_weights(y: Floats, day: Ints) -> Floats:
    """Less for a day that is wild beside those before it, so that one crash cannot set the fit."""
    size = pd.Series(y**2).groupby(day).mean() + 1e-20
    return (1 / (1 + size / size.expanding().median())).to_numpy()


def _ridge_paths(x: Floats, y: Floats, day: Ints, weight: Floats) -> Floats:
    """Coefficients from the days up to each one, of shape ``(days, penalties, signals)``."""
    both = np.column_stack([x, y])
    blocks = np.split(both, np.flatnonzero(np.diff(day)) + 1)
    moments = np.cumsum([w * b.T @ b for w, b in zip(weight, blocks, strict=True)], axis=0)
    gram, cross = moments[:, :-1, :-1], moments[:, :-1, -1]
    a_day = np.einsum("dii->di", gram) / np.arange(1, len(gram) + 1)[:, None]
    # A signal that has been all but zero must not get a huge coefficient for when it is not.
    a_day = a_day + 1e-4 * a_day.mean(axis=1, keepdims=True) + 1e-30
    ridge = a_day[:, :, None] * np.eye(x.shape[1])
    solved = [np.linalg.solve(gram + p * ridge, cross[..., None])[..., 0] for p in _PENALTIES]
    return np.stack(solved, axis=1)


def _groups(cases: pd.DataFrame, found: Signals) -> Ints:
    delta = np.abs(found.smile.forward_slope) / cases["spot"].to_numpy()
    return 2 * np.digitize(delta, _DELTA_EDGES) + (cases["maturity"].to_numpy() > _SHORT)


def _trust(step: Floats, miss: Floats, day: Ints, weights: Floats) -> float:
    """How much of a `step` from the naive price to take; 0 unless the days agree that it helps.

    It is the most that would not have lost, or twice the best share. The ridge has shrunk the step
    already, and these steps were learnt from fewer days than the final ones.
    """
    gains = np.bincount(day, weights * step * miss)[np.bincount(day, weights) > 0]
    if len(gains) < 3 or gains.mean() <= 1.645 * gains.std(ddof=1) / np.sqrt(len(gains)):
        return 0.0
    return min(float(2 * gains.sum() / (weights @ step**2)), 1.0)
