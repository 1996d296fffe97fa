"""Files as their users saved them, given only the facts that they lack."""

from functools import cache

import numpy as np
import pandas as pd
import pytest

from calib.market import read_panel, read_prices, read_quotes
from calib.runtime import InputError
from tests.test_market.samples import out_of_the_money

NVDA, SPX, SPY = "cboe_nvda_2025-01-06", "cboe_spx_2023-09-14", "cboe_spy_2023-09-14"
STALE_SPY, DERIBIT, NIFTY = (
    "cboe_spy_2025-05-16",
    "deribit_btc_2020-05-21",
    "nse_nifty_exp2026-07-28",
)
YAHOO_SPX, BARCHART = "yfinance_spx_2025-05-23", "barchart_spy_exp2021-01-15"
# file: (facts, quotes, valuation, spot, its tolerance)
CHAINS = {
    NVDA: ({"rate": 0.043}, 1086, "2025-01-06 16:00", 149.56, 0.05),
    SPY: ({"rate": 0.053}, 7292, "2023-09-14 16:00", 450.81, 0),
    SPX: ({}, 19920, "2023-09-14 16:00", 4505.1, 7),
    STALE_SPY: ({"rate": 0.043}, 3160, "2025-05-16 16:00", 594, 0.3),
    "yfinance_aapl_2025-10-06": ({"rate": 0.04}, 2099, "2025-10-06 16:00", 256.9, 0.3),
    YAHOO_SPX: ({"spot": 5802.82, "rate": 0.043}, 8634, "2025-05-23 16:00", 5802.82, 0),
    "optionmetrics_spx_2005-09-15": ({}, 626, "2005-09-15 16:00", 1227.73, 1),
    "long_spx_2019-06-07": ({}, 14426, "2019-06-07 16:00", 2877.26, 0),
    NIFTY: (
        {"spot": 23767.45, "date": "2026-07-24", "expiry": "2026-07-28", "underlying": "NIFTY"},
        *(210, "2026-07-24 15:30", 23767.45, 0),
    ),
    DERIBIT: ({}, 326, "2020-05-21 23:22", 9088, 8),
    BARCHART: ({"spot": 312.24, "rate": 0.002}, 504, "2020-07-02 16:00", 312.24, 0),
}


@pytest.fixture(scope="module")
def chains(real_data):
    return real_data / "data" / "chains"


@pytest.fixture(scope="module")
def read(chains):
    @cache
    def read(name):
        dividends = chains / "spy_dividends.csv" if name == SPY else None
        return read_quotes(chains / f"{name}.csv", dividends=dividends, **CHAINS[name][0])

    return read


@pytest.mark.parametrize("name", CHAINS)
def test_every_chain_reads(read, name):
    _, count, valuation, spot, tolerance = CHAINS[name]
    quotes = read(name)
    assert len(quotes.table) == count
    assert quotes.valuation.floor("min") == pd.Timestamp(valuation)
    assert abs(quotes.market.spot - spot) <= tolerance
    bid = out_of_the_money(quotes.table.query("bid > 0 and ask > 0 and maturity > 0.002"))
    assert (bid["status"] == "ok").mean() > 0.97


@pytest.mark.parametrize("name", [NVDA, SPY, SPX, STALE_SPY])
def test_volatilities_agree_with_the_exchange(read, chains, name):
    quotes = read(name)
    theirs = pd.read_csv(chains / f"{name}.csv", skiprows=3)[["IV", "IV.1"]].to_numpy().ravel()
    near = (quotes.table["strike"] / quotes.market.spot).between(0.98, 1.02) & (theirs > 0)
    assert (quotes.table["implied_vol"] - theirs)[near].abs().median() < 0.005


def test_volatilities_of_prices_in_coin_lie_between_the_exchange_bid_and_ask(read, chains):
    theirs = pd.read_csv(chains / f"{DERIBIT}.csv")
    table = out_of_the_money(read(DERIBIT).usable())
    theirs = theirs.loc[table.index]
    assert (100 * table["implied_vol"]).between(theirs["bid_iv"], theirs["ask_iv"]).all()


def test_spx_and_spy_agree_at_the_forward(read):
    def at_the_forward(name):
        table = out_of_the_money(read(name).usable()).sort_values("strike")
        return table.groupby(["expiry", "maturity"]).apply(
            lambda rows: np.interp(1, rows["strike"] / rows["forward"], rows["implied_vol"])
        )

    spx = at_the_forward(SPX).rename("spx").reset_index()
    shared = spx.merge(at_the_forward(SPY).droplevel(1).rename("spy").reset_index())
    shared = shared[shared["maturity"].between(7 / 365, 1)]
    assert shared["expiry"].nunique() > 15
    assert (shared["spx"] - shared["spy"]).abs().max() < 0.005


def test_a_stale_spot_is_reported(read):
    assert read(STALE_SPY).given_spot == 589.25
    assert "589.25" in next(note for note in read(STALE_SPY).notes if "stale, so" in note)


def test_a_workbook_without_bids_is_refused(chains):
    with pytest.raises(InputError, match="91% of the bids are empty"):
        read_quotes(chains / "yfinance_multisheet_2024-10.xlsx")


def test_a_surface_of_volatilities(real_data):
    path = real_data / "reference" / "dax_2002.csv"
    table, theirs = read_quotes(path).usable(), pd.read_csv(path)
    np.testing.assert_allclose(table["implied_vol"], theirs["implied_vol"])
    np.testing.assert_allclose(table["discount"], np.exp(-theirs["rate"] * theirs["maturity"]))


@pytest.mark.parametrize(
    ("name", "count", "first", "last"),
    [
        ("300etf_choice_footer", 3150, ("2012-05-28", 2.156), ("2025-05-15", 4.012)),
        ("shanghai_investing", 1276, ("2020-05-14", 2870.34), ("2025-08-13", 3683.46)),
        ("shanghai_netease_gbk_1990_2022", 7669, ("1990-12-19", 99.98), ("2022-05-12", 3054.994)),
        ("sp500_fred_blank_holes", 2514, ("2016-02-12", 1864.78), ("2026-02-11", 6941.47)),
        ("sp500_yahoo_daily_1927", 24114, ("1927-12-30", 17.66), ("2023-12-28", 4783.35)),
        ("sp500_yfinance_multiheader", 3919, ("2010-01-04", 1132.99), ("2025-08-01", 6238.01)),
        ("sse300etf_adjusted", 1212, ("2020-01-02", 3.887), ("2024-12-31", 4.022)),
        ("sse300etf_unadjusted", 3394, ("2012-05-28", 2.604), ("2026-05-19", 4.869)),
    ],
)
def test_every_price_series_reads(real_data, name, count, first, last):
    series = read_prices(real_data / "data" / "prices" / f"{name}.csv").table.squeeze()
    ends = series.iloc[[0, -1]].round(3)
    assert (len(series), *zip(ends.index.astype(str), ends, strict=True)) == (count, first, last)


@pytest.mark.parametrize("name", ["sse300etf_2021", "sse300etf_2022", "sse50etf_2018h1"])
def test_every_panel_reads(real_data, name):
    path = real_data / "data" / "panels" / f"{name}.csv"
    theirs = pd.read_csv(path, parse_dates=["date", "expiry"])
    table = read_panel(path).table.sort_values("row", ignore_index=True)
    pd.testing.assert_frame_equal(table[list(theirs)], theirs)


@pytest.mark.parametrize("year", [2021, 2022])
def test_the_adjusted_spot_is_caught(real_data, year):
    path, prices = real_data / f"data/panels/sse300etf_{year}.csv", real_data / "data" / "prices"
    assert "agrees" in read_panel(path, spot=prices / "sse300etf_unadjusted.csv").notes[-1]
    with pytest.raises(InputError, match="adjusted for dividends"):
        read_panel(path, spot=prices / "sse300etf_adjusted.csv")
