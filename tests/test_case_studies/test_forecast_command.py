"""`calib forecast` and `calib study residual`."""

import json
import sys

import pandas as pd
import pytest

from case_studies.cli import main
from surrogates import simulate_panel

FRAME = simulate_panel(40, strikes=3, expiries=2)
METHODS = ["bs", "fft_bs", "arima", "lstm", "transformer", "last_residual", "last_implied_vol"]


@pytest.fixture
def calib(tmp_path, monkeypatch, capsys):
    """Run a command in this process, beside panel.csv, and give its status and its messages."""
    monkeypatch.chdir(tmp_path)
    FRAME.to_csv("panel.csv", index=False)

    def run(line):
        monkeypatch.setattr(sys, "argv", ["calib", *line.split()])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code, capsys.readouterr().err

    return run


def test_train_save_and_forecast_the_next_day(calib, tmp_path):
    status, said = calib("forecast panel.csv --epochs 1 --next-spot 3.9 --next-spot 4 --out a")
    assert status == 0 and "LSTM and Transformer lose to a naive method" in said
    table = pd.read_csv("a/forecasts.csv", parse_dates=["date"])
    assert list(table)[:11] == ["date", "contract", "price", *METHODS, "forecast"]
    closes = table.merge(FRAME, on=["date", "contract"])
    assert closes["price"].equals(closes["close"]) and table["date"].nunique() == 8
    scores = pd.read_csv("a/scores.csv").query("group == 'all'").set_index("method")
    assert scores["mse"].arima == pytest.approx(((table["arima"] - table["price"]) ** 2).mean())
    assert "no option price from that day" in (tmp_path / "a/report.html").read_text("utf-8")

    assert calib("forecast panel.csv --forecaster a --next-spot 3.9 --next-spot 4 --out b")[0] == 0
    assert (tmp_path / "a/next.csv").read_text() == (tmp_path / "b/next.csv").read_text()
    assert set(pd.read_csv("b/next.csv")["date"]) == {"2024-02-27"}


def test_a_saved_forecaster_is_scored_on_later_dates_with_a_spot_file(calib):
    spots = FRAME.groupby("date")["spot"].first().rename("close")
    spots.to_csv("spot.csv")
    FRAME[FRAME["date"] < "2024-02-15"].drop(columns="spot").to_csv("early.csv", index=False)
    status, said = calib("forecast early.csv --spot spot.csv --methods none --split random --out a")
    assert status == 0 and said.startswith("These scores leak.")
    assert calib("forecast panel.csv --forecaster a --out b")[0] == 0
    assert pd.read_csv("b/forecasts.csv")["date"].min() == "2024-02-15"


def test_faults_in_the_panel_are_said_and_contract_names_stay_text(calib, tmp_path):
    frame = FRAME.assign(contract="=<b>" + FRAME["contract"])
    pd.concat([frame, frame[:1]]).to_csv("twice.csv", index=False)
    status, said = calib("forecast twice.csv --methods none --horizon 2 --next-spot 4 --out a")
    assert status == 0 and f"repeat an earlier one are left out: {len(FRAME) + 2}" in said
    assert pd.read_csv("a/forecasts.csv")["contract"].str.startswith("'=").all()
    assert "=<b>" not in (tmp_path / "a/report.html").read_text("utf-8")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--horizon 0", "from 1 to 5"),
        ("--folds 3", "--split walk-forward"),
        ("--next-date 2024-02-27", "--next-spot"),
        ("--next-spot 40", "too far"),
        ("--forecaster nowhere", "no forecaster"),
        ("--forecaster nowhere --rate 0.03", "Leave out --rate"),
    ],
)
def test_bad_options_write_nothing(calib, tmp_path, options, message):
    status, said = calib(f"forecast panel.csv {options} --out a")
    assert status == 2 and message in said and not (tmp_path / "a").exists()


@pytest.mark.verify
def test_the_study_tests_the_claims_under_both_splits(calib, tmp_path, monkeypatch):
    monkeypatch.setattr("case_studies.studies._residual._QUICK_EPOCHS", 2)
    status, said = calib("study residual --data panel.csv --quick --out s")
    assert status == 0 and "loses to a naive method under both splits" in said
    summary = json.loads((tmp_path / "s/summary.json").read_text("utf-8"))
    assert summary["claims"][0]["agrees"] is True
    assert {(row["split"], row["method"]) for row in summary["scores"]} == {
        (split, method) for split in ("random", "date") for method in (*METHODS, "forecast")
    }


def test_no_stale_forecast_stays_and_none_comes_from_a_forecaster_that_saw_its_day(calib, tmp_path):
    assert calib("forecast panel.csv --methods none --next-spot 4 --out a")[0] == 0
    assert calib("forecast panel.csv --methods none --out a --overwrite")[0] == 0
    assert not (tmp_path / "a/next.csv").exists()
    FRAME[FRAME["date"] < "2024-02-15"].to_csv("early.csv", index=False)
    status, said = calib("forecast early.csv --forecaster a --next-spot 4 --out b")
    assert status == 2 and "would leak" in said
