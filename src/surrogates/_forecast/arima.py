"""FFT-BS + ARIMA: an ARIMA(p, 1, q) fitted to each window of 10 residuals on its own.

The fit is by exact Gaussian likelihood over a grid of coefficients. Every window has the same
length, so each grid point's covariance is inverted once and all the fits are one matrix product.
They are checked against statsmodels. The paper gives no order: validation chooses among three.
"""

import numpy as np
import pandas as pd

from calib.pricing import Floats

from .method import Lesson, Method, State
from .past import WINDOW, Past

ORDERS = ((1, 0), (0, 1), (1, 1))
_LIMIT = 0.99
_POINTS = {1: 199, 2: 45}
_WINDOWS_AT_ONCE = 1000


def arima_forecast(windows: Floats, p: int, q: int, steps: int) -> Floats:
    """Each row's value `steps` after its end, by the ARIMA(p, 1, q) that is likeliest for it."""
    axis, n = np.linspace(-_LIMIT, _LIMIT, _POINTS[p + q]), WINDOW - 1
    grid = np.meshgrid(axis if p else [0.0], axis if q else [0.0])
    phi, theta = (coefficient.reshape(-1, 1, 1) for coefficient in grid)
    lag = np.abs(np.subtract.outer(np.arange(n + steps), np.arange(n)))
    lagged = (1 + phi * theta) * (phi + theta) * phi ** np.maximum(lag - 1, 0)
    covariance = np.where(lag == 0, 1 + 2 * phi * theta + theta**2, lagged) / (1 - phi**2)
    inverse = np.linalg.inv(covariance[:, :n])
    weights = (covariance[:, n:] @ inverse).sum(axis=1)
    # With the variance profiled out, the likeliest model has the least x'Σ⁻¹x |Σ|^(1/n).
    volume = np.exp(np.linalg.slogdet(covariance[:, :n])[1] / n)
    forms = inverse.reshape(len(volume), -1).T * volume
    changes = np.diff(windows)
    best = np.concatenate(
        [
            ((x[:, :, None] * x[:, None]).reshape(-1, n * n) @ forms).argmin(axis=1)
            for x in np.array_split(changes, 1 + len(changes) // _WINDOWS_AT_ONCE)
        ]
    )
    return windows[:, -1] + (weights[best] * changes).sum(axis=1)


class Arima(Method):
    """The base price plus an ARIMA forecast of the residual."""

    name, title = "arima", "FFT-BS + ARIMA"

    def fit(self, lesson: Lesson) -> State:
        cases, prices = lesson.cases[lesson.validation], lesson.prices[lesson.validation]
        states = [{"order": np.array(order)} for order in ORDERS]
        return min(states, key=lambda s: ((self.prices(lesson.past, cases, s) - prices) ** 2).sum())

    def is_whole(self, state: State) -> bool:
        return tuple(state["order"]) in ORDERS

    def prices(self, past: Past, cases: pd.DataFrame, state: State) -> Floats:
        windows = past.residuals(cases)
        p, q = state["order"]
        return cases["base"].to_numpy() + arima_forecast(windows, p, q, past.setting.horizon)
