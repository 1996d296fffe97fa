"""Small tables with known answers, priced by QuantLib, and the ways that people save them."""

import csv
import io

import numpy as np
import pandas as pd
import QuantLib as ql

TODAY = pd.Timestamp("2026-02-17")
SPOT, RATE, YIELD = 1200.0, 0.04, 0.015


def smile(strike, spot=SPOT):
    return 0.22 - 0.2 * np.log(strike / spot)


def european(kind, forward, strike, maturity, volatility, rate=RATE):
    side = ql.Option.Call if kind == "call" else ql.Option.Put
    deviation, discount = volatility * maturity**0.5, np.exp(-rate * maturity)
    return ql.blackFormula(side, float(strike), forward, deviation, discount)


def american(kind, spot, strike, days, volatility, rate=RATE, dividend_yield=0.0, dividends=()):
    today, basis = ql.Date(17, 2, 2026), ql.Actual365Fixed()
    ql.Settings.instance().evaluationDate = today
    process = ql.BlackScholesMertonProcess(
        ql.QuoteHandle(ql.SimpleQuote(spot)),
        ql.YieldTermStructureHandle(ql.FlatForward(today, dividend_yield, basis)),
        ql.YieldTermStructureHandle(ql.FlatForward(today, rate, basis)),
        ql.BlackVolTermStructureHandle(
            ql.BlackConstantVol(today, ql.NullCalendar(), volatility, basis)
        ),
    )
    option = ql.VanillaOption(
        ql.PlainVanillaPayoff(ql.Option.Call if kind == "call" else ql.Option.Put, float(strike)),
        ql.AmericanExercise(today, today + int(days)),
    )
    if dividends:
        paid = ql.DividendVector([today + day for day, _ in dividends], [d for _, d in dividends])
        option.setPricingEngine(ql.FdBlackScholesVanillaEngine(process, paid, 200, 400))
    else:
        option.setPricingEngine(ql.QdFpAmericanEngine(process))
    return option.NPV()


def chain(price=None, days=(31, 94, 185), strikes=range(1000, 1401, 25), half_spread=0.05):
    """One row an option. By default European, on SPOT, RATE and YIELD, with volatility `smile`."""

    def default(kind, strike, day):
        forward = SPOT * np.exp((RATE - YIELD) * day / 365)
        return european(kind, forward, strike, day / 365, smile(strike))

    rows = [
        (TODAY, TODAY + pd.Timedelta(days=day), kind, strike, (price or default)(kind, strike, day))
        for day in days
        for strike in map(float, strikes)
        for kind in ("call", "put")
    ]
    frame = pd.DataFrame(rows, columns=["date", "expiry", "type", "strike", "mid"])
    mid = frame.pop("mid")
    return frame.assign(
        bid=(mid - half_spread).clip(lower=0).round(6),
        ask=(mid + half_spread).round(6),
        exercise="european",
    )


def prices():
    dates = pd.bdate_range("2025-12-22", periods=30, name="date").as_unit("us")
    close = 1500 * np.exp(np.random.default_rng(0).normal(0, 0.01, 30).cumsum())
    return pd.DataFrame({"date": dates, "open": (close - 3).round(2), "close": close.round(2)})


def panel():
    expiry = pd.Timestamp("2026-02-20")
    rows = [
        (
            day.date,
            f"{kind[0]}{strike}",
            kind,
            float(strike),
            expiry,
            day.close,
            round(european(kind, day.close, strike, (expiry - day.date).days / 365, 0.3, 0), 4),
        )
        for day in prices().itertuples()
        for kind in ("call", "put")
        for strike in (1400, 1450, 1500)
    ]
    return pd.DataFrame(
        rows, columns=["date", "contract", "type", "strike", "expiry", "spot", "close"]
    )


def contracts():
    return pd.DataFrame(
        {
            "type": ["call", "put", "lookback_put"],
            "exercise": ["european", "american", "american"],
            "spot": [1200.5, 1200.5, 100.0],
            "strike": [1250.0, 1100.25, np.nan],
            "running_max": [np.nan, np.nan, 110.0],
            "expiry": pd.to_datetime(["2026-03-20", "2026-06-05", "2026-12-18"]),
            "rate": [0.043, -0.012, 0.0],
            "kappa": [1.5, np.nan, 2.0],
        }
    )


def saved(
    frame,
    separator=",",
    marks=("", "."),
    dates="%Y-%m-%d",
    case=str,
    missing="",
    title=(),
    footer=(),
    gaps=False,
    quoting=csv.QUOTE_MINIMAL,
    newline="\n",
    encoding="utf-8",
):
    """The bytes of `frame` as text. `marks` are the digit group's and the decimal's."""

    def cell(value):
        if pd.isna(value):
            return missing
        if isinstance(value, pd.Timestamp):
            return value.strftime(dates)
        if isinstance(value, float):
            return f"{value:,}".translate({ord(","): marks[0], ord("."): marks[1]})
        return case(value)

    rows = [[line] for line in title] + [[case(name) for name in frame]]
    for position, row in enumerate(frame.itertuples(index=False)):
        rows += [[cell(value) for value in row]] + [[], [""] * len(row)] * (gaps and position < 2)
    text = io.StringIO()
    writer = csv.writer(text, delimiter=separator, quoting=quoting, lineterminator=newline)
    writer.writerows(rows + [[line] for line in footer])
    return text.getvalue().encode(encoding)


def out_of_the_money(table):
    return table[(table["type"] == "call") == (table["strike"] > table["forward"])]
