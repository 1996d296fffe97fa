"""A panel made ready for forecasting, and the cases that are forecast from it.

A case is an option's terms and its spot on one day, with pointers into the days before. It holds
no option price, so a method can see only what its pointers reach.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from calib.market import Panel
from calib.pricing import Floats, Ints, black_implied_vol, black_price, check_rate
from calib.runtime import InputError, require

from .base import LEAST_RETURNS, VOLATILITY_DAYS, annual, fft_price
from .smiles import fit_smiles

WINDOW = 10
MAX_HORIZON = 5
_FURTHEST, _LONGEST_STEP = 2.0, 3
_TERMS = ["date", "contract", "type", "strike", "expiry", "spot"]
_CASE = [
    *_TERMS,
    *("is_call", "maturity", "forward", "discount", "volatility"),
    *("day", "series", "chain", "adjustment"),
]


@dataclass(frozen=True)
class Setting:
    """What every method assumes. The defaults are the paper's.

    Attributes
    ----------
    horizon
        Trading days from the last closes that are seen to the day that is forecast, 1 to 5.
    rate, dividend_yield
        Continuous. The yield is not used for options on futures.
    """

    horizon: int = 1
    rate: float = 0.021
    dividend_yield: float = 0.0

    def __post_init__(self) -> None:
        message = f"The horizon is {{}}, not a whole number of days from 1 to {MAX_HORIZON}."
        require(self.horizon in range(1, MAX_HORIZON + 1), message, self.horizon)
        object.__setattr__(self, "horizon", int(self.horizon))
        check_rate("rate", self.rate)
        check_rate("dividend yield", self.dividend_yield)


def terms(options: pd.DataFrame) -> tuple[np.ndarray, Floats, Floats, Floats]:
    """The first four arguments of Black's formula."""
    is_call, forward, strike, maturity = (
        options[name].to_numpy() for name in ("is_call", "forward", "strike", "maturity")
    )
    return is_call, forward, strike, maturity


def black(options: pd.DataFrame, volatility: Floats) -> Floats:
    """Black's price of each option, on its carry forward."""
    return black_price(*terms(options), volatility, options["discount"].to_numpy())


def _base(options: pd.DataFrame) -> Floats:
    volatility, discount = options["volatility"].to_numpy(), options["discount"].to_numpy()
    return fft_price(*terms(options), volatility, discount)


class Past:
    """A panel with its base prices, residuals, implied volatilities and smiles.

    Attributes
    ----------
    rows
        In order of `series` (a contract) and `day` (a position in `dates`). A `chain` is an expiry,
        and `adjustment` is the factor by which strikes have been changed for dividends so far.
    """

    def __init__(self, panel: Panel, setting: Setting) -> None:
        require(isinstance(panel, Panel), "Read the panel with calib.market.read_panel first.")
        self.setting, self.futures, self.dates = setting, panel.futures, panel.dates
        if (step := self.dates.diff().median()) > pd.Timedelta(days=_LONGEST_STEP):
            raise InputError(f"The panel's dates are {step.days} days apart. Give daily closes.")
        self.weekends = bool((self.dates[: 2 * VOLATILITY_DAYS].day_of_week >= 5).mean() > 0.2)
        rows = panel.table[[*_TERMS, "close"]].assign(
            day=self.dates.get_indexer(panel.table["date"]),
            series=panel.table.groupby(["contract", "type", "expiry"], sort=False).ngroup(),
            chain=pd.factorize(panel.table["expiry"], sort=True)[0],
        )
        rows = rows.sort_values(["series", "day"], ignore_index=True)
        changes = np.log(rows["strike"]).groupby(rows["series"]).diff()
        running = rows["day"].groupby(rows["series"]).diff() == 1
        change = changes[running].groupby(rows["date"]).median()
        change = change.reindex(self.dates, fill_value=0.0)
        rows["adjustment"] = np.exp(change.cumsum()).to_numpy()[rows["day"]]
        self._returns = _returns(rows, panel, change)
        rows["volatility"] = self._volatility(rows)
        rows = rows[rows["volatility"].notna()].reset_index(drop=True)
        if rows.empty:
            raise InputError(
                f"The panel has {len(self.dates)} dates, and historical volatility needs "
                f"{LEAST_RETURNS + 1}. Give a longer panel, or the spot's history with --spot."
            )
        rows = self._carried(rows)
        implied = black_implied_vol(rows["close"].to_numpy(), *terms(rows), rows["discount"])
        rows["implied_vol"] = np.nan_to_num(implied)
        rows["smile"] = rows.groupby(["chain", "day"]).ngroup()
        self.rows, self._bases = rows, np.full(len(rows), np.nan)

    @property
    def _days_a_year(self) -> int:
        return 365 if self.weekends else 252

    def _volatility(self, rows: pd.DataFrame) -> Floats:
        """From the 20 returns up to each row's day: its own future's, if it has that many."""
        common, own = self._returns
        deviation = rows["date"].map(common.rolling(VOLATILITY_DAYS, LEAST_RETURNS).std())
        if own is not None:
            full = own.groupby("chain").rolling(VOLATILITY_DAYS).std().droplevel(0)
            found = full.reindex(pd.MultiIndex.from_frame(rows[["chain", "date"]]))
            deviation = found.set_axis(rows.index).fillna(deviation)
        return annual(deviation, self._days_a_year)

    def _carried(self, options: pd.DataFrame) -> pd.DataFrame:
        rate = self.setting.rate
        carry = 0.0 if self.futures else rate - self.setting.dividend_yield
        maturity = (options["expiry"] - options["date"]).dt.days / 365
        return options.assign(
            is_call=options["type"] == "call",
            maturity=maturity,
            forward=options["spot"] * np.exp(carry * maturity),
            discount=np.exp(-rate * maturity),
        )

    def _base_prices(self, positions: Ints) -> Floats:
        """Those of all rows, known at least at `positions`. A forecast past the end needs few."""
        missing = np.unique(positions[np.isnan(self._bases[positions])])
        self._bases[missing] = _base(self.rows.iloc[missing])
        return self._bases

    @cached_property
    def smiles(self) -> tuple[pd.DataFrame, Floats]:
        """The smiles in order of chain and day, and each row's distance from its own."""
        smiles, noise = fit_smiles(self.rows)
        facts = ["chain", "day", "date", "maturity", "spot", "adjustment", "volatility"]
        return smiles.join(self.rows.groupby("smile")[facts].first()), noise

    def cases(self) -> tuple[pd.DataFrame, Floats]:
        """Every row that has a close `horizon` days or more before it, by date, and its price."""
        rows = self.rows.sort_values(["day", "contract"])
        cases = self._pointing(rows[_CASE])
        cases["base"] = self._base_prices(rows.index.to_numpy())[cases.index]
        return cases.reset_index(drop=True), rows["close"][cases.index].to_numpy()

    def scenarios(self, date: pd.Timestamp, spots: Floats, strike_factor: float) -> pd.DataFrame:
        """Cases on `date`, after the panel's end: each contract still listed, at each of `spots`.

        These are prices of the nearest future, if there are several. The rest move in proportion.
        """
        rows = self.rows.sort_values("day", kind="stable")
        last = rows.groupby("series").tail(1).sort_values("contract")
        last = last[(last["expiry"] >= date) & (last["day"] > rows["day"].iloc[-1] - WINDOW)]
        require(len(last) > 0, f"Every contract of the panel has expired by {date:%Y-%m-%d}.")
        latest = rows.groupby("chain")["spot"].last()
        if not self.futures:
            latest[:] = rows["spot"][rows["day"] == rows["day"].iloc[-1]].median()
        nearest = latest[last["chain"].min()]
        moves = spots / nearest / strike_factor
        message = f"A spot of {{:g}} is too far from the panel's last, {nearest:g}, to forecast."
        require((moves > 1 / _FURTHEST) & (moves < _FURTHEST), message, spots)

        adjustment = rows["adjustment"].iloc[-1] * strike_factor
        last = last.assign(
            date=date,
            day=len(self.dates) - 1 + self.setting.horizon,
            strike=last["strike"] * (adjustment / last["adjustment"]),
            adjustment=adjustment,
        )
        options = pd.concat(
            last.assign(
                spot=last["chain"].map(latest / nearest) * spot,
                volatility=last["chain"].map(volatility),
            )
            for spot, volatility in zip(spots, self._next_volatility(last, moves), strict=True)
        )
        cases = self._pointing(self._carried(options.reset_index(drop=True))[_CASE])
        return cases.assign(base=_base(cases))

    def _next_volatility(self, options: pd.DataFrame, moves: Floats) -> list[dict[int, float]]:
        """Each chain's historical volatility after each move, which counts as one more return."""
        (common, own), found = self._returns, {}
        steps = np.log(moves) / np.sqrt(self.setting.horizon)
        for chain in options["chain"].unique():
            returns = common[: self.dates[-1]].dropna()
            if own is not None and len(own.get(chain, ())) >= VOLATILITY_DAYS - 1:
                returns = own[chain]
            recent = np.tile(returns.to_numpy()[1 - VOLATILITY_DAYS :], (len(steps), 1))
            deviation = np.column_stack([recent, steps]).std(axis=1, ddof=1)
            found[chain] = annual(deviation, self._days_a_year)
        return pd.DataFrame(found).to_dict("records")

    def _pointing(self, options: pd.DataFrame) -> pd.DataFrame:
        """Add the `first` and `last` of the contract's rows that a forecast may see."""
        days = len(self.dates) + MAX_HORIZON
        keys, start = self.rows["series"] * days + self.rows["day"], options["series"] * days
        first = np.searchsorted(keys, start)
        last = np.searchsorted(keys, start + options["day"] - self.setting.horizon, "right") - 1
        return options.assign(first=first, last=last)[last >= first]

    def window(self, cases: pd.DataFrame) -> Ints:
        """Each case's last 10 rows, oldest first. A short history repeats its first row."""
        steps = np.arange(1 - WINDOW, 1)
        return np.maximum(cases["last"].to_numpy()[:, None] + steps, cases[["first"]].to_numpy())

    def residuals(self, cases: pd.DataFrame) -> Floats:
        """The closes less the base prices in each case's window."""
        return self.recalled(cases, self.rows["close"] - self._base_prices(self.window(cases)))

    def recalled(self, cases: pd.DataFrame, amounts: Floats | pd.Series) -> Floats:
        """Amounts of money in each case's window, rescaled if its strike has changed since."""
        window = self.window(cases)
        change = cases[["strike"]].to_numpy() / self.rows["strike"].to_numpy()[window]
        return np.asarray(amounts)[window] * change


def _returns(
    rows: pd.DataFrame, panel: Panel, change: pd.Series
) -> tuple[pd.Series, pd.Series | None]:
    """Log returns by date, without the drops that strikes were changed for; and each future's."""
    if panel.spots is not None or not panel.futures:
        spots = rows.groupby("date")["spot"].median() if panel.spots is None else panel.spots
        return (np.log(spots).diff() - change.reindex(spots.index, fill_value=0.0)).dropna(), None
    own = np.log(rows.groupby(["chain", "date"])["spot"].median()).groupby("chain").diff().dropna()
    return own.groupby("date").median().reindex(panel.dates), own
