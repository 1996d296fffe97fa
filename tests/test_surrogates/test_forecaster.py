"""Forecasts as users get them: no look-ahead, splits, bounds, saving, and skill."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

from calib import InputError
from calib.market import read_panel
from surrogates import Forecaster, evaluate_forecasts, forecast_scores, simulate_panel
from surrogates._forecast.forecaster import PAPER

FRAME = simulate_panel(40, strikes=3, expiries=2)
DATES = pd.DatetimeIndex(FRAME["date"].unique())
PANEL = read_panel(FRAME)
PANELS = ["sse300etf_2021", "sse300etf_2022", "sse50etf_2018h1"]


def until(day, frame=FRAME):
    return read_panel(frame[frame["date"] <= DATES[day]])


@pytest.fixture(scope="module")
def trained():
    return Forecaster.fit(until(17), methods=PAPER, epochs=1)


@pytest.mark.parametrize(
    ("split", "horizon", "day", "methods"),
    [("date", 1, 32, PAPER), ("walk-forward", 1, 33, "arima"), ("walk-forward", 3, 30, "lstm")],
)
def test_no_forecast_sees_an_option_price_of_its_own_day(split, horizon, day, methods):
    frame, rng = FRAME.assign(settle=FRAME["close"], delta=0.5), np.random.default_rng(0)
    corrupt, late = frame.copy(), frame["date"] >= DATES[day]
    corrupt.loc[late, ["close", "settle", "delta"]] = rng.uniform(0.01, 9, (late.sum(), 3))
    clean, dirty = (
        evaluate_forecasts(
            read_panel(each), split=split, folds=2, horizon=horizon, methods=methods, epochs=1
        ).forecasts.drop(columns="price")
        for each in (frame, corrupt)
    )
    safe = clean["date"] <= DATES[day + horizon - 1]
    assert safe.any()
    pd.testing.assert_frame_equal(clean[safe], dirty[safe], check_exact=True)
    assert (clean["forecast"] != dirty["forecast"])[~safe].mean() > 0.9
    assert np.isfinite(dirty.select_dtypes("number")).all(axis=None)


def test_lost_closes_do_not_move_the_split():
    lost = FRAME.assign(close=FRAME["close"].where(FRAME["date"] < DATES[35]))
    whole, short = (evaluate_forecasts(p, methods=()).forecasts for p in (PANEL, read_panel(lost)))
    pd.testing.assert_frame_equal(whole[whole["date"] < DATES[35]], short)


def test_the_batch_size_changes_no_score(trained):
    large, small = (trained.replay(PANEL, batch_size=size) for size in (32, 7))
    continuing = FRAME[(FRAME["date"] > DATES[17]) & FRAME["contract"].duplicated()]
    assert len(small) == len(continuing) and len(small) % 7 and len(small) % 32
    pd.testing.assert_frame_equal(forecast_scores(large), forecast_scores(small), rtol=1e-10)


def test_splits_by_date_are_in_order_and_leave_room_for_the_horizon():
    plain = evaluate_forecasts(PANEL, methods=()).folds
    assert plain["to"].tolist() == DATES[[27, 31, 39]].tolist()
    walked = evaluate_forecasts(PANEL, methods=(), split="walk-forward", horizon=3).folds
    ends = walked.pivot(index="fold", columns="part", values=["from", "to"])
    assert ends["from", "test"].tolist() == DATES[[24, 28, 32, 36]].tolist()
    assert ends["to", "validation"].tolist() == DATES[[21, 25, 29, 33]].tolist()


def test_the_random_split_is_seven_one_two_and_follows_its_seed():
    runs = [evaluate_forecasts(PANEL, methods=(), split="random", seed=s) for s in (0, 0, 1)]
    rows = runs[0].folds["rows"]
    assert (rows / rows.sum()).tolist() == pytest.approx([0.7, 0.1, 0.2], abs=0.002)
    assert runs[0].forecasts.equals(runs[1].forecasts)
    assert not runs[0].forecasts.equals(runs[2].forecasts)


@pytest.mark.parametrize(("day", "factor"), [(30, 1.0), (19, 0.985)])
def test_a_forecast_past_the_end_is_the_one_that_a_test_would_score(trained, day, factor):
    spot = FRAME["spot"][FRAME["date"] == DATES[day + 1]].iloc[0]
    ahead = trained.predict(until(day), [spot, 1.02 * spot], strike_factor=factor)
    both = trained.replay(PANEL).merge(ahead[ahead["spot"] == spot], on=["date", "contract"])
    assert len(both) > 15
    # The exchange rounds a changed strike.
    tolerance = 2e-6 if factor == 1 else 1e-3
    for name in [*trained.states, "forecast_q05", "forecast_q95"]:
        np.testing.assert_allclose(both[f"{name}_x"], both[f"{name}_y"], atol=tolerance)
    calls = ahead[ahead["type"] == "call"].pivot(
        index="contract", columns="spot", values="forecast"
    )
    assert (calls.iloc[:, 1] >= calls.iloc[:, 0]).all()


def test_futures_move_in_proportion_to_the_nearest():
    panel = read_panel(simulate_panel(40, strikes=3, futures=True))
    forecaster = Forecaster.fit(panel, horizon=2)
    ahead = forecaster.predict(panel, 4.0)
    last = panel.table.groupby("expiry")["spot"].last()[ahead["expiry"].unique()]
    assert (ahead["date"] == DATES[-1] + pd.offsets.BDay(2)).all()
    np.testing.assert_allclose(ahead.groupby("expiry")["spot"].first(), 4 * last / last.iloc[0])
    with pytest.raises(InputError, match="for options on futures"):
        forecaster.predict(PANEL, 4.0)


def within_bounds(table):
    discount, is_call = np.exp(-0.021 * table["maturity"]), table["type"] == "call"
    payoff = ((table["forward"] - table["strike"]) * np.where(is_call, 1, -1)).clip(lower=0)
    most = discount * table["forward"].where(is_call, table["strike"])
    return (
        table["forecast"].between(discount * payoff - 1e-12, most).all()
        and table["forecast"].between(table["forecast_q05"], table["forecast_q95"]).all()
        and (table["forecast_q05"] >= 0).all()
    )


def test_forecasts_stay_within_bounds_at_extreme_spots(trained):
    assert within_bounds(trained.predict(PANEL, FRAME["spot"].iloc[-1] * np.array([0.6, 1, 1.6])))


def test_the_unit_of_money_does_not_matter():
    scaled = FRAME.assign(**{name: 1000 * FRAME[name] for name in ("strike", "spot", "close")})
    small, large = (
        evaluate_forecasts(p, methods=()).forecasts for p in (PANEL, read_panel(scaled))
    )
    for name in ("forecast", "forecast_q95"):
        np.testing.assert_allclose(large[name], 1000 * small[name], atol=1e-4)


def test_one_contract_is_enough():
    one = FRAME[FRAME["contract"] == "C2402A4.0"]
    table = evaluate_forecasts(read_panel(one), methods="arima").forecasts
    assert len(table) > 5 and within_bounds(table)
    assert np.abs(table["forecast"] - table["price"]).max() < 0.03


def test_a_saved_forecaster_forecasts_the_same(trained, tmp_path):
    trained.save(tmp_path / "forecaster.safetensors")
    pd.testing.assert_frame_equal(Forecaster.load(tmp_path).replay(PANEL), trained.replay(PANEL))


def test_format_one_still_opens():
    """The sample is `Forecaster.fit(until(29), methods=["arima", "lstm"], epochs=1)`."""
    sample = Forecaster.load(Path(__file__).with_name("forecaster_format_1.safetensors"))
    means = sample.replay(PANEL)[["lstm", "forecast", "forecast_q95"]].mean()
    assert means.tolist() == pytest.approx([0.1119551, 0.1076545, 0.1150006], rel=1e-5)


def test_files_that_are_not_whole_forecasters_are_refused(trained, tmp_path):
    path = tmp_path / "file.safetensors"
    trained.save(path)
    with safe_open(path, "numpy") as file:
        ((key, text),) = file.metadata().items()
    arrays = load_file(path)
    save_file(arrays, path, {key: json.dumps(json.loads(text) | {"format": 2})})
    with pytest.raises(InputError, match="Upgrade"):
        Forecaster.load(path)
    for name in ("forecast/coefficients", "lstm/layers.output.weight"):
        save_file(arrays | {name: np.zeros(3)}, path, {key: text})
        with pytest.raises(InputError, match="damaged"):
            Forecaster.load(path)
    save_file(arrays | {"lstm/scale": np.full(2, np.nan)}, path, {key: text})
    with pytest.raises(InputError, match="damaged"):
        Forecaster.load(path)
    path.write_bytes(path.read_bytes()[:500])
    with pytest.raises(InputError, match="not a whole"):
        Forecaster.load(path)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda f: evaluate_forecasts(PANEL, horizon=6), "from 1 to 5"),
        (lambda f: evaluate_forecasts(PANEL, rate=2.1), "decimals"),
        (lambda f: evaluate_forecasts(PANEL, split="walkforward"), "walk-forward"),
        (lambda f: evaluate_forecasts(PANEL, split="walk-forward", folds=17), "16 test dates"),
        (lambda f: evaluate_forecasts(PANEL, methods="lsmt"), "Did you mean 'lstm'"),
        (lambda f: evaluate_forecasts(until(3)), "4 dates"),
        (lambda f: evaluate_forecasts(until(6)), "too short"),
        (lambda f: Forecaster.fit(read_panel(FRAME[FRAME["date"].isin(DATES[::5])])), "daily"),
        (lambda f: evaluate_forecasts(PANEL, epochs=2.5), "epochs must be a whole number"),
        (lambda f: simulate_panel(0), "days must be a whole number"),
        (lambda f: f.replay(FRAME), "read_panel"),
        (lambda f: f.replay(until(17)), "no date to forecast"),
        (lambda f: f.predict(PANEL, 400), "too far"),
        (lambda f: f.predict(PANEL, np.nan), "positive"),
        (lambda f: f.predict(PANEL, 4, DATES[-1]), "cannot be trading day 1"),
    ],
)
def test_bad_input_is_named(trained, call, message):
    with pytest.raises(InputError, match=message):
        call(trained)


def default_scores(panel, **settings):
    result = evaluate_forecasts(panel, split="walk-forward", methods=(), **settings)
    assert within_bounds(result.forecasts)
    return result.scores().set_index("method").loc["forecast"]


def test_the_default_beats_the_naive_methods():
    scores = default_scores(read_panel(simulate_panel()))
    assert scores["mse_ratio"] < 0.9 and scores["dm_statistic"] < -2


@pytest.mark.verify
@pytest.mark.parametrize("horizon", [1, 5])
def test_intervals_are_calibrated_over_many_panels(horizon):
    panels = (read_panel(simulate_panel(160, futures=s % 2 == 1, seed=s)) for s in range(10))
    scores = pd.DataFrame(default_scores(panel, horizon=horizon) for panel in panels)
    print(scores[["mse_ratio", "coverage"]].describe())
    assert 0.87 < scores["coverage"].mean() < 0.93 and scores["mse_ratio"].max() < 1.02


@pytest.mark.verify
def test_the_networks_learn_the_residual():
    result = evaluate_forecasts(read_panel(simulate_panel(60)), split="random", epochs=25)
    mse = result.scores().set_index("method")["mse"]
    assert mse["transformer"] < 0.3 * mse["bs"] and mse["lstm"] < 0.5 * mse["bs"]


@pytest.mark.verify
@pytest.mark.parametrize("name", PANELS)
def test_the_default_on_real_panels(real_data, name):
    scores = default_scores(read_panel(real_data / "data" / "panels" / f"{name}.csv"))
    assert scores["mse_ratio"] < 1.02 and 0.85 <= scores["coverage"] <= 0.95
