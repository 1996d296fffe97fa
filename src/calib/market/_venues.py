"""Well-known roots, trading hours, and the clock that turns dates into years."""

import re
import tomllib
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from functools import cache
from importlib.resources import files
from typing import Any

import numpy as np
import pandas as pd
from dateutil.easter import easter

from calib.pricing import Flags, Floats

from ._table import Moments

_DAY = np.timedelta64(1, "D")
# Holders may still exercise for this long after the US close.
_EXERCISE_CUTOFF = timedelta(minutes=90)


@cache
def _data() -> dict[str, Any]:
    return tomllib.loads(files(__package__).joinpath("venues.toml").read_text("utf-8"))


def ticker(text: str) -> str:
    """ "^SPX", "spx index" and "510300.SH" without their vendor's marks."""
    bare = re.sub(r"^[\^$._]|\.(SH|SZ|SS|NS|X)$|( US)? (INDEX|EQUITY)$| 50$", "", text.upper())
    return re.sub(r"[./-](?=[AB]$)", "", bare)


def underlying_of(root: str) -> str:
    """The underlying that an option root stands for: SPXW is SPX. An unknown root is itself."""
    name = _data()["aliases"].get(ticker(root), ticker(root))
    return name if listing(name) else root


def root_is(quality: str, root: str) -> bool:
    """Whether `root` is on the list "at_open" or "on_futures"."""
    return ticker(root) in _data()[quality]


def listing(name: str) -> tuple[str, str] | None:
    """The venue and exercise style of a well-known underlying."""
    return _listings().get(name)


@cache
def _listings() -> dict[str, tuple[str, str]]:
    return {
        root: (venue, style)
        for venue, about in _data()["venues"].items()
        for style in ("european", "american")
        for root in about.get(style, "").split()
    }


@cache
def _us_holidays(year: int) -> list[np.datetime64]:
    """The regular holidays of the New York exchanges."""
    fixed = [date(year, 1, 1), date(year, 7, 4), date(year, 12, 25)]
    fixed += [date(year, 6, 19)] * (year >= 2022)
    days = [day + timedelta({5: -1, 6: 1}.get(day.weekday(), 0)) for day in fixed]
    days = [day for day in days if day.year == year] + [easter(year) - timedelta(2)]
    floating = [(1, 2, "Mon"), (2, 2, "Mon"), (6, -1, "Mon"), (9, 0, "Mon"), (11, 3, "Thu")]
    return [np.datetime64(day) for day in days] + [
        np.busday_offset(f"{year}-{month:02}", count, "forward", weekmask=weekday)
        for month, count, weekday in floating
    ]


def _us_trading_day(days: Moments) -> Moments:
    """The last US trading day on or before each of `days`."""
    days = days.astype("datetime64[D]")
    years = np.unique(days[~np.isnat(days)].astype("datetime64[Y]")).astype(int) + 1970
    holidays = [day for year in years for day in _us_holidays(int(year))]
    return np.busday_offset(days, 0, "backward", holidays=holidays)


def _third_friday(days: Moments) -> Moments:
    firsts = days.astype("datetime64[M]").astype("datetime64[D]")
    return np.busday_offset(firsts, 2, "forward", weekmask="Fri")


def is_monthly(expiries: Moments) -> Flags:
    """Third Fridays, the day before one that is a holiday, and the Saturdays once listed."""
    days, index = np.unique(expiries.astype("datetime64[D]"), return_inverse=True)
    friday = _third_friday(days)
    old_saturday = (days == friday + _DAY) & (days < np.datetime64("2016"))
    return ((days == friday) | (days == _us_trading_day(friday)) | old_saturday)[index]


@dataclass(frozen=True)
class Venue:
    """A market's hours. The venue with no name has New York's hours, in no zone, every day."""

    name: str = ""

    @property
    def _about(self) -> dict[str, Any]:
        return _data()["venues"][self.name or "us"]

    @property
    def zone(self) -> str | None:
        return self._about["zone"] if self.name else None

    @property
    def never_closes(self) -> bool:
        return self._about["open"] == self._about["close"]

    def _hour(self, which: str) -> np.timedelta64:
        since_midnight = datetime.combine(date.min, self._about[which]) - datetime.min
        return np.timedelta64(since_midnight)

    def last_trading_day(self, days: Moments) -> Moments:
        """The last day on or before each of `days` on which the venue is known to have traded."""
        return _us_trading_day(days) if self.name == "us" else days.astype("datetime64[D]")

    def last_open(self, stamps: Moments) -> Moments:
        """The last moment of trading at or before each stamp. A bare date means its close."""
        days = stamps.astype("datetime64[D]")
        timed = stamps != days
        if self.never_closes:
            return np.where(timed, stamps, days + self._hour("close"))
        early = timed & (stamps < days + self._hour("open")) & bool(self.name)
        close = self.last_trading_day(days - early * _DAY) + self._hour("close")
        return np.where(timed, np.minimum(stamps, close), close)

    def settlement(self, expiries: Moments, at_open: Flags | bool = False) -> Moments:
        """When options settle. Until 2015, US options that settled on Friday listed Saturday."""
        days = expiries.astype("datetime64[D]")
        timed = expiries != days
        if self.name == "us":
            distinct, index = np.unique(days, return_inverse=True)
            days = np.where(is_monthly(distinct), _us_trading_day(distinct), distinct)[index]
        usual = days + np.where(at_open, self._hour("open"), self._hour("close"))
        stated = np.minimum(expiries, usual) if self.name and not self.never_closes else expiries
        return np.where(timed, stated, usual)

    def dividend_drop(self, ex_dates: Moments) -> Moments:
        """When a dividend stops reaching those who exercise: in the US, the evening before."""
        if self.name != "us":
            return self.settlement(ex_dates.astype("datetime64[D]"))
        eve = _us_trading_day(ex_dates.astype("datetime64[D]") - _DAY)
        return eve + self._hour("close") + np.timedelta64(_EXERCISE_CUTOFF)


def years_between(valuation: pd.Timestamp, moments: Moments) -> Floats:
    """ACT/365."""
    return (moments - valuation.to_datetime64()) / (365 * _DAY)


def has_time(moment: datetime) -> bool:
    """Whether `moment` says more than a day."""
    return moment.time() != time()
