"""Forecasts on a simulated panel of 30,000 rows."""

import time
import tracemalloc
import warnings

import numpy as np
import pytest

from calib.market import read_panel
from surrogates import Forecaster, evaluate_forecasts, simulate_panel
from surrogates._forecast.arima import arima_forecast
from surrogates._forecast.method import Lesson
from surrogates._forecast.networks import LSTM, TRANSFORMER
from surrogates._forecast.past import Past, Setting
from surrogates._forecast.splits import make_folds
from tests.benchmarks.timing import seconds, show

pytestmark = [pytest.mark.bench, pytest.mark.usefixtures("pinned")]


def panel_of(days):
    return read_panel(simulate_panel(days, strikes=12, expiries=4))


def test_base_prices_against_one_epoch():
    panel = panel_of(245)
    base, past = seconds(lambda: Past(panel, Setting()).cases(), 3), Past(panel, Setting())
    show(f"Base prices and residuals of {len(panel.table):,} rows, s", base)
    cases, prices = past.cases()
    (fold,) = make_folds(cases["day"].to_numpy(), len(past.dates), "date", 1, 1, 0)
    lesson = Lesson(past, cases[fold.known], prices[fold.known], fold.validation[fold.known], 1, 0)
    LSTM.fit(lesson)
    for network in (LSTM, TRANSFORMER):
        start = time.perf_counter()
        network.fit(lesson)
        epoch = time.perf_counter() - start
        show(f"One epoch of {network.title} / base prices", epoch / base, "> 1", f"{epoch:.2g} s")


def test_the_default_is_linear_in_rows():
    costs = []
    for panel in map(panel_of, (245, 980)):
        spent = seconds(lambda panel=panel: Forecaster.fit(panel), 2)
        tracemalloc.start()
        evaluate_forecasts(panel, methods="bs,fft_bs,arima")
        peak = tracemalloc.get_traced_memory()[1] / 1e6
        tracemalloc.stop()
        rows = len(panel.table)
        show(f"Training the default on {rows:,} rows, s", spent, "< 300", f"{peak:.0f} MB")
        costs.append(np.array([spent, peak]) / rows)
    for name, ratio in zip(("Time", "Memory"), costs[1] / costs[0], strict=True):
        show(f"{name} a row, at 4 times the rows / at 1", ratio, "about 1")


def test_forecasting_the_next_day():
    panel = panel_of(245)
    forecaster, last = Forecaster.fit(panel), panel.table["spot"].iloc[-1]
    for count in (1, 101):
        spots = last * np.linspace(0.95, 1.05, count)
        spent = seconds(lambda spots=spots: forecaster.predict(panel, spots), 2)
        show(f"Forecasts for the next day at {count} spots, s", spent)


def test_arima_against_statsmodels():
    from statsmodels.tsa.arima.model import ARIMA

    windows = np.random.default_rng(0).normal(size=(6000, 10)).cumsum(axis=1)
    ours = seconds(lambda: arima_forecast(windows, 1, 1, 1), 3) / len(windows)
    with warnings.catch_warnings(action="ignore"):
        theirs = seconds(
            lambda: [ARIMA(w, order=(1, 1, 1)).fit().forecast() for w in windows[:50]], 2
        )
    show("ARIMA(1,1,1) on windows of 10, statsmodels / ours", theirs / 50 / ours, "> 2")
