"""Reading, cleaning and inverting a European chain, against a bare `pandas.read_csv` of it."""

import time

import numpy as np
import pandas as pd
import pytest

from calib.market import read_quotes
from calib.pricing import black_price

pytestmark = pytest.mark.bench

BARE = ["date", "expiry", "type", "strike", "bid", "ask"]


def download(strikes):
    """A simulated chain of 50 expiries, with the columns of a typical download."""
    axes = 14 * np.arange(1, 51), np.linspace(3000, 6000, strikes).round(1), ["C", "P"]
    frame = pd.MultiIndex.from_product(axes, names=["days", "strike", "type"]).to_frame(index=False)
    maturity, strike = frame["days"].to_numpy() / 365, frame["strike"].to_numpy()
    volatility = 0.2 - 0.1 * np.log(strike / 4500)
    forward, discount = 4500 * np.exp(0.03 * maturity), np.exp(-0.05 * maturity)
    price = black_price(frame["type"] == "C", forward, strike, maturity, volatility, discount)
    expiry = pd.Timestamp("2026-01-02") + pd.to_timedelta(frame.pop("days"), "D")
    digits = pd.Series(strike * 1000).map("{:08.0f}".format)
    rng = np.random.default_rng(0)
    return frame.assign(
        date="2026-01-02",
        expiry=expiry,
        bid=np.maximum(price - 0.3, 0).round(2),
        ask=(price + 0.3).round(2),
        symbol="SPXW" + expiry.dt.strftime("%y%m%d") + frame["type"] + digits,
        last=price.round(2),
        volume=rng.integers(0, 5000, len(frame)),
        open_interest=rng.integers(0, 50000, len(frame)),
        iv=volatility.round(4),
        delta=rng.random(len(frame)).round(4),
    )


def compare(label, path, skiprows=0, **facts):
    """Print the ratio of the best times, taken in turns, and return ours."""
    ours, bare = [], []
    for _ in range(7):
        start = time.process_time()
        count = len(read_quotes(path, **facts).table)
        middle = time.process_time()
        pd.read_csv(path, skiprows=skiprows)
        ours.append(middle - start)
        bare.append(time.process_time() - middle)
    ratio = min(ours) / min(bare)
    print(f"\n{label}, {count:,} quotes: {min(ours) * 1000:.0f} ms, {ratio:.1f}× read_csv", end="")
    return min(ours), count


@pytest.mark.parametrize("columns", [slice(None), BARE], ids=["12 columns", "6 columns"])
def test_simulated_chains(tmp_path, capsys, columns):
    times = []
    for strikes in (200, 2000):
        frame = download(strikes).loc[:, columns]
        frame.to_csv(tmp_path / "chain.csv", index=False)
        with capsys.disabled():
            label = f"{frame.shape[1]} columns"
            seconds, count = compare(label, tmp_path / "chain.csv", exercise="european")
        assert count == len(frame)
        times.append(seconds)
    with capsys.disabled():
        print(f"\nten times the rows: {times[1] / times[0]:.1f}× the time")


def test_a_real_chain(real_data, capsys):
    with capsys.disabled():
        _, count = compare("CBOE SPX", real_data / "data/chains/cboe_spx_2023-09-14.csv", 3)
    assert count == 19_920
