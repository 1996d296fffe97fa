"""The underlying and its carry: spot, curves and cash dividends."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from calib.runtime import require

from ._types import Floats

RATE_LIMITS = (-0.5, 1.0)
MAX_VOLATILITY = 10.0


def check_rate(name: str, rate: ArrayLike) -> None:
    """Refuse a rate that can only be a percentage or a mistake."""
    rate = np.asarray(rate, dtype=float)
    low, high = RATE_LIMITS
    require(
        (rate > low) & (rate < high),
        f"The {name} is {{:g}}, outside {low:g} to {high:g}. Check its units: "
        "rates are decimals, so 5% is 0.05.",
        rate,
    )


def check_positive(name: str, value: ArrayLike) -> None:
    """Refuse anything but finite positive numbers."""
    value = np.asarray(value, dtype=float)
    require(np.isfinite(value) & (value > 0), f"The {name} must be positive, not {{:g}}.", value)


def check_volatility(volatility: ArrayLike) -> None:
    """Refuse a volatility that is negative, or so large that it can only be a percentage."""
    volatility = np.asarray(volatility, dtype=float)
    require(volatility >= 0, "The volatility must not be negative, and is {:g}.", volatility)
    require(
        volatility <= MAX_VOLATILITY,
        "The volatility is {:g}. Check its units: volatilities are decimals, so 20% is 0.2.",
        volatility,
    )


def _as_tuple(values: ArrayLike) -> tuple[float, ...]:
    return tuple(np.asarray(values, dtype=float).ravel().tolist())


@dataclass(frozen=True, init=False)
class Curve:
    """Continuous zero rates at increasing times in years.

    Forward rates are constant between the times, and the zero rate is flat outside them.
    """

    times: tuple[float, ...]
    rates: tuple[float, ...]

    def __init__(self, times: ArrayLike, rates: ArrayLike) -> None:
        object.__setattr__(self, "times", _as_tuple(times))
        object.__setattr__(self, "rates", _as_tuple(rates))
        require(len(self.times) == len(self.rates) > 0, "A curve needs one rate for each time.")
        require(np.diff(self.times, prepend=0) > 0, "A curve's times must be positive and rise.")

    @classmethod
    def of(cls, rate: "float | Curve") -> "Curve":
        """A flat curve at `rate`, or `rate` itself if it is a curve."""
        return rate if isinstance(rate, Curve) else cls([1.0], [rate])

    def integral(self, time: ArrayLike) -> Floats:
        """The zero rate to `time`, multiplied by `time`."""
        times = np.array([0.0, *self.times])
        inside = np.interp(
            np.asarray(time, dtype=float), times, times * np.array([0.0, *self.rates])
        )
        return inside + self.rates[-1] * np.maximum(np.subtract(time, times[-1]), 0.0)


def forward_rates(curve: Curve, times: ArrayLike) -> Floats:
    """The instantaneous rate just before each of `times`."""
    knots = np.array([0.0, *curve.times, curve.times[-1] + 1])
    pieces = np.searchsorted(curve.times, np.asarray(times))
    return (np.diff(curve.integral(knots)) / np.diff(knots))[pieces]


def rate_changes(market: "Market", horizon: float) -> list[float]:
    """The times before `horizon` at which the instantaneous rate or yield changes."""
    changes = set()
    for curve in market.rate, market.dividend_yield:
        if min(curve.rates) < max(curve.rates):
            jumps = np.abs(np.diff(forward_rates(curve, [*curve.times, np.inf]))) > 1e-12
            changes |= set(np.compress(jumps, curve.times).tolist())
    return sorted(time for time in changes if time < horizon)


@dataclass(frozen=True, init=False)
class Dividends:
    """Cash dividends: the spot drops by each amount at its time, in years from valuation.

    An option that expires at a dividend's time sees the spot after the drop.
    """

    times: tuple[float, ...]
    amounts: tuple[float, ...]

    def __init__(self, times: ArrayLike = (), amounts: ArrayLike = ()) -> None:
        object.__setattr__(self, "times", _as_tuple(times))
        object.__setattr__(self, "amounts", _as_tuple(amounts))
        require(len(self.times) == len(self.amounts), "Each dividend needs a time and an amount.")
        require(np.diff(self.times, prepend=0) > 0, "Dividend times must be positive and rise.")
        amounts = np.array(self.amounts)
        require(amounts >= 0, "A dividend must not be negative, and one is {:g}.", amounts)

    def __len__(self) -> int:
        return len(self.times)

    def until(self, time: float) -> "Dividends":
        """The dividends paid up to and including `time`."""
        count = int(np.searchsorted(self.times, time, side="right"))
        return Dividends(self.times[:count], self.amounts[:count])


@dataclass(frozen=True, init=False)
class Market:
    """One underlying at one moment.

    Parameters
    ----------
    spot
        Price of the underlying.
    rate, dividend_yield
        Continuous decimals, flat or as a `Curve`. A borrow cost counts as yield.
    dividends
        Cash dividends, paid on top of the yield.
    """

    spot: float
    rate: Curve
    dividend_yield: Curve
    dividends: Dividends

    def __init__(
        self,
        spot: float,
        rate: float | Curve = 0.0,
        dividend_yield: float | Curve = 0.0,
        dividends: Dividends | None = None,
    ) -> None:
        object.__setattr__(self, "spot", float(spot))
        object.__setattr__(self, "rate", Curve.of(rate))
        object.__setattr__(self, "dividend_yield", Curve.of(dividend_yield))
        object.__setattr__(self, "dividends", dividends or Dividends())
        check_positive("spot", self.spot)
        check_rate("rate", self.rate.rates)
        check_rate("dividend yield", self.dividend_yield.rates)

    def discount(self, time: ArrayLike) -> Floats:
        """Today's value of 1 paid at `time`."""
        return np.exp(-self.rate.integral(time))

    def growth(self, time: ArrayLike) -> Floats:
        """Forward over spot at `time`, before cash dividends."""
        return np.exp(self.rate.integral(time) - self.dividend_yield.integral(time))

    def paid_fractions(self) -> Floats:
        """The share of today's spot that the first 0, 1, 2, ... cash dividends take."""
        present = np.array(self.dividends.amounts) / self.growth(self.dividends.times)
        return np.concatenate([[0.0], np.cumsum(present)]) / self.spot

    def forward(self, time: ArrayLike) -> Floats:
        """The forward price for delivery at `time`."""
        paid = np.searchsorted(self.dividends.times, np.asarray(time), side="right")
        return self.spot * self.growth(time) * (1.0 - self.paid_fractions()[paid])
