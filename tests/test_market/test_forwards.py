import numpy as np
import pandas as pd
import pytest

from calib.market import read_curve, read_dividends, read_quotes
from calib.runtime import InputError
from tests.test_market.samples import (
    RATE,
    SPOT,
    TODAY,
    YIELD,
    american,
    chain,
    european,
    out_of_the_money,
    smile,
)


def forward_error(table):
    return (table["forward"] / (SPOT * np.exp((RATE - YIELD) * table["maturity"])) - 1).abs().max()


def american_chain(days=(30, 91, 182), strikes=range(70, 131, 5), **market):
    def price(kind, strike, day):
        return american(kind, 100.0, strike, day, 0.3, **market)

    return chain(price, days, strikes, half_spread=0.005).assign(exercise="american")


def test_parity_gives_rate_forward_spot_and_smile():
    quotes = read_quotes(chain())
    table = out_of_the_money(quotes.usable())
    assert forward_error(table) < 1e-6
    np.testing.assert_allclose(table["discount"], np.exp(-RATE * table["maturity"]), atol=1e-5)
    np.testing.assert_allclose(table["implied_vol"], smile(table["strike"]), atol=2e-5)
    assert quotes.market.spot == pytest.approx(SPOT, rel=1e-4)
    np.testing.assert_array_equal(quotes.market.forward(table["maturity"]), table["forward"])
    np.testing.assert_array_equal(quotes.market.discount(table["maturity"]), table["discount"])


def test_stale_quotes_and_noisy_short_expiries_do_not_bend_the_curves():
    rng = np.random.default_rng(1)
    frame = chain(days=(1, 3, 7, 31, 94, 185, 365), strikes=range(1000, 1401, 5), half_spread=0.3)
    stale = rng.random(len(frame)) < 0.08
    shift = rng.normal(0, 0.1, len(frame)) + stale * rng.uniform(3, 30, len(frame))
    frame[["bid", "ask"]] += np.where(frame["bid"] > 0.5, shift, 0)[:, None]
    table = read_quotes(frame).table
    assert forward_error(table) < 2e-4
    np.testing.assert_allclose(-np.log(table["discount"]) / table["maturity"], RATE, atol=2e-3)


def test_a_chain_out_of_the_money_only_needs_a_rate_and_finds_its_forwards():
    frame = chain(strikes=range(1000, 1401, 10))
    frame = frame[(frame["type"] == "call") == (frame["strike"] > SPOT)]
    with pytest.raises(InputError, match="--rate"):
        read_quotes(frame, spot=SPOT)
    assert forward_error(read_quotes(frame, spot=SPOT, rate=RATE).table) < 2e-5


@pytest.mark.parametrize(("given", "word"), [(SPOT, "agrees"), (1.01 * SPOT, "stale")])
def test_a_given_spot_is_checked(given, word):
    quotes = read_quotes(chain(days=(7, 31, 94)), spot=given)
    assert quotes.given_spot == given
    assert quotes.market.spot == pytest.approx(SPOT, rel=1e-4)
    assert word in " ".join(quotes.notes)


def test_a_given_yield_is_kept_and_its_conflict_noted():
    quotes = read_quotes(chain(), spot=SPOT, rate=RATE, dividend_yield=0)
    assert quotes.market.dividend_yield.rates == (0,)
    assert "Leave it out to follow the quotes" in " ".join(quotes.notes)


@pytest.mark.parametrize(("rate", "dividend_yield"), [(0.08, 0.01), (0.01, 0.09)])
def test_american_spot_and_carry_come_through_the_solver(rate, dividend_yield):
    frame = american_chain(rate=rate, dividend_yield=dividend_yield)
    with pytest.raises(InputError, match="--rate"):
        read_quotes(frame)
    quotes = read_quotes(frame, rate=rate)
    table = out_of_the_money(quotes.usable())
    assert quotes.market.spot == pytest.approx(100, abs=0.03)
    expected = 100 * np.exp((rate - dividend_yield) * table["maturity"])
    np.testing.assert_allclose(table["forward"], expected, atol=0.01)
    np.testing.assert_allclose(table["implied_vol"], 0.3, atol=3e-4)


def test_cash_dividends_are_honoured():
    frame = american_chain(dividends=[(60, 2.0)])
    schedule = pd.DataFrame({"Ex Date": ["2025-10-18", "2026-04-18"], "Dividend": ["$2.00"] * 2})
    quotes = read_quotes(frame, spot=100, rate=RATE, dividends=schedule)
    assert (quotes.market.spot, quotes.market.dividends.amounts) == (100, (2.0,))
    np.testing.assert_allclose(quotes.market.dividend_yield.rates, 0, atol=2e-3)
    np.testing.assert_allclose(out_of_the_money(quotes.usable())["implied_vol"], 0.3, atol=5e-3)


def test_an_unlisted_dividend_is_not_mistaken_for_a_stale_spot():
    frame = american_chain((4, 11), np.arange(80, 111, 2), dividends=[(2, 1.5)])
    quotes = read_quotes(frame, spot=100, rate=RATE)
    assert quotes.market.spot == 100
    assert quotes.market.dividends.amounts == pytest.approx([1.5], abs=0.05)


def test_american_options_on_futures():
    def price(kind, strike, day):
        return american(kind, 100.0 + day // 90 * 4, strike, day, 0.3, 0.06, 0.06)

    frame = chain(price, (30, 60, 120), range(85, 121, 5), 0.005).assign(exercise="american")
    frame["Underlying Price"] = 100.0 + (frame["expiry"] - TODAY).dt.days // 90 * 4
    with pytest.raises(InputError, match="--futures"):
        read_quotes(frame, rate=0.06)
    table = read_quotes(frame, rate=0.06, futures=True).table
    np.testing.assert_allclose(table["forward"], frame["Underlying Price"])
    np.testing.assert_allclose(out_of_the_money(table)["implied_vol"], 0.3, atol=2e-4)
    assert set(table["status"][table["forward"] > 101]) == {"on another future"}
    later = read_quotes(frame, rate=0.06, futures=True, min_maturity=0.3)
    assert (later.market.spot, len(later.usable())) == (pytest.approx(104), 16)
    assert later.market.dividend_yield == later.market.rate


def test_european_options_on_futures_in_steep_contango():
    def price(kind, strike, day):
        return european(kind, 14.0 + day / 10, strike, day / 365, 0.9)

    frame = chain(price, (10, 40), range(12, 24), 0.005)
    with pytest.raises(InputError, match=r"DataFrame: No dividend yield.*--expiries"):
        read_quotes(frame, futures=True)
    later = read_quotes(frame, futures=True, expiries=["2026-03-29"])
    np.testing.assert_allclose(later.usable()["forward"], 18, atol=1e-3)


def test_curves_and_schedules_from_files(file):
    curve = read_curve("rate", file("Tenor;Rate (%)\n1Y;4,5\n3M;5,25\n"))
    assert (curve.times, curve.rates) == ((0.25, 1), (0.0525, 0.045))
    by_date = read_curve("rate", file("date,discount factor\n2027-02-17,0.95\n"), TODAY)
    assert by_date.integral(1.0) == pytest.approx(-np.log(0.95))
    assert read_curve("rate", "4.3%").rates == (0.043,)
    with pytest.raises(InputError, match=r"row 2.*units"):
        read_curve("rate", file("maturity,rate\n1,4.5\n"))
    dividends = read_dividends(file("ex_date,amount\n2026-03-19,1\n2026-03-19,4\n"), TODAY)
    assert (dividends.times, dividends.amounts) == ((30 / 365,), (5,))
    with pytest.raises(InputError, match=r"row 3.*twice"):
        read_dividends(file("ex_date,amount\n2026-03-19,1\n2026-03-19,1\n"), TODAY)
