"""Stored samples of the small saved formats. Fits, networks and batches have theirs elsewhere."""

import json
from pathlib import Path

import numpy as np
import pytest

import calib
from case_studies._folder import read_summary
from surrogates._solves import read_batch

SAMPLES = Path(__file__).with_name("formats")


def test_quotes():
    text = (SAMPLES / "quotes_1.json").read_text()
    quotes = calib.Quotes.from_json(text)
    assert quotes.name == "AAA" and f"{quotes.valuation:%Y-%m-%d}" == "2025-03-10"
    assert quotes.usable()["implied_vol"].to_numpy() == pytest.approx(0.2, abs=0.005)
    with pytest.raises(calib.InputError, match="format is 2"):
        calib.Quotes.from_json(json.dumps(json.loads(text) | {"format": 2}))


def test_summary(tmp_path):
    summary = read_summary(SAMPLES)
    assert summary["passed"] and summary["findings"][0]["level"] == "good"
    for content, cause in (json.dumps(summary | {"format": 2}), "Upgrade"), ('{"form', "no whole"):
        (tmp_path / "summary.json").write_text(content)
        with pytest.raises(calib.InputError, match=cause):
            read_summary(tmp_path)


def test_training_solves_open_and_those_that_are_cut_or_newer_are_solved_again(tmp_path):
    prices, path = read_batch(SAMPLES / "solves_1.npy"), tmp_path / "solves.npy"
    assert prices.tolist() == [[1.5, 2.5], [np.inf, np.inf]]
    np.save(path, prices)
    assert np.array_equal(read_batch(path), prices)
    with path.open("ab") as file:
        np.save(file, 2)
    assert read_batch(path) is None
    path.write_bytes(path.read_bytes()[:140])
    assert read_batch(path) is None
