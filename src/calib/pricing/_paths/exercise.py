"""One contract on a block of paths: its hedge, and its least-squares exercise rule.

The method is Longstaff and Schwartz's (2001), with two changes. Cash flows are delta-hedged before
they are regressed, which takes out most of their noise and none of their mean. And what is fitted
is the gain from waiting, as a spline in the depth in the money, so the fit is local.
"""

from dataclasses import dataclass

import numpy as np

from .._types import Floats
from .dynamics import compiled
from .simulation import Grid, Walked

INSTANT = 1e-7
"""Years before a dividend at which a call may still be exercised."""

_PIECES, _POWERS = 12, 3
_SIZE = (_PIECES + 2) * _POWERS
# Columns of a contract's schedule, which has a row for each date.
_DISCOUNT, _ROOT_TIME, _CARRY, _NEXT_SLOPE, _NEXT_SHIFT, _NEXT_DISCOUNT, _CREDIT = range(7)
# A rule's last entry is the typical volatility at its date, or 0 where nobody exercises.
_TYPICAL = _SIZE
_BENDS = np.diff(np.eye(_PIECES + 2), 2, axis=0)
_PENALTY = np.kron(0.5 * _BENDS.T @ _BENDS, np.eye(_POWERS)) + 1e-3 * np.eye(_SIZE)


@dataclass(frozen=True, eq=False)
class Claim:
    """A call (`sign` 1) or a put (−1) whose strike, for a `lookback`, is the running maximum.

    Its `strike` is in the paths' units, and it expires at the last row of its `schedule`.
    """

    sign: float
    strike: float
    lookback: bool
    schedule: Floats

    def learn(self, walked: Walked) -> Floats:
        """The exercise rule, with a row for each date, by regression backwards from expiry."""
        last = len(self.schedule) - 1
        rule, size = np.zeros((last, _SIZE + 1)), len(walked.draws)
        strikes, waiting = np.empty(size), np.empty(size)
        value = self._payoff(walked, last, strikes)
        for date in range(last - 1, 0, -1):
            terms = self._terms(walked, date, strikes)
            _hedge(*terms, self.lookback, walked.gains[date], -1.0, value)
            normal, right = _PENALTY.copy(), np.zeros(_SIZE)
            typical = float(walked.volatility[date].mean())
            if _accumulate(*terms, typical, value, normal, right):
                rule[date] = *np.linalg.solve(normal, right), typical
                waiting[:] = 1.0
                _exercise(*terms, rule[date], 0.0, waiting, value, value, np.empty(size))
        return rule

    def flows(self, walked: Walked, rule: Floats | None) -> Floats:
        """Per path: the discounted payoff and hedge under `rule`, then both if held to expiry."""
        last, size = len(self.schedule) - 1, len(walked.draws)
        paid, stopped, hedge = np.zeros((3, size))
        strikes, waiting = np.empty(size), np.ones(size)
        for date in range(last):
            terms = self._terms(walked, date, strikes)
            if rule is not None and rule[date, _TYPICAL]:
                credit = self.schedule[date, _CREDIT]
                _exercise(*terms, rule[date], credit, waiting, paid, hedge, stopped)
            _hedge(*terms, self.lookback, walked.gains[date], 1.0, hedge)
        held = self._payoff(walked, last, strikes)
        return np.array([paid + waiting * held, stopped + waiting * hedge, held, hedge])

    def _strikes(self, walked: Walked, date: int, strikes: Floats) -> Floats:
        if self.lookback:
            return np.maximum(walked.highest[date], self.strike, out=strikes)
        strikes.fill(self.strike)
        return strikes

    def _terms(
        self, walked: Walked, date: int, strikes: Floats
    ) -> tuple[float, Floats, Floats, Floats, Floats]:
        state = walked.prices[date], self._strikes(walked, date, strikes), walked.volatility[date]
        return self.sign, self.schedule[date], *state

    def _payoff(self, walked: Walked, date: int, strikes: Floats) -> Floats:
        gap = self.sign * (walked.prices[date] - self._strikes(walked, date, strikes))
        return self.schedule[date, _DISCOUNT] * np.maximum(gap, 0.0)


def schedule_to(grid: Grid, maturity: float) -> Floats:
    """What a contract that expires on one of the grid's dates needs to know of each date."""
    times = grid.times[: np.searchsorted(grid.times, maturity) + 1]
    scale, paid = (
        table[grid.dated[: len(times)]].mean(axis=1) for table in (grid.scale, grid.paid)
    )
    discount, forward = grid.simulation.markets[0].discount(times), scale * (1 - paid)
    columns = np.zeros((7, len(times)))
    columns[_DISCOUNT], columns[_ROOT_TIME] = discount, np.sqrt(maturity - times)
    columns[_CARRY] = np.log(forward[-1] / forward)
    # The price expected at the next date is a line in this date's.
    columns[_NEXT_SLOPE, :-1] = scale[1:] / scale[:-1]
    columns[_NEXT_SHIFT, :-1] = -scale[1:] * np.diff(paid)
    columns[_NEXT_DISCOUNT, :-1] = discount[1:] / discount[:-1]
    # Near the boundary, waiting is worth a square of the distance to it. So a holder who looks only
    # on dates loses the variance of a random walk's overshoot, a quarter of one date's carry.
    # Exercise at a dividend is on time.
    spaced = np.diff(times) > 2 * INSTANT
    columns[_CREDIT, 1:-1] = 0.25 * (spaced[1:] & spaced[:-1])
    return np.ascontiguousarray(columns.T)


@compiled
def _hedge(
    sign: float,
    today: Floats,
    prices: Floats,
    strikes: Floats,
    volatility: Floats,
    lookback: bool,
    gains: Floats,
    weight: float,
    total: Floats,
) -> None:
    """Add `weight` times the gain of a rough delta hedge. Any delta leaves the mean as it is."""
    carry, root, weight = today[_CARRY], today[_ROOT_TIME], weight * today[_DISCOUNT]
    for i in range(len(prices)):
        deviation, size = volatility[i] * root, abs(prices[i]) + strikes[i]
        gap = 2 * (prices[i] - strikes[i]) + (0.0 if lookback else carry * size)
        t = min(max(gap / (2.75 * size * deviation) + 0.18 * deviation, -1.0), 1.0)
        # Close to 2 Φ(2.75 t) − 1.
        odd = t * (35 + t * t * (-35 + t * t * (21 - 5 * t * t))) / 16
        delta = odd + 0.4 * deviation * (1 + odd) if lookback else 0.5 * (odd + sign)
        total[i] += weight * delta * gains[i]


@compiled
def _carry(sign: float, today: Floats, price: float, strike: float) -> float:
    """What exercise now is worth over exercise on the next date, come what may."""
    later = today[_NEXT_SLOPE] * price + today[_NEXT_SHIFT] - strike
    return sign * (price - strike - today[_NEXT_DISCOUNT] * later)


@compiled
def _may_exercise(sign: float, today: Floats, price: float, strike: float) -> bool:
    return sign * (price - strike) > 0 and _carry(sign, today, price, strike) > 1e-12 * strike


@compiled
def _place(price: float, strike: float, deviation: float) -> tuple[int, tuple[float, float, float]]:
    """The first of the three quadratic B-splines that act at this depth, and their values."""
    gap = abs(price - strike)
    place = min(_PIECES * gap / (gap + (abs(price) + strike) * deviation), _PIECES - 1e-9)
    piece = int(place)
    u = place - piece
    return piece, (0.5 * (1 - u) ** 2, 0.5 + u * (1 - u), 0.5 * u * u)


@compiled
def _accumulate(
    sign: float,
    today: Floats,
    prices: Floats,
    strikes: Floats,
    volatility: Floats,
    typical: float,
    value: Floats,
    normal: Floats,
    right: Floats,
) -> int:
    """Add the normal equations of the gain from waiting, and count the paths that entered."""
    count = 0
    for i in range(len(prices)):
        if _may_exercise(sign, today, prices[i], strikes[i]):
            deviation = volatility[i] * today[_ROOT_TIME]
            piece, (a, b, c) = _place(prices[i], strikes[i], deviation)
            w = (volatility[i] - typical) / (volatility[i] + typical)
            gain = value[i] / today[_DISCOUNT] - sign * (prices[i] - strikes[i])
            gain /= (abs(prices[i]) + strikes[i]) * deviation
            terms = a, a * w, a * w * w, b, b * w, b * w * w, c, c * w, c * w * w
            first = np.uint64(_POWERS * piece)
            for j in range(np.uint64(3 * _POWERS)):
                right[first + j] += terms[j] * gain
                for k in range(np.uint64(3 * _POWERS)):
                    normal[first + j, first + k] += terms[j] * terms[k]
            count += 1
    return count


@compiled
def _exercise(
    sign: float,
    today: Floats,
    prices: Floats,
    strikes: Floats,
    volatility: Floats,
    rule: Floats,
    credit: float,
    waiting: Floats,
    paid: Floats,
    hedge: Floats,
    stopped: Floats,
) -> None:
    """Stop the `waiting` paths that the rule exercises, noting their payoff and their hedge."""
    typical = rule[_TYPICAL]
    for i in range(len(prices)):
        if waiting[i] and _may_exercise(sign, today, prices[i], strikes[i]):
            piece, (a, b, c) = _place(prices[i], strikes[i], volatility[i] * today[_ROOT_TIME])
            w, j = (volatility[i] - typical) / (volatility[i] + typical), _POWERS * piece
            gain = 0.0
            for k in range(j + _POWERS - 1, j - 1, -1):
                gain = w * gain + a * rule[k] + b * rule[k + _POWERS] + c * rule[k + 2 * _POWERS]
            if gain < 0:
                waiting[i], stopped[i] = 0.0, hedge[i]
                late = credit * _carry(sign, today, prices[i], strikes[i])
                paid[i] = today[_DISCOUNT] * (sign * (prices[i] - strikes[i]) + late)
