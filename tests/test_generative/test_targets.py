"""The default generator against the baselines on real series, at its default settings."""

import time

import numpy as np
import pytest

import generative
from calib.market import read_prices

pytestmark = pytest.mark.verify

SHANGHAI, SP500 = "shanghai_netease_gbk_1990_2022.csv", "sp500_yahoo_daily_1927.csv"


@pytest.mark.parametrize(
    "file, first, last",
    [
        (SHANGHAI, "2004-12-31", "2020-08-31"),
        (SP500, "2004-12-31", "2020-08-31"),
        (SHANGHAI, "1990-12-19", "2011-12-31"),
        (SP500, "1927-12-30", "2012-12-31"),
    ],
)
def test_nearer_than_the_baselines_without_collapse_or_copying(real_data, file, first, last):
    prices = read_prices(real_data / "data/prices" / file).table.iloc[:, 0]
    early, later = (np.log(each).diff().iloc[1:] for each in (prices[first:last], prices[last:]))
    print(f"\n{file}, {first} to {last}: {len(early)} returns, and {len(later)} later")
    scores = {}
    for method in "causal", "bootstrap", "garch":
        start = time.process_time()
        generator = generative.train(early, method)
        seconds = time.process_time() - start
        paths = generator.sample(200, 2520, seed=1)
        scores[method] = generative.score(paths, early)
        print(f"{method}, {seconds:.0f} s\n  {scores[method]}")
        print(f"  later {generative.score(paths, later, trained_on=early)}")
    ours = scores["causal"]
    assert ours.collapse.value <= 0.15 and ours.copying.value <= 0.30
    assert ours.distance <= min(scores["bootstrap"].distance, scores["garch"].distance / 2)
