"""Quote files of several days and underlyings, whose true volatilities are known."""

import numpy as np
import pandas as pd

import calib

FACTS = {"rate": 0.04, "dividend_yield": 0.01}
NOISE = calib.Gaussian(sigma=0.01, units="price")
STUDY = """
[data]
rate = 0.04
dividend_yield = 0.01
[model]
name = "black-scholes"
[noise]
name = "gaussian"
sigma = 0.01
units = "price"
"""
DAYS = pd.bdate_range("2025-03-10", periods=400)


def true_volatility(underlying, day):
    return 0.2 + 0.1 * (underlying == "BBB") + 0.05 * np.sin(day / 9)


def chain(day, underlying="AAA"):
    """Black-Scholes quotes. Their number differs from day to day."""
    strikes = np.linspace(92, 110, 4 + day % 5).round(2)
    days, strike = (a.ravel() for a in np.meshgrid([46, 102], strikes))
    market, years = calib.Market(100.0, **FACTS), days / 365
    terms = strike > 100, market.forward(years), strike, years
    price = calib.black_price(*terms, true_volatility(underlying, day), market.discount(years))
    mid = price + np.random.default_rng(day).normal(0, 0.01, len(price))
    return pd.DataFrame(
        {
            "date": DAYS[day],
            "underlying": underlying,
            "expiry": DAYS[day] + pd.to_timedelta(days, "D"),
            "type": np.where(strike > 100, "call", "put"),
            "exercise": "european",
            "strike": strike,
            "spot": 100.0,
            "bid": (mid - 0.03).round(4),
            "ask": (mid + 0.03).round(4),
        }
    )


def history(days, underlyings=("AAA",)):
    chains = [chain(day, name) for day in range(days) for name in underlyings]
    return pd.concat(chains, ignore_index=True)
