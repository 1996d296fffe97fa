"""Yesterday's smile at today's spot, and the signals that say how a close will differ from it.

Each signal is an amount of money, so that least squares on them is least squares on prices. It is
a guess at the move in the log forward or in log volatility, times the price's slope in that; or it
is a part of the contract's own past distance from its smile.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd

from calib.pricing import Floats

from .past import MAX_HORIZON, WINDOW, Past
from .smiles import HALF_DAY, PARAMETERS, Smile, on_smile

# A saved forecaster has one number for each of these, in order: a change needs a new format.
SIGNALS, RISKS = 32, 12
_MEAN_SIZE = np.sqrt(2 / np.pi)


class Signals(NamedTuple):
    """For each case: its place on the last smile, and a column for each signal.

    Attributes
    ----------
    forward
        Guesses at the move in the log forward. Times its slope, they are the first of `amounts`.
    amounts
        All the signals, as shares of the spot.
    risks
        Positive shares of the spot, some sum of which is the likely size of an error.
    """

    smile: Smile
    forward: Floats
    amounts: pd.DataFrame
    risks: Floats


def signals(past: Past, cases: pd.DataFrame, naive: Floats) -> Signals:
    """The signals for `cases`, whose last implied volatilities give the prices `naive`."""
    cases = cases.reset_index(drop=True)
    last = _last_smiles(past, cases)
    parameters = last[PARAMETERS].to_numpy(copy=True)
    parameters[:, 0] *= cases["maturity"] / last["maturity"].clip(lower=HALF_DAY)
    shrinkage = cases["maturity"].clip(lower=HALF_DAY) / last["maturity"].clip(lower=HALF_DAY)
    smile = on_smile(cases, parameters, (last["width"] * np.sqrt(shrinkage)).to_numpy())

    move = np.log(cases["spot"] / cases["adjustment"]) - last["log_spot"]
    usual = np.exp(last["market_level"]) * np.sqrt((cases["day"] - last["day"]) / 252)
    shock = 4 * np.tanh(move / usual / 4)
    short = 1 / np.sqrt(1 + 12 * cases["maturity"])
    forward = _forward_signals(cases, last, move, usual).assign(basis=parameters[:, 0])
    volatility = _volatility_signals(cases, last, smile, move, shock, short)
    volatility["clock"] = _clock(cases, last, past.weekends)
    noise = past.recalled(cases, past.smiles[1])
    own = _own_signals(past, cases, last, smile, noise).assign(naive=naive - smile.price)
    blocks = {
        "forward": forward.mul(smile.forward_slope, axis=0),
        "volatility": volatility.mul(smile.volatility_slope, axis=0),
        "own": own,
    }

    spot = cases["spot"].to_numpy()
    delta, vega = np.abs(smile.forward_slope) / spot, smile.volatility_slope / spot
    risks = [
        np.full(len(cases), 1e-4),
        (cases["maturity"] == 0) * np.exp(-(smile.place**2) / 2) * usual,
        *(vega * each for each in (0.02, last["level_swing"], shock**2 * short / 50)),
        vega * (1 + smile.place**2) * short**4 / 50,
        *(delta * each for each in (usual / 10, last["basis_swing"], move.abs() / 10)),
        delta**4 * last["noise"],
        np.abs(noise).mean(axis=1) / spot,
        np.abs(noise[:, -1]) / spot,
    ]
    amounts = pd.concat(blocks, axis=1).div(spot, axis=0)
    return Signals(smile, forward.to_numpy(), amounts, np.column_stack(risks))


def _last_smiles(past: Past, cases: pd.DataFrame) -> pd.DataFrame:
    """The last smile of each case's expiry that it may see, with that smile's recent history."""
    smiles = past.smiles[0]
    smiles = smiles.assign(log_spot=np.log(smiles["spot"] / smiles["adjustment"]))
    chain, maturity = smiles["chain"], smiles["maturity"]

    def recent(values: pd.Series, days: int = WINDOW) -> pd.Series:
        return values.groupby(chain).rolling(days, 1).mean().droplevel(0)

    def across(values: pd.Series, weights: pd.Series) -> pd.Series:
        total = (values * weights).groupby(smiles["day"]).transform("sum")
        return total / weights.groupby(smiles["day"]).transform("sum")

    for name in ("log_spot", "level", "curvature"):
        smiles[f"{name}_gap"] = smiles[name] - recent(smiles[name])
    smiles["basis_gap"] = smiles["basis"] - recent(smiles["basis"], 4)
    smiles["last_move"] = smiles["log_spot"].groupby(chain).diff().fillna(0.0)
    # A smile in its last days is mostly noise, so it has little say in the market's.
    mature = (12 * maturity).clip(1e-3, 1) ** 2
    for name in ("level", "skew"):
        smiles[f"market_{name}"] = across(smiles[name], mature)
    for name in ("level", "basis"):
        change = smiles[name].groupby(chain).diff().abs()
        swing = across(change.fillna(0.0), mature * change.notna() + 1e-12)
        daily = swing.groupby(smiles["day"]).first().ewm(halflife=4).mean()
        smiles[f"{name}_swing"] = smiles["day"].map(daily)
    # The basis at zero maturity is by how much the spot's close missed the options' view of it.
    near = 1 / (maturity + 0.05) ** 2
    centre, basis = across(maturity, near), across(smiles["basis"], near)
    spread = across((maturity - centre) ** 2, near) + 1e-4
    slope = across((maturity - centre) * smiles["basis"], near) / spread
    smiles["spot_error"] = basis - slope * centre

    days = len(past.dates) + MAX_HORIZON
    wanted = cases["chain"] * days + cases["day"] - past.setting.horizon
    found = np.searchsorted(chain * days + smiles["day"], wanted, "right") - 1
    return smiles.iloc[found].reset_index(drop=True)


def _forward_signals(
    cases: pd.DataFrame, last: pd.DataFrame, move: pd.Series, usual: pd.Series
) -> pd.DataFrame:
    """The implied forward reverts, and follows the spot's move by more or less than all of it."""
    return pd.DataFrame(
        {
            "spot error": last["spot_error"],
            "reversal": last["basis_gap"],
            "move": move,
            "move, long end": move * np.sqrt(cases["maturity"]),
            "size of move": move.abs() - _MEAN_SIZE * usual,
        }
    )


def _volatility_signals(
    cases: pd.DataFrame,
    last: pd.DataFrame,
    smile: Smile,
    move: pd.Series,
    shock: pd.Series,
    short: pd.Series,
) -> pd.DataFrame:
    """Volatility answers the spot's move in standard deviations, most at the `short` end."""
    u, daily = smile.place, np.exp(last["market_level"]) / np.sqrt(252)
    tilt = last["skew"] + 2 * last["curvature"] * u + 3 * last["twist"] * u**2
    return pd.DataFrame(
        {
            "drift": short,
            "shock": shock * short,
            "shock by skew": shock * short * last["market_skew"],
            "size of shock": (shock.abs() - _MEAN_SIZE) * short,
            "squared shock": (shock**2 - 1) * short,
            "shock on a trend": shock * short * 4 * np.tanh(last["log_spot_gap"] / daily / 12),
            "last shock": short * 4 * np.tanh(last["last_move"] / daily / 4),
            "smile sliding with the spot": move * tilt * (1 - (u / 3) ** 2) / last["width"],
            "shock to the skew": shock * u,
            "level reversal": last["level_gap"],
            "curvature reversal": last["curvature_gap"] * u**2,
            "term reversal": (last["level"] - last["market_level"]) / (1 + 52 * cases["maturity"]),
        }
    )


def _clock(cases: pd.DataFrame, last: pd.DataFrame, weekends: bool) -> Floats:
    """The move in log volatility if variance decays by trading day and not by calendar day."""
    expiry, mask = cases["expiry"].to_numpy("datetime64[D]"), "11111" + 2 * str(int(weekends))

    def pace(dates: pd.Series) -> Floats:
        start = dates.to_numpy("datetime64[D]")
        return (np.busday_count(start, expiry, mask) + 0.3) / ((expiry - start).astype(int) + 0.3)

    return np.log(pace(cases["date"]) / pace(last["date"])) / 2


def _own_signals(
    past: Past, cases: pd.DataFrame, last: pd.DataFrame, smile: Smile, noise: Floats
) -> pd.DataFrame:
    """A contract's distance from its smile partly lasts. One that does not trade stands still."""
    closes, spot = past.recalled(cases, past.rows["close"]), cases["spot"].to_numpy()
    unchanged = (np.diff(closes) == 0) & (np.diff(past.window(cases)) > 0)
    limit = 3 * (spot * last["noise"].to_numpy())[:, None]
    ordinary = limit * np.tanh(noise / limit)
    stale, deep = closes[:, -1] - smile.price, (smile.forward_slope / spot) ** 4
    scatter = np.sqrt((noise**2).mean(axis=1))
    roughness = np.minimum(np.median(np.abs(noise), axis=1) / spot / 0.003, 1)
    return pd.DataFrame(
        {
            "last distance": noise[:, -1],
            "last distance, limited": ordinary[:, -1],
            "mean distance": noise.mean(axis=1),
            "mean distance, limited": ordinary.mean(axis=1),
            "deep in the money": deep * spot * 1e-3,
            "stale if deep": stale * deep,
            "stale if unchanged": stale * unchanged[:, -1],
            "stale if often unchanged": stale * unchanged.mean(axis=1),
            "stale if rough": stale * roughness,
            "stale, limited": scatter * np.tanh(stale / spot / 0.01),
            "one-sided if rough": np.abs(stale) * roughness,
            "scatter": scatter,
        }
    )
