"""Chains in their many shapes, units and clocks, against a plain table of the same quotes."""

import numpy as np
import pandas as pd
import pytest

from calib.market import Quotes, read_quotes
from calib.runtime import InputError
from tests.test_market.samples import RATE, SPOT, TODAY, YIELD, chain, european, saved, smile

PLAIN = chain()
CALLS, PUTS = (PLAIN[PLAIN["type"] == kind].reset_index(drop=True) for kind in ("call", "put"))
FACTS = {"date": "2026-02-17", "exercise": "european"}


def assert_reads_as_plain(quotes):
    columns = ["expiry", "type", "strike", "bid", "ask", "maturity", "forward", "implied_vol"]
    found, expected = (
        each.table.sort_values(columns[:3], ignore_index=True)[columns]
        for each in (quotes, read_quotes(PLAIN))
    )
    pd.testing.assert_frame_equal(found, expected)


def occ(frame, root):
    strikes = (frame["strike"] * 1000).map("{:08.0f}".format)
    return root + frame["expiry"].dt.strftime("%y%m%d") + frame["type"].str[0].str.upper() + strikes


@pytest.mark.parametrize(
    ("header", "order"),
    [
        ("Expiry,Bid,Ask,Strike,Bid,Ask", "e cb ca k pb pa"),
        ("Expiry,Bid,Ask,Strike,Ask,Bid", "e pb pa k ca cb"),
        ("Expiry,Strike,Bid,Ask,Bid.1,Ask.1", "e k cb ca pb pa"),
        (",Puts,,,Calls,\nExpiry,Bid,Ask,Strike,Bid,Ask", "e pb pa k cb ca"),
        ("Expiry,Strike,Calls,,Puts,\n,,Bid,Ask,Bid,Ask", "e k cb ca pb pa"),
        ("[EXPIRE_DATE],[P_BID],[P_ASK],[STRIKE],[C_BID],[C_ASK]", "e pb pa k cb ca"),
        ("expiry,strike,bid_call,bid_put,ask_call,ask_put", "e k cb pb ca pa"),
        ("到期日,认购买价,认购卖价,行权价,认沽买价,认沽卖价", "e cb ca k pb pa"),
    ],
)
def test_calls_beside_puts(file, header, order):
    parts = {"e": CALLS["expiry"], "k": CALLS["strike"], "cb": CALLS["bid"], "ca": CALLS["ask"]}
    wide = pd.DataFrame(parts | {"pb": PUTS["bid"], "pa": PUTS["ask"]})[order.split()]
    text = header + "\n" + wide.to_csv(header=False, index=False)
    assert_reads_as_plain(read_quotes(file(text), **FACTS))


def test_calls_and_puts_under_headings_or_on_sheets(file, tmp_path):
    calls, puts = (side.drop(columns="type") for side in (CALLS, PUTS))
    text = saved(calls, title=["Calls"]) + saved(puts, title=["", "Puts"])
    assert_reads_as_plain(read_quotes(file(text)))
    with pd.ExcelWriter(tmp_path / "book.xlsx") as book:
        for (expiry, kind), rows in PLAIN.groupby(["expiry", "type"]):
            name = f"{kind}s_{expiry:%Y-%m-%d}"
            rows[["strike", "bid", "ask"]].to_excel(book, sheet_name=name, index=False)
    assert_reads_as_plain(read_quotes(tmp_path / "book.xlsx", **FACTS))


@pytest.mark.parametrize(
    "spell",
    [
        "XSP{e:%y%m%d}{t}{k:05.0f}000",
        "XSP   {e:%y%m%d}{t}{k:05.0f}000",
        "O:XSP{e:%y%m%d}{t}{k:05.0f}000",
        ".xsp{e:%y%m%d}{t}{k:g}",
        "XSP|{e:%Y%m%d}|{k:.2f}{t}",
        "XSP US {e:%m/%d/%y} {t}{k:g} Index",
    ],
)
def test_symbols_give_the_terms_and_a_known_root_the_exercise(spell):
    symbols = [
        spell.format(e=r.expiry, t=r.type[0].upper(), k=r.strike) for r in PLAIN.itertuples()
    ]
    quotes = read_quotes(PLAIN[["date", "bid", "ask"]].assign(symbol=symbols))
    assert_reads_as_plain(quotes)
    assert quotes.name == "XSP"


@pytest.mark.parametrize("root", ["ZZZ", "BTC"])
def test_an_unknown_root_does_not_tell_the_exercise(root):
    with pytest.raises(InputError, match="--exercise"):
        read_quotes(PLAIN.drop(columns="exercise").assign(symbol=occ(PLAIN, root)))


def test_a_symbol_settles_the_order_of_a_date(file):
    frame = chain(days=[45]).drop(columns="date")
    path = file(saved(frame.assign(symbol=occ(frame, "XSP")), dates="%d/%m/%Y"))
    assert set(read_quotes(path, date=TODAY).table["expiry"]) == {pd.Timestamp("2026-04-03")}


@pytest.mark.parametrize("scale", [100, 1000])
@pytest.mark.parametrize("spot", [None, SPOT])
def test_scaled_strikes(scale, spot):
    quotes = read_quotes(PLAIN.assign(strike=PLAIN["strike"] * scale), spot=spot)
    assert quotes.table["strike"].tolist() == PLAIN["strike"].tolist()


def test_prices_in_coin_at_a_moving_forward():
    rng = np.random.default_rng(0)
    frame = PLAIN.assign(underlying_price=SPOT * np.exp(rng.normal(0, 0.002, len(PLAIN))))
    maturity = (frame["expiry"] - TODAY).dt.days / 365
    rows = zip(frame["type"], frame["underlying_price"], frame["strike"], maturity, strict=True)
    mark = [european(*row, 0.8, rate=0) / row[1] for row in rows]
    frame = frame.drop(columns=["bid", "ask"]).assign(mark=mark, index_price=SPOT, rate=0.0)
    np.testing.assert_allclose(read_quotes(frame).table["implied_vol"], 0.8, rtol=1e-7)


@pytest.mark.parametrize("percent", [False, True])
def test_volatilities_in_place_of_prices(percent):
    volatility = smile(PLAIN["strike"])
    column = {"IV (%)": 100 * volatility} if percent else {"implied_vol": volatility}
    frame = PLAIN.drop(columns=["bid", "ask"]).assign(**column)
    table = read_quotes(frame, spot=SPOT, rate=RATE, dividend_yield=YIELD).table
    np.testing.assert_allclose(table["mid"], PLAIN["ask"] - 0.05, atol=1e-6)
    np.testing.assert_allclose(table["implied_vol"], volatility)
    assert table["bid"].isna().all()


def test_a_bid_and_ask_in_volatility_under_a_stacked_header(file):
    path = file("Option,,IV (%),,Underlying\nStrike,Tenor,Bid,Ask,Last\n110,6M,19,21,100\n")
    quote = read_quotes(path, rate=0).table.iloc[0]
    expected = [european("call", 100, 110, 0.5, volatility, 0) for volatility in (0.19, 0.2, 0.21)]
    assert quote[["bid", "mid", "ask"]].tolist() == pytest.approx(expected)


def test_days_are_not_taken_for_years():
    frame = PLAIN[PLAIN["expiry"] < "2026-06"].drop(columns="date")
    frame["T"] = (frame.pop("expiry") - TODAY).dt.days
    with pytest.raises(InputError, match="looks like a count of days"):
        read_quotes(frame)
    assert read_quotes(frame, columns={"days": "T"}).table["maturity"][0] == 31 / 365


@pytest.mark.parametrize(
    ("stamp", "valuation"),
    [
        ("2026-02-17", "2026-02-17 16:00"),
        ("February 17, 2026 at 9:30 PM EST", "2026-02-17 16:00"),
        ("2026-02-18T02:30:00Z", "2026-02-17 16:00"),
        ("2026-02-17 16:00:00+01:00", "2026-02-17 10:00"),
        # Before the open, after a weekend and Presidents' Day.
        ("2026-02-17 07:00", "2026-02-13 16:00"),
    ],
)
def test_quotes_are_valued_when_the_market_was_last_open(file, stamp, valuation):
    frame = PLAIN.drop(columns="date").assign(ticker="XSP")
    quotes = read_quotes(file(saved(frame, title=[f"Date: {stamp}", "Last: 1,200.00"])))
    assert (quotes.valuation, quotes.given_spot) == (pd.Timestamp(valuation), 1200)
    left = pd.Timestamp("2026-03-20 16:00") - pd.Timestamp(valuation)
    assert quotes.table["maturity"][0] == pytest.approx(left / pd.Timedelta(days=365))


def test_options_that_settle_at_the_open_are_not_duplicates():
    one = chain(days=[31])
    quotes = read_quotes(pd.concat(one.assign(symbol=occ(one, root)) for root in ("SPX", "SPXW")))
    assert sorted(set(quotes.table["maturity"] * 365 * 24)) == pytest.approx([737.5, 744])
    assert "duplicate" not in set(quotes.table["status"])
    assert quotes.maturity_of(["2026-03-20", "2026-04-01"]) * 365 == pytest.approx([31, 43])


@pytest.mark.parametrize(
    ("column", "other", "option", "wanted", "status"),
    [
        ("date", pd.Timestamp("2026-02-18"), "date", "2026-02-17", "other date"),
        ("ticker", "DEF", "underlying", "abc", "other underlying"),
    ],
)
def test_several_days_or_underlyings_need_a_choice(column, other, option, wanted, status):
    mine = PLAIN.assign(ticker="ABC")
    both = pd.concat([mine, mine.assign(**{column: other}, ask=999.0)])
    with pytest.raises(InputError, match=f"--{option}"):
        read_quotes(both)
    table = read_quotes(both, **{option: wanted}).table
    assert set(table["status"][len(mine) :]) == {status}
    assert table["status"][: len(mine)].equals(read_quotes(mine).table["status"])


def test_lookbacks_keep_their_own_spots(file):
    text = "type,spot,running_max,maturity,rate,price\nlookback_put,100,110,1,0.03,15\n"
    text += "lookback_put,90,110,0.5,0.03,21\nlookback_put,90,110,0.5,0.03,21.1\n"
    quotes = read_quotes(file(text + "lookback_put,80,110,1,0.03,29\n"))
    assert quotes.table["status"].tolist() == ["ok", "ok", "ok", "below intrinsic"]
    assert quotes.table["spot"].tolist() == [100, 90, 90, 80]
    assert set(quotes.table["exercise"]) == {"american"}
    assert quotes.valuation is None
    with pytest.raises(InputError, match="row 5: The spot 120 is above the running maximum 110"):
        read_quotes(file(text + "lookback_put,120,110,1,0.03,29\n"))
    with pytest.raises(InputError, match="row 5: The lookback has no spot"):
        read_quotes(file(text + "lookback_put,,110,1,0.03,29\n"))
    with pytest.raises(InputError, match="row 5: The maturity must be positive"):
        read_quotes(file(text + "lookback_put,100,110,-1,0.03,29\n"))


@pytest.mark.parametrize(
    ("drop", "options", "message"),
    [
        ("date", {}, "--date"),
        ("expiry", {}, "--expiry"),
        ("strike", {}, "--column strike="),
        ("type", {}, "--column type="),
        ([], {"spott": 1}, "Did you mean 'spot'"),
        ([], {"spot": "high"}, "takes a number"),
        ([], {"exercise": "bermudan"}, "no exercise 'bermudan'"),
        ([], {"columns": {"strik": "bid"}}, "Did you mean 'strike'"),
    ],
)
def test_what_is_missing_is_asked_for(drop, options, message):
    with pytest.raises(InputError, match=message):
        read_quotes(PLAIN.drop(columns=drop), **options)


def test_json_gives_the_same_quotes_back():
    dividends = pd.DataFrame({"ex_date": ["2026-04-01"], "amount": [3.0]})
    quotes = read_quotes(PLAIN.assign(ticker="<script>"), dividends=dividends, spot=1203)
    back = Quotes.from_json(quotes.to_json())
    pd.testing.assert_frame_equal(back.table, quotes.table, check_exact=True)
    assert {**vars(back), "table": None} == {**vars(quotes), "table": None}
    with pytest.raises(InputError, match="cannot be read"):
        Quotes.from_json("{}")
