import numpy as np
import pandas as pd
import pytest

from calib.market import read_panel, read_prices
from calib.runtime import InputError
from tests.test_market.samples import panel, prices

PANEL = panel()


@pytest.mark.parametrize(
    "text",
    [
        "Date,LOW,7203.T\n2026-01-06,2,4\n2026-01-05,1,3\n",
        ",LOW,7203.T\n2026-01-05,1,3\n2026-01-06,2,4\n",
        "date,ticker,close\n2026-01-05,LOW,1\n2026-01-05,7203.T,3\n"
        "2026-01-06,LOW,2\n2026-01-06,7203.T,4\n",
        "Price,Close,Close,Volume,Volume\nTicker,LOW,7203.T,LOW,7203.T\nDate,,,,\n"
        "2026-01-05,1,3,9,9\n2026-01-06,2,4,9,9\n",
        "Ticker,LOW,LOW,7203.T,7203.T\nPrice,Open,Close,Open,Close\nDate,,,,\n"
        "2026-01-05,9,1,9,3\n2026-01-06,9,2,9,4\n",
        "Date,LOW.Close,LOW.Volume,Close_7203.T\n2026-01-05,1,9,3\n2026-01-06,2,9,4\n",
    ],
)
def test_many_assets_in_any_layout(file, text):
    table = read_prices(file(text)).table
    assert table.to_dict("list") == {"LOW": [1, 2], "7203.T": [3, 4]}
    assert table.index.day.tolist() == [5, 6]


def test_the_adjusted_close_is_for_returns_and_the_traded_one_for_spots(file):
    path = file("Date,Prev Close,Close,Adj Close\n2026-01-05,8,10,9\n")
    assert read_prices(path).table.to_numpy().tolist() == [[9]]
    assert read_prices(path, adjusted=False).table.to_numpy().tolist() == [[10]]
    assert read_prices(path, columns={"close": "Prev Close"}).table.to_numpy().tolist() == [[8]]


def test_a_ticker_is_not_taken_for_a_row_of_totals(file):
    text = "ticker,date,close\nSUM,2026-01-05,1\nAAA,2026-01-05,2\nSum,,3\n"
    assert read_prices(file(text)).table.to_dict("list") == {"SUM": [1], "AAA": [2]}


def test_months_clocks_and_no_dates(file):
    monthly = read_prices(file("Month,Index\n1928-01,17.5\n1927-12,17.6\n")).table
    assert monthly.index.tolist() == [pd.Timestamp("1927-12-01"), pd.Timestamp("1928-01-01")]
    intraday = read_prices(file("Date,Time,Close\n2026-01-05,10:00,2\n2026-01-05,09:30,1\n")).table
    assert intraday.index.minute.tolist() == [30, 0]
    assert read_prices(file("Close\n3.5\n1\n2\n")).table.iloc[:, 0].tolist() == [3.5, 1, 2]


def test_what_is_left_out_of_a_series_is_noted(file):
    text = "date,close\n2026-01-05,1\n2026-01-06,.\n2026-01-07,0\n2026-01-08,2\n2026-01-08,2\n"
    history = read_prices(file(text))
    assert history.table.iloc[:, 0].tolist() == [1, 2]
    assert history.notes[1:] == (
        "Rows with no price are left out: 3, 4.",
        "Rows that repeat an earlier one are left out: 6.",
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("date,close\n2026-01-05,1\n2026-01-05,2\n", "row 3.*another price for 2026-01-05"),
        ("date,close\n2026-01-05,0.01\n2026-01-06,-0.02\n", "row 3.*returns"),
        ("date,close\n2026-01-05,1\n,2\n2026-01-07,2\n", "row 3.*date is missing"),
        ("date,open,high,low\n2026-01-05,1,2,1\n", "no close column"),
        ("date,open,close\n2026-01-05,1,\n", "'close' is empty"),
        ("date,close\n01/02/2026,1\n01/03/2026,2\n", "--date-order"),
    ],
)
def test_faults_in_a_series_are_named(file, text, message):
    with pytest.raises(InputError, match=message):
        read_prices(file(text))


def test_a_panel_is_sorted_and_keeps_its_other_numbers():
    frame = PANEL.assign(delta=np.arange(len(PANEL)))
    table = read_panel(frame[::-1]).table
    pd.testing.assert_frame_equal(table[list(frame)], frame, check_dtype=False)
    assert table["maturity"][0] == 60 / 365


def test_a_panel_takes_its_spot_from_a_price_file():
    history = read_panel(PANEL.drop(columns=["spot", "contract"]), spot=prices()[1:])
    assert history.table["spot"].tolist() == PANEL["spot"][6:].tolist()
    assert history.table["contract"].nunique() == 6
    assert history.notes[0].startswith("Rows with no spot are left out: 0, 1, 2")


@pytest.mark.parametrize("until", ["2026-01-12", "2027-01-01"])
def test_a_spot_adjusted_for_dividends_is_caught(until):
    adjusted = PANEL["spot"] * np.where(PANEL["date"] < until, 0.96, 1)
    with pytest.raises(InputError, match=r"4.0% too low.*from 2025-12-22.*adjusted for dividends"):
        read_panel(PANEL.assign(spot=adjusted))


def test_one_wild_day_does_not_condemn_the_spot():
    wild = PANEL["spot"] * np.where(PANEL["date"] == "2026-01-12", 0.95, 1)
    assert len(read_panel(PANEL.assign(spot=wild)).table) == len(PANEL)
