"""A simulated panel with the habits of real ones, for examples, studies and tests."""

import numpy as np
import pandas as pd

from calib.pricing import black_price
from calib.runtime import require_count

from .past import Setting

_START, _SPOT, _TICK, _STRIKE_STEP, _DIVIDEND = "2024-01-02", 4.0, 1e-4, 0.1, 0.015
_VOLATILITY, _SKEW, _CURVATURE, _LEVERAGE = 0.2, -0.06, 0.04, -0.6


def simulate_panel(
    days: int = 120, *, strikes: int = 7, expiries: int = 3, futures: bool = False, seed: int = 0
) -> pd.DataFrame:
    """Daily closes of calls and puts, laid out as `calib.market.read_panel` takes them.

    Volatility reverts, and rises as the spot falls. The implied forward wanders about its carry.
    Closes are noisy, most in the money, and one in 50 is missing. Each day the nearest `strikes`
    are listed for each of the next `expiries` months. On a spot, a dividend halfway through changes
    the strikes; on `futures`, each expiry has its own underlying price.
    """
    for name, count in {"days": days, "strikes": strikes, "expiries": expiries}.items():
        require_count(name, count)
    rng, rate = np.random.default_rng(seed), Setting().rate
    dates = pd.bdate_range(_START, periods=days)
    months = pd.date_range(_START, periods=days // 20 + expiries + 1, freq="WOM-4WED")
    spot, level, basis, skew = _SPOT, 0.0, 0.0, 0.0
    listed: dict[tuple[pd.Timestamp, str], float] = {}
    series, parts = "A", []
    for day, date in enumerate(dates):
        shock, *others = rng.standard_normal(4)
        spot *= np.exp(_VOLATILITY * np.exp(level) * shock / np.sqrt(252))
        level = 0.96 * level + 0.06 * (_LEVERAGE * shock + np.sqrt(1 - _LEVERAGE**2) * others[0])
        basis, skew = 0.6 * basis + 6e-4 * others[1], 0.9 * skew + 0.008 * others[2]
        if day == days // 2 and not futures:
            spot, series = spot * (1 - _DIVIDEND), "B"
            listed = {key: round(strike * (1 - _DIVIDEND), 3) for key, strike in listed.items()}
        listed = {key: strike for key, strike in listed.items() if key[0] >= date}
        for expiry in months[months >= date][:expiries]:
            for step in round(spot / _STRIKE_STEP) + np.arange(strikes) - strikes // 2:
                strike = round(step * _STRIKE_STEP, 3)
                listed.setdefault((expiry, f"{expiry:%y%m}{series}{strike:.1f}"), strike)
        parts += [(date, *key, strike, spot, level, basis, skew) for key, strike in listed.items()]

    columns = ["date", "expiry", "contract", "strike", "spot", "level", "basis", "skew"]
    rows = pd.DataFrame(parts, columns=columns).merge(
        pd.DataFrame({"type": ["call", "put"]}), how="cross"
    )
    years, is_call = (rows["expiry"] - rows["date"]).dt.days / 365, rows["type"] == "call"
    carried = rows["spot"] * np.exp(rate * years)
    forward = carried * np.exp(rows["basis"] * (years > 0))
    central = 1.1 * _VOLATILITY * np.exp(rows["level"] / (1 + 2 * years))
    u = 3 * np.tanh(np.log(rows["strike"] / forward) / (3 * central * np.sqrt(years + 1e-4)))
    volatility = central * np.exp((_SKEW + rows["skew"]) * u + _CURVATURE * u**2)
    fair = black_price(is_call, forward, rows["strike"], years, volatility, np.exp(-rate * years))
    close = fair + (2 * _TICK + 0.008 * fair) * rng.standard_t(5, len(rows))
    rows = rows.assign(
        contract=np.where(is_call, "C", "P") + rows["contract"],
        spot=(carried if futures else rows["spot"]).round(4),
        close=np.maximum(close.round(4), _TICK),
    )
    kept = rows[rng.random(len(rows)) > 0.02].reset_index(drop=True)
    return kept[["date", "contract", "type", "strike", "expiry", "spot", "close"]]
