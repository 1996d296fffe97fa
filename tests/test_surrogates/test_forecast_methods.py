"""Each part of the forecasts against something independent of it."""

import warnings

import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm, ttest_rel
from sklearn import metrics

from calib.market import read_panel
from surrogates import diebold_mariano, evaluate_forecasts, forecast_scores, simulate_panel
from surrogates._forecast.arima import ORDERS, arima_forecast
from surrogates._forecast.base import fft_price
from surrogates._forecast.past import Past, Setting

RATE = 0.021


def black(is_call, forward, strike, years, volatility):
    sign, deviation = np.where(is_call, 1, -1), np.maximum(volatility * np.sqrt(years), 1e-14)
    d = np.log(forward / strike) / deviation + deviation / 2
    undiscounted = forward * norm.cdf(sign * d) - strike * norm.cdf(sign * (d - deviation))
    return np.exp(-RATE * years) * sign * undiscounted


def repriced(frame, volatility, futures=False, basis=0.0):
    years = (frame["expiry"] - frame["date"]).dt.days / 365
    forward = frame["spot"] * np.exp((RATE * (not futures) + basis) * years)
    is_call = frame["type"] == "call"
    return frame.assign(close=black(is_call, forward, frame["strike"], years, volatility))


def test_the_fft_equals_the_closed_form():
    rng, n = np.random.default_rng(0), 600
    years = rng.choice([0, 1, 2, 10, 90, 365, 1500], n) / 365
    volatility = rng.choice([0.005, 0.05, 0.2, 0.8, 2.0], n)
    terms = rng.random(n) < 0.5, np.full(n, 4.0), 4 * np.exp(rng.normal(0, 0.4, n)), years
    found = fft_price(*terms, volatility, np.exp(-RATE * years))
    assert np.abs(found - black(*terms, volatility)).max() < 1e-6 * 4


def test_base_prices_use_twenty_returns_without_the_dividend():
    frame = simulate_panel(50)
    rows, _ = Past(read_panel(frame), Setting()).cases()
    returns = np.log(frame.groupby("date")["spot"].first()).diff()
    returns.iloc[25] -= np.log(1 - 0.015)
    volatility = rows["date"].map(returns.rolling(20, min_periods=5).std() * np.sqrt(252))
    np.testing.assert_allclose(rows["volatility"], volatility, rtol=1e-3)
    np.testing.assert_allclose(rows["base"], repriced(rows, rows["volatility"])["close"], atol=4e-6)


def test_a_spot_file_gives_the_first_days_their_volatility():
    frame = simulate_panel(50)
    spots = frame.groupby("date")["spot"].first().rename("close").reset_index()
    late = frame[frame["date"] >= spots["date"][22]].drop(columns="spot")
    whole, joined = (
        Past(panel, Setting()).cases()[0].set_index(["date", "contract"])["base"]
        for panel in (read_panel(frame), read_panel(late, spot=spots))
    )
    assert len(joined) == late["contract"].duplicated().sum()
    np.testing.assert_allclose(joined, whole[joined.index], atol=1e-9)


def test_each_future_has_its_own_volatility_and_no_carry():
    frame = simulate_panel(40, futures=True)
    wild = frame["expiry"] == "2024-03-27"
    frame.loc[wild, ["spot"]] = 4 * (frame[["spot"]][wild] / 4) ** 2
    rows, _ = Past(read_panel(repriced(frame, 0.2, futures=True)), Setting()).cases()
    last = rows[rows["date"] == rows["date"].max()].groupby("expiry")["volatility"].first()
    assert last["2024-03-27"] / last["2024-02-28"] == pytest.approx(2, abs=0.01)
    expected = repriced(rows, rows["volatility"], futures=True)["close"]
    np.testing.assert_allclose(rows["base"], expected, atol=5e-6)


@pytest.mark.parametrize(("futures", "horizon"), [(False, 1), (True, 5)])
def test_the_default_gives_way_to_a_naive_price_that_is_exact(futures, horizon):
    """Each contract keeps a volatility of its own, through gaps and a change of strike."""
    frame = simulate_panel(60, futures=futures)
    own = frame["contract"].str[-3:].astype(float).map(lambda k: 0.25 + 0.01 * np.sin(50 * k))
    panel = read_panel(repriced(frame, own, futures))
    result = evaluate_forecasts(panel, split="walk-forward", folds=1, methods=(), horizon=horizon)
    table = result.forecasts
    np.testing.assert_allclose(table["last_implied_vol"], table["price"], atol=1e-7)
    assert not result.forecaster.states["forecast"]["trust"].any()
    assert (np.abs(table["forecast"] - table["price"]) < 1e-9).mean() > 0.98


def test_yesterdays_residual_is_rescaled_with_the_strike():
    frame = simulate_panel(40)
    past = Past(read_panel(frame), Setting())
    cases, _ = past.cases()
    case = cases[(cases["day"] == 20) & (cases["day"] - past.rows["day"][cases["last"]].array == 1)]
    rows = past.rows.iloc[case["last"]]
    before = rows["close"] - repriced(rows, rows["volatility"])["close"]
    recalled = past.residuals(case)[:, -1]
    np.testing.assert_allclose(recalled, before * 0.985, rtol=2e-4, atol=2e-6)


@pytest.mark.parametrize("sides", [("call", "put"), ("call",)])
def test_smiles_find_the_forward_and_ignore_a_stale_close(sides):
    frame = repriced(simulate_panel(30, strikes=15), 0.25, basis=-0.05)
    frame = frame[frame["type"].isin(sides)]
    stale = frame[frame["date"] == frame["date"].max()].nlargest(1, "close").index
    frame.loc[stale, "close"] += 0.05
    smiles = Past(read_panel(frame), Setting()).smiles[0].query("maturity > 0.02")
    np.testing.assert_allclose(smiles["basis"], -0.05 * smiles["maturity"], atol=3e-4)
    np.testing.assert_allclose(np.exp(smiles["level"]), 0.25, atol=2e-3)


@pytest.mark.parametrize(("p", "q"), ORDERS)
def test_arima_is_as_likely_as_statsmodels_and_forecasts_alike(p, q):
    from statsmodels.tsa.arima.model import ARIMA

    rng = np.random.default_rng(1)
    windows = rng.normal(size=(12, 10)).cumsum(axis=1) + 0.5 * rng.normal(size=(12, 10))
    with warnings.catch_warnings(action="ignore"):
        theirs = np.array([ARIMA(w, order=(p, 1, q)).fit().forecast(3)[[0, 2]] for w in windows])
    ours = np.column_stack([arima_forecast(windows, p, q, steps) for steps in (1, 3)])
    # With two coefficients and nine changes, statsmodels may stop at a lesser peak.
    assert np.quantile(np.abs(ours - theirs), 1.0 if p + q == 1 else 0.7) < 0.05


def test_diebold_mariano_one_day_ahead_is_the_paired_t_test():
    a, b = np.random.default_rng(0).gamma(2, size=(2, 40))
    np.testing.assert_allclose(diebold_mariano(a, b), tuple(ttest_rel(a, b)))
    assert np.isnan(diebold_mariano(a, a)).all()


def test_diebold_mariano_keeps_its_size_when_forecasts_overlap():
    shocks = pd.DataFrame(np.random.default_rng(0).normal(size=(104, 1500)))
    losses = shocks.rolling(5).sum().dropna().to_numpy().T
    rates = [np.mean([diebold_mariano(x, 0, h).p_value < 0.05 for x in losses]) for h in (5, 1)]
    assert 0.035 < rates[0] < 0.09 and rates[1] > 0.3


def test_the_metrics_are_the_usual_ones_and_groups_add_up():
    table = evaluate_forecasts(read_panel(simulate_panel(50)), methods="bs").forecasts
    y, fitted = table["price"], table["bs"]
    scores = forecast_scores(table).set_index("method")
    assert scores.loc["bs", ["r2", "r2_paper", "mse", "nrmse", "mae", "mape"]].tolist() == (
        pytest.approx(
            [
                metrics.r2_score(y, fitted),
                ((fitted - y.mean()) ** 2).sum() / ((y - y.mean()) ** 2).sum(),
                metrics.mean_squared_error(y, fitted),
                metrics.root_mean_squared_error(y, fitted) / np.ptp(y),
                metrics.mean_absolute_error(y, fitted),
                metrics.mean_absolute_percentage_error(y, fitted),
            ]
        )
    )
    for by in ("moneyness", "maturity", "type"):
        groups = forecast_scores(table, by).query("method == 'bs'")
        assert groups["rows"].sum() == len(table) and len(groups) > 1
        assert np.average(groups["mse"], weights=groups["rows"]) == pytest.approx(scores["mse"].bs)
