import numpy as np
import pandas as pd
import pytest

from calib.market import read_quotes
from calib.runtime import InputError
from tests.test_market.samples import TODAY, chain, european

HEADER = "type,exercise,spot,strike,maturity,rate,dividend_yield,price\n"
SOUND = chain(days=(94, 185))


def test_a_sound_chain_loses_nothing():
    assert set(read_quotes(SOUND).table["status"]) == {"ok"}


@pytest.mark.parametrize(
    ("change", "status"),
    [
        ({"expiry": TODAY}, "expired"),
        ({"bid": 0.0}, "no bid"),
        ({"bid": np.nan}, "no bid"),
        ({"ask": 0.0}, "no ask"),
        ({"bid": 500.0}, "crossed"),
        ({"strike": np.nan}, "no strike"),
        ({"bid": 50.0, "ask": 51.0}, "below its lower bound"),
        ({"bid": 1300.0, "ask": 1301.0}, "above its upper bound"),
        ({"bid": 50.0, "ask": 130.0}, "no information on volatility"),
        ({"bid": SOUND["bid"][8] + 6, "ask": SOUND["ask"][8] + 6}, "arbitrage"),
        ({"bid": SOUND["bid"][8] - 6, "ask": SOUND["ask"][8] - 6}, "arbitrage"),
    ],
)
def test_one_bad_quote_gets_its_status_and_the_rest_go_on(change, status):
    frame = SOUND.copy()
    frame.loc[8, list(change)] = list(change.values())
    statuses = read_quotes(frame).table["status"]
    assert statuses[statuses != "ok"].to_dict() == {8: status}


def test_a_run_of_stale_quotes_is_blamed_and_not_its_neighbours():
    frame = SOUND.copy()
    frame.loc[[6, 8, 10], ["bid", "ask"]] += 15
    statuses = read_quotes(frame).table["status"]
    assert statuses[statuses != "ok"].index.tolist() == [6, 8, 10]


def test_of_duplicates_the_tightest_stays():
    wider = SOUND[:1].assign(ask=SOUND["ask"][0] + 1)
    statuses = read_quotes(pd.concat([wider, SOUND, SOUND[1:2]])).table["status"]
    assert statuses[statuses != "ok"].to_dict() == {0: "duplicate", len(SOUND) + 1: "duplicate"}


def test_tiny_prices_are_too_far_out():
    strikes = np.arange(100, 150, 2.0)
    prices = [european("call", 100, strike, 0.1, 0.2, 0) for strike in strikes]
    frame = pd.DataFrame({"type": "call", "strike": strikes, "maturity": 0.1, "price": prices})
    facts = {"spot": 100, "rate": 0, "exercise": "european"}
    table = read_quotes(frame, **facts).table
    far = np.log(strikes / 100) > 3.5 * 0.2 * 0.1**0.5
    assert min(prices) < 1e-9
    assert table["status"].tolist() == np.where(far, "too far out", "ok").tolist()
    np.testing.assert_allclose(table["implied_vol"], 0.2, rtol=1e-5)
    assert len(read_quotes(frame, max_deviations=10, **facts).usable()) == len(frame)


@pytest.mark.parametrize(
    ("options", "days"),
    [
        # The third Friday of June 2026 is a holiday, so the monthly expiry is on day 121.
        ({"expiries": "monthly"}, {31, 121}),
        ({"expiries": ["2026-03-27", "monthly"]}, {31, 38, 121}),
        ({"expiries": "2026-03-27,2026-05-14"}, {38, 86}),
        ({"min_maturity": 0.1, "max_maturity": 0.3}, {38, 86}),
    ],
)
def test_expiry_filters(options, days):
    table = read_quotes(chain(days=(31, 38, 86, 121)), **options).table
    kept = table["status"] != "expiry filtered out"
    assert set((table["expiry"][kept] - TODAY).dt.days) == days


def test_moneyness_filters_and_filters_that_leave_nothing():
    table = read_quotes(SOUND, min_moneyness=0.9, max_moneyness=1.05).table
    inside = (table["strike"] / table["forward"]).between(0.9, 1.05)
    assert table["status"].tolist() == np.where(inside, "ok", "moneyness filtered out").tolist()
    with pytest.raises(InputError, match=r"No option expires on 2026-05-21. Nearest: 2026-05-22"):
        read_quotes(SOUND, expiries=["2026-05-21"])
    with pytest.raises(InputError, match="No quote passes"):
        read_quotes(SOUND, min_maturity=3)


def test_a_chain_saved_while_the_market_is_shut_is_refused():
    frame = SOUND.assign(bid=0.0, ask=0.0, last=SOUND["ask"] - 0.05)
    with pytest.raises(InputError, match=r"100% of the bids are empty.*price=last"):
        read_quotes(frame)
    assert len(read_quotes(frame, columns={"price": "last"}).usable()) == len(frame)


def test_the_implied_volatility_of_an_american_put(file):
    row = f"put,american,292.75,200,{316 / 365},0.016,0.018,1.540983\n"
    assert read_quotes(file(HEADER + row)).table["implied_vol"][0] == pytest.approx(
        0.2639, abs=5e-5
    )


@pytest.mark.parametrize("others", [[], [22.0]])
def test_american_puts_outside_their_bounds(file, others):
    rows = [f"put,american,80,100,0.5,0.05,0,{price}\n" for price in [19.5, 20, 101, *others]]
    statuses = read_quotes(file(HEADER + "".join(rows))).table["status"].tolist()
    expected = ["below intrinsic", "no information on volatility", "above the strike"]
    assert statuses == expected + ["ok"] * len(others)


def test_a_call_below_its_bound_points_to_the_dividend_yield(file):
    quotes = read_quotes(file(HEADER + f"call,european,4127.83,2600,{133 / 252},0.01,0,1529.75\n"))
    with pytest.raises(InputError, match=r"row 2 at 1529.75 against 1541.516.*dividend yield"):
        quotes.usable()


@pytest.mark.parametrize(("rate", "volatility"), [(-0.62, 0.2), (5, 0.2), (0.05, 23.5), (0.05, 8)])
def test_percentages_where_decimals_belong_are_refused(file, rate, volatility):
    text = f"spot,strike,maturity,rate,implied_vol\n100,100,1,{rate},{volatility}\n"
    with pytest.raises(InputError, match=r"row 2.*Check its units"):
        read_quotes(file(text))


@pytest.mark.parametrize("option", ["rate", "dividend_yield"])
def test_a_rate_in_percent_is_refused_as_an_option_too(option):
    with pytest.raises(InputError, match="Check its units"):
        read_quotes(SOUND, **{option: 5})
