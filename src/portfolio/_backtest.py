"""A walk-forward backtest. A strategy is handed past prices only, so it cannot look ahead."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import pandas as pd

from calib.pricing import Floats
from calib.runtime import InputError, progress, require, require_count

from ._estimates import Estimates
from ._frontier import allocate
from ._moments import ledoit_wolf_estimates
from ._objectives import MeanVariance
from ._returns import FEWEST_RETURNS, checked_prices, infer_periods_per_year

type Strategy = Callable[[pd.DataFrame], pd.Series]

EQUAL, SAFEST = "equal weights", "minimum variance"


@dataclass(frozen=True, eq=False)
class Backtest:
    """What each strategy would have earned.

    Attributes
    ----------
    wealth
        The value of 1 invested at the first rebalancing, after costs; one column a strategy.
    weights
        For each strategy, its weights just after each rebalancing.
    turnover
        The purchases plus the sales at each rebalancing, as a share of wealth.
    """

    wealth: pd.DataFrame
    weights: Mapping[str, pd.DataFrame]
    turnover: pd.DataFrame
    periods_per_year: float
    notes: tuple[str, ...]

    def _repr_html_(self) -> str:
        from calib.runtime import card

        return card("Backtest", self.summary(), *self.notes)

    def summary(self) -> pd.DataFrame:
        """Annual figures, one row a strategy. The Sharpe ratio takes cash to earn nothing."""
        returns = self.wealth.pct_change().iloc[1:]
        years = len(returns) / self.periods_per_year
        volatility = returns.std() * self.periods_per_year**0.5
        figures = {
            "growth": self.wealth.iloc[-1] ** (1 / years) - 1,
            "volatility": volatility,
            "sharpe": returns.mean() * self.periods_per_year / volatility,
            "max_drawdown": (1 - self.wealth / self.wealth.cummax()).max(),
            "turnover": self.turnover.sum() / years,
        }
        return pd.DataFrame(figures).rename_axis("strategy")


def backtest(
    prices: pd.DataFrame,
    strategies: Mapping[str, Strategy],
    *,
    cost: float = 0.001,
    rebalance: int | None = None,
    window: int | None = None,
    warmup: int | None = None,
    market: Hashable | None = None,
    periods_per_year: float | None = None,
) -> Backtest:
    """Run `strategies` beside equal weights and long-only Ledoit-Wolf minimum variance.

    A strategy maps the prices up to a date to weights by asset name. They are bought at that
    date's close and drift until the next rebalancing. What is not invested earns nothing, and so
    does an asset after its last price. Where a strategy raises `InputError`, as when too few assets
    are listed yet, it keeps what it holds, and the notes say so.

    Parameters
    ----------
    cost
        Paid on every purchase and sale, as a share of its size.
    rebalance
        Periods between rebalancings; by default, a quarter of a year.
    window
        How many past returns a strategy sees; by default, all.
    warmup
        Periods before the first trade; by default `window`, or else two years or half the history.
    market
        A column that strategies may read but not buy.
    """
    prices = checked_prices(prices, market)
    message = "The cost is a share of each trade, like 0.001 for 0.1%, not {:g}."
    require(0 <= cost < 0.1, message, cost)
    if taken := {EQUAL, SAFEST}.intersection(strategies):
        raise InputError(f"The name {taken.pop()!r} is taken by a benchmark. Choose another.")
    periods = periods_per_year or infer_periods_per_year(prices.index)
    rebalance = max(1, round(periods / 4)) if rebalance is None else rebalance
    if warmup is None:
        warmup = window or max(FEWEST_RETURNS, int(min(2 * periods, len(prices) / 2)))
    require_count("rebalance", rebalance)
    require_count("window", warmup if window is None else window, FEWEST_RETURNS)
    require_count("warmup", warmup, FEWEST_RETURNS)
    message = "A backtest that starts after {:,} periods needs {:,} rows of prices, not {:,}."
    require(len(prices) >= warmup + 3, message, warmup, warmup + 3, len(prices))

    def past(row: int) -> pd.DataFrame:
        # A deep copy, since a view would carry the later rows in its base array.
        return prices.iloc[max(0, row - (window or row)) : row + 1].copy()

    @lru_cache(maxsize=1)
    def estimates(date: Hashable) -> Estimates:
        return ledoit_wolf_estimates(past(prices.index.get_loc(date)), market, periods)

    def equal(seen: pd.DataFrame) -> pd.Series:
        assets = estimates(seen.index[-1]).assets
        return pd.Series(1 / len(assets), assets)

    def safest(seen: pd.DataFrame) -> pd.Series:
        return allocate(estimates(seen.index[-1]), MeanVariance(1.0)).weights

    traded = (prices if market is None else prices.drop(columns=market)).ffill()
    accounts = {
        name: _Account(name, strategy, cost, traded.shape[1])
        for name, strategy in {**strategies, EQUAL: equal, SAFEST: safest}.items()
    }
    rows = range(warmup, len(prices) - 1, rebalance)
    with progress("Backtesting", len(rows)) as advance:
        for done, row in enumerate(rows, 1):
            for account in accounts.values():
                account.step(past(row), traded.iloc[row : row + rebalance + 1])
            advance(done)
    dates = prices.index[rows]
    return Backtest(
        pd.DataFrame({name: a.wealth for name, a in accounts.items()}, prices.index[warmup:]),
        {name: pd.DataFrame(a.weights, dates, traded.columns) for name, a in accounts.items()},
        pd.DataFrame({name: a.turnover for name, a in accounts.items()}, dates),
        periods,
        tuple(note for account in accounts.values() for note in account.notes()),
    )


class _Account:
    """One strategy's positions and their value through time."""

    def __init__(self, name: str, strategy: Strategy, cost: float, assets: int) -> None:
        self._name, self._strategy, self._cost = name, strategy, cost
        self._held = np.zeros(assets)
        self._refusals: list[InputError] = []
        self.wealth = [1.0]
        self.weights: list[Floats] = []
        self.turnover: list[float] = []

    def step(self, past: pd.DataFrame, ahead: pd.DataFrame) -> None:
        """Trade at the first row of `ahead`, and hold until its last."""
        try:
            wanted = self._strategy(past)
        except InputError as refusal:
            self._refusals.append(refusal)
            target = self._held
        else:
            target = self._checked(pd.Series(wanted, dtype=float), ahead.iloc[0])
        traded = float(np.abs(target - self._held).sum())
        gains = np.nan_to_num(ahead.to_numpy()[1:] / ahead.to_numpy()[0] - 1)
        growth = 1 + gains @ target
        # With leverage an account can be wiped out, and then it stays so.
        growth *= np.cumprod(growth > 0)
        self.wealth += list(self.wealth[-1] * max(1 - self._cost * traded, 0) * growth)
        self.weights.append(target)
        self.turnover.append(traded)
        self._held = target * (1 + gains[-1]) / (growth[-1] or np.inf)

    def _checked(self, weights: pd.Series, prices: pd.Series) -> Floats:
        priced = prices.reindex(weights.index).notna()
        valid = np.isfinite(weights) & (priced | (weights == 0))
        message = "{!r} gives the weight {:g} to {!r}, which is no weight or no asset on {}."
        names = weights.index.astype(object)
        require(valid, message, np.array(self._name, object), weights, names, str(prices.name))
        return weights.reindex(prices.index, fill_value=0).to_numpy()

    def notes(self) -> list[str]:
        """What the account's owner should know. A strategy that never traded is an error."""
        if len(self._refusals) == len(self.weights):
            raise InputError(f"{self._name!r} could never trade. {self._refusals[-1]}")
        return [
            f"At {len(self._refusals)} of {len(self.weights)} rebalancings, {self._name!r} kept "
            f"what it held. The first reason: {refusal}"
            for refusal in self._refusals[:1]
        ]
