"""From a table of prices to returns, with a plain account of gaps, late listings and copies."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from calib.pricing import Floats
from calib.runtime import InputError, require, unknown_name

from ._estimates import require_few_enough

FEWEST_RETURNS = 4

_TRADING_DAYS = 252
# The usual gaps between rows, in days, and how many such rows make a year.
_CALENDARS = {7.0: 52, 30.4: 12, 91.3: 4, 365.25: 1}
# One-day moves this large are more often a split or a typing error than a return.
_SUSPECT_RATIO = 1.9


class Regression(NamedTuple):
    """Least squares of each asset on the market, over the periods in which it has returns."""

    periods: Floats
    mean: Floats
    market_mean: Floats
    market_squares: Floats
    slope: Floats
    residuals: Floats


@dataclass(frozen=True, eq=False)
class Returns:
    """Simple returns (periods, assets) of the assets that can be bought; NaN before a listing."""

    assets: pd.Index
    observed: Floats
    market: Floats
    periods_per_year: float
    notes: tuple[str, ...]

    @cached_property
    def regression(self) -> Regression:
        """The market model by least squares. Residuals are zero where there is no return."""
        seen = ~np.isnan(self.observed)
        periods, mean = seen.sum(axis=0), np.nanmean(self.observed, axis=0)
        market_mean = self.market @ seen / periods
        x = np.where(seen, self.market[:, None] - market_mean, 0)
        y = np.where(seen, self.observed - mean, 0)
        squares = np.maximum(np.einsum("ta,ta->a", x, x), 1e-20)
        slope = np.einsum("ta,ta->a", x, y) / squares
        return Regression(periods.astype(float), mean, market_mean, squares, slope, y - slope * x)

    @cached_property
    def residuals(self) -> Floats:
        """Each asset's residuals, repeated backwards over the time before its listing."""
        counts = self.regression.periods.astype(int)
        periods = len(self.market)
        rows = periods - 1 - np.arange(periods)[::-1, None] % counts
        residuals = np.take_along_axis(self.regression.residuals, rows, axis=0)
        return residuals - residuals.mean(axis=0)

    @cached_property
    def filled(self) -> Floats:
        """The returns, with those before a listing rebuilt from the market and `residuals`."""
        fit = self.regression
        rebuilt = fit.mean + fit.slope * (self.market[:, None] - fit.market_mean) + self.residuals
        return np.where(np.isnan(self.observed), rebuilt, self.observed)


def checked_prices(prices: pd.DataFrame, market: Hashable | None = None) -> pd.DataFrame:
    """`prices` as floats, oldest first and without empty rows, or an error that says why not."""
    prices = pd.DataFrame(prices)
    require_few_enough(prices.shape[1])
    names = prices.columns.astype(object)
    require(~names.duplicated(), "Two columns are named {!r}. Rename one.", names)
    if market is not None and market not in prices:
        raise unknown_name("There is no market column", str(market), map(str, names))
    numeric = [kind.kind in "iuf" for kind in prices.dtypes]
    require(numeric, "The column {!r} is not numeric. Dates belong in the index.", names)
    if not isinstance(prices.index, pd.DatetimeIndex) and prices.index.dtype.kind not in "iuf":
        prices = prices.set_axis(_as_dates(prices.index))
    message = "The rows need different dates, but {} is repeated or missing."
    require(
        ~(prices.index.duplicated() | prices.index.isna()), message, prices.index.astype(object)
    )
    prices = prices.astype(float).dropna(how="all").sort_index()
    values = prices.to_numpy()
    message = "A price must be positive and finite, not {:g}, under {!r}. Are these returns?"
    require(np.isnan(values) | ((values > 0) & (values < np.inf)), message, values, names)
    return prices


def _as_dates(index: pd.Index) -> pd.DatetimeIndex:
    if isinstance(index, pd.PeriodIndex):
        return index.to_timestamp()
    try:
        return pd.to_datetime(index, format="ISO8601")
    except (ValueError, TypeError):
        raise InputError("The index must hold dates. Read files with read_prices.") from None


def infer_periods_per_year(index: pd.Index) -> float:
    """How many rows make a year. Without dates, they are taken as trading days."""
    if not isinstance(index, pd.DatetimeIndex) or len(index) < 2:
        return _TRADING_DAYS
    gaps = np.asarray((index[1:] - index[:-1]) / pd.Timedelta(days=1))
    gap, days = float(np.median(gaps)), 365 if np.mean(index.day_of_week >= 5) > 0.25 else 252
    if gap < 0.9:
        return days * len(index) / index.normalize().nunique()
    if gap < 1.5:
        return days
    usual = (count for span, count in _CALENDARS.items() if abs(gap / span - 1) < 0.1)
    return next(usual, 365.25 / gaps.mean())


def returns_of(
    prices: pd.DataFrame, market: Hashable | None = None, periods_per_year: float | None = None
) -> Returns:
    """The returns of the assets that can be bought on the last date.

    `market` names a column that is the market and no asset. Without one, the market is the mean
    of the assets.
    """
    prices = checked_prices(prices, market)
    message = "It takes at least {} rows of prices to estimate anything, and there are {}."
    require(len(prices) > FEWEST_RETURNS, message, FEWEST_RETURNS + 1, len(prices))
    notes = []
    if periods_per_year is None:
        periods_per_year = infer_periods_per_year(prices.index)
        if not isinstance(prices.index, pd.DatetimeIndex):
            notes.append(f"With no dates, {periods_per_year} rows are taken to make a year.")
    message = "The periods per year must be positive, not {:g}."
    require(0 < periods_per_year < np.inf, message, periods_per_year)

    stale = max(1, int(periods_per_year / 25))
    if market is not None:
        index = prices[market]
        if index.iloc[-1 - stale :].isna().all() or index.count() <= FEWEST_RETURNS:
            raise InputError(f"The market column {market!r} has too few prices, or ends too early.")
        if np.isnan(index.iloc[0]):
            notes.append(f"Rows before the first price of the market, {market}, are left out.")
        prices = prices.loc[index.first_valid_index() :]
    assets = _usable(prices if market is None else prices.drop(columns=market), stale, notes)
    assets = _long_enough(assets, periods_per_year, notes)
    if assets.empty:
        raise InputError(" ".join(["No asset has enough recent prices.", *notes]))
    assets = assets.loc[assets.first_valid_index() :]
    returns = _without_copies(assets.ffill().pct_change().iloc[1:], notes)
    notes += _remarks(assets[returns.columns], returns, periods_per_year)
    if market is None:
        moves = returns.mean(axis=1)
    else:
        moves = prices[market].ffill().pct_change().loc[returns.index]
    if not moves.std() > 1e-14:
        raise InputError("The market's price never moves, so there is no risk to estimate.")
    return Returns(
        returns.columns, returns.to_numpy(), moves.to_numpy(), periods_per_year, tuple(notes)
    )


def _listed(names: Iterable[object], most: int = 8) -> str:
    shown = list(map(str, names))
    more = f" and {len(shown) - most:,} more" if len(shown) > most else ""
    return ", ".join(shown[:most]) + more


def _usable(prices: pd.DataFrame, stale: int, notes: list[str]) -> pd.DataFrame:
    ended = prices.iloc[-1 - stale :].isna().all()
    if ended.any():
        notes.append(f"Left out for having no recent price: {_listed(prices.columns[ended])}.")
    return prices.loc[:, ~ended]


def _long_enough(prices: pd.DataFrame, periods_per_year: float, notes: list[str]) -> pd.DataFrame:
    needed = 1 + max(FEWEST_RETURNS, int(min(len(prices) / 4, periods_per_year)))
    short = prices.count() < needed
    if short.any():
        names = _listed(prices.columns[short])
        notes.append(f"Left out for having fewer than {needed:,} prices: {names}.")
    return prices.loc[:, ~short]


def _without_copies(returns: pd.DataFrame, notes: list[str]) -> pd.DataFrame:
    """Keep the longest of assets whose returns agree, but for rounding, wherever both have one."""
    values, counts = returns.to_numpy(), returns.count().to_numpy()
    recent = values[-counts.min() :]
    # Copies have nearly equal projections, so only neighbours in that order need comparing.
    direction = np.cos(np.arange(len(recent)))
    marks, tolerance = direction @ recent, 1e-7
    order = np.argsort(marks, kind="stable")
    groups = np.split(
        order, 1 + np.flatnonzero(np.diff(marks[order]) > tolerance * len(recent) ** 0.5)
    )
    copies: dict[int, int] = {}
    for group in groups:
        kept: list[int] = []
        for asset in sorted(group, key=lambda each: (-counts[each], each)):
            same = (
                k for k in kept if np.nanmax(np.abs(values[:, k] - values[:, asset])) < tolerance
            )
            if (original := next(same, None)) is None:
                kept.append(asset)
            else:
                copies[asset] = original
    if copies:
        names = returns.columns
        pairs = _listed(f"{names[copy]} (as {names[copies[copy]]})" for copy in sorted(copies))
        notes.append(f"Left out as duplicates, with the same returns as another asset: {pairs}.")
    return returns.drop(columns=returns.columns[list(copies)])


def _remarks(prices: pd.DataFrame, returns: pd.DataFrame, periods_per_year: float) -> list[str]:
    notes, names = [], prices.columns
    if (late := returns.iloc[0].isna()).any():
        notes.append(
            f"Listed after the first date: {_listed(names[late])}. Their relation to the market is "
            "estimated from their own prices, and stands in for the time before."
        )
    if (holes := (prices.isna() & prices.ffill().notna()).sum()).any():
        notes.append(
            f"The last price is carried over {holes.sum():,} gaps, in {_listed(names[holes > 0])}."
        )
    suspect = ((1 + returns > _SUSPECT_RATIO) | (1 + returns < 1 / _SUSPECT_RATIO)).any()
    if suspect.any() and periods_per_year > 50:
        notes.append(
            f"The price about halves or doubles in one step for {_listed(names[suspect])}. That is "
            "used as a return: check that the prices are adjusted for splits."
        )
    if len(returns) <= len(names):
        notes.append(
            f"There are {len(names):,} assets and only {len(returns):,} returns, so the sample "
            "covariance is singular and calls some portfolios riskless. Ledoit-Wolf and the "
            "Bayesian model shrink it and do not."
        )
    return notes
