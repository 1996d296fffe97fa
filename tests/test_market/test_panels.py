"""What a panel's reader says of its spot and its rows."""

import numpy as np
import pandas as pd
import pytest

from calib import InputError
from calib.market import read_panel
from surrogates import simulate_panel

FRAME = simulate_panel(30, strikes=5, expiries=2)
DAY = FRAME["date"] == "2024-01-10"


def test_a_clean_panel_has_no_cautions():
    panel = read_panel(FRAME)
    assert panel.cautions == () and not panel.futures and len(panel.dates) == 30


def test_repeats_are_named_and_clashes_refused():
    again = FRAME.iloc[[7]]
    (caution,) = read_panel(pd.concat([FRAME, again], ignore_index=True)).cautions
    assert f"repeat an earlier one are left out: {len(FRAME)}" in caution
    with pytest.raises(InputError, match=f"row {len(FRAME)}.*2024-01-02, {again['contract'][7]}"):
        read_panel(pd.concat([FRAME, again.assign(close=0.5)], ignore_index=True))


def test_a_day_with_no_spot_is_named():
    (caution,) = read_panel(FRAME.assign(spot=FRAME["spot"].mask(DAY))).cautions
    assert f"no spot are left out: {DAY.idxmax()}," in caution and "2024-01-10" in caution


def test_a_spot_that_is_written_once_a_day_serves_all_its_rows():
    panel = read_panel(FRAME.assign(spot=FRAME["spot"].mask(FRAME["date"].duplicated())))
    pd.testing.assert_frame_equal(panel.table, read_panel(FRAME).table)
    assert "no spot take the others' of their day: 1, 2" in panel.cautions[0]


def test_a_mistyped_spot_is_named():
    panel = read_panel(FRAME.assign(spot=FRAME["spot"].mask(FRAME.index == 50, 41.0)))
    assert "far from the others of their day are left out: 50 " in panel.cautions[0]


def test_one_day_at_odds_with_parity_is_named():
    (caution,) = read_panel(FRAME.assign(spot=FRAME["spot"] * np.where(DAY, 1.05, 1))).cautions
    assert "at odds with put-call parity on 2024-01-10 (+5." in caution


def test_the_spot_is_not_blamed_for_closes_that_contradict_each_other():
    closes = np.random.default_rng(0).uniform(0.1, 3, len(FRAME))
    cautions = read_panel(FRAME.assign(close=closes)).cautions
    assert "break put-call parity among themselves" in cautions[0]


def test_futures_are_known_by_their_header_or_by_differing_with_expiry():
    futures = simulate_panel(30, strikes=5, futures=True)
    assert read_panel(futures).futures and not read_panel(futures, futures=False).futures
    headed = read_panel(FRAME.rename(columns={"spot": "Futures Price"}))
    assert headed.futures and headed.table["spot"].equals(read_panel(FRAME).table["spot"])
