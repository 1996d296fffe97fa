from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import numpy as np
import pandas as pd

from tests.benchmarks.uses import use

TODAY = pd.Timestamp("2026-03-02")


def saved(frame, folder, name):
    frame.to_csv(folder / name, index=False)
    return folder / name


def options(days, strikes):
    """Every call and put at these days to expiry, with strikes from 70 to 130."""
    axes = days, np.linspace(70, 130, strikes).round(3), ["call", "put"]
    frame = pd.MultiIndex.from_product(axes, names=["days", "strike", "type"]).to_frame(index=False)
    days = frame.pop("days")
    return frame.assign(expiry=TODAY + pd.to_timedelta(days, "D")), days.to_numpy() / 365


def _write_chain(folder, expiries, strikes, exercise):
    from calib.pricing import Contracts, Market, american_price

    frame, years = options(7 * np.arange(1, expiries + 1), strikes)
    strike = frame["strike"].to_numpy()
    contracts = Contracts(frame["type"].to_numpy() == "call", strike, years, exercise)
    volatility = 0.25 - 0.15 * np.log(strike / 100)
    price = american_price(contracts, Market(100, 0.04, 0.01), volatility, 1e-4)
    bid, ask = np.maximum(price - 0.02, 0).round(3), (price + 0.02).round(3)
    frame = frame.assign(date=TODAY, exercise=exercise, bid=bid, ask=ask)
    return saved(frame, folder, f"chain-{len(frame)}.csv")


def chain(folder, expiries, strikes, exercise="european"):
    """A file of quotes with no spot. Another process prices them, so this one loads nothing."""
    with ProcessPoolExecutor(1, get_context("spawn")) as process:
        return process.submit(_write_chain, folder, expiries, strikes, exercise).result()


def european_chain(large, folder):
    return chain(folder, *((100, 1000) if large else (5, 20)))


def quotes(large, folder):
    import calib

    return calib.read_quotes(european_chain(large, folder))


def reading(name, path, **facts):
    import calib

    return lambda: getattr(calib, name)(path, **facts)


@use("calib.read_quotes", "200 European quotes", "200,000")
def read_european_quotes(large, folder):
    return reading("read_quotes", european_chain(large, folder))


@use("calib.read_quotes", "200 American quotes", "20,000")
def read_american_quotes(large, folder):
    path = chain(folder, *((50, 200) if large else (5, 20)), "american")
    return reading("read_quotes", path, rate=0.04)


@use("calib.Quotes.to_json", "200 quotes", "200,000")
def quotes_to_json(large, folder):
    return quotes(large, folder).to_json


@use("calib.Quotes.from_json", "200 quotes", "200,000")
def quotes_from_json(large, folder):
    read = quotes(large, folder)
    text = read.to_json()
    return lambda: read.from_json(text)


@use("calib.Quotes.maturity_of", "200 expiries", "200,000")
def maturity_of(large, folder):
    read = quotes(large, folder)
    return lambda: read.maturity_of(read.table["expiry"])


@use("calib.read_contracts", "20 contracts", "200,000")
def read_contracts(large, folder):
    frame, _ = options(7 * np.arange(1, 101), 1000) if large else options([30, 60], 5)
    frame = frame.assign(exercise="american", spot=100.5, rate=0.04, volatility=0.25)
    return reading("read_contracts", saved(frame, folder, "contracts.csv"))


@use("calib.read_prices", "1 asset, 5 years", "1,000 assets, 10 years")
def read_prices(large, folder):
    days, assets = (2520, 1000) if large else (1260, 1)
    moves = np.random.default_rng(0).normal(0, 0.01, (days, assets))
    frame = pd.DataFrame((100 * np.exp(moves.cumsum(axis=0))).round(2)).add_prefix("S")
    frame.insert(0, "date", pd.bdate_range("2015-01-05", periods=days))
    return reading("read_prices", saved(frame, folder, "prices.csv"))


@use("calib.read_panel", "2,000 rows", "500,000")
def read_panel(large, folder):
    days, strikes = (500, 250) if large else (50, 10)
    moves = np.random.default_rng(0).normal(0, 0.005, days)
    dates = pd.DataFrame({"date": pd.bdate_range(end=TODAY, periods=days)})
    dates["spot"] = (100 * np.exp(moves.cumsum())).round(2)
    frame = dates.merge(options([30, 120], strikes)[0], how="cross")
    payoff = np.where(frame["type"] == "call", 1, -1) * (frame["spot"] - frame["strike"])
    frame["close"] = (5 * np.logaddexp(0, payoff / 5)).round(4)
    return reading("read_panel", saved(frame, folder, "panel.csv"))


@use("calib quotes", "200 European quotes", "200,000")
def quotes_command(large, folder):
    return ["quotes", european_chain(large, folder)]
