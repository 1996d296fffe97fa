"""What put-call parity, call − put = discount × (forward − strike), says at each maturity."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from calib.pricing import Flags, Floats, Ints, black_implied_vol

from ._chain import Chain, same_as_next

_NEAR_THE_MONEY = 8
# More pairs than this at one maturity say no more about its rate, so they are thinned evenly.
_MOST_PAIRS = 80
_EACH_WING = 3
_MAD_TO_SD = 1.4826
_TUKEY = 4.685
_ROUNDING = 1e-9


@dataclass(frozen=True)
class Estimates:
    """Values at rising maturities, with their standard errors."""

    maturity: Floats
    value: Floats
    error: Floats

    def __len__(self) -> int:
        return len(self.maturity)

    def __getitem__(self, rows: Flags | Ints | slice) -> "Estimates":
        return Estimates(self.maturity[rows], self.value[rows], self.error[rows])

    def __or__(self, other: "Estimates") -> "Estimates":
        """Those of both; at a maturity that both have, the first's."""
        pairs = zip(vars(self).values(), vars(other).values(), strict=True)
        both = Estimates(*map(np.concatenate, pairs))
        return both[np.unique(both.maturity, return_index=True)[1]]


NOTHING = Estimates(np.empty(0), np.empty(0), np.empty(0))


def _edges(groups: np.ndarray) -> Ints:
    """Where each of the sorted groups starts, and where the last ends."""
    is_edge = np.ones(len(groups) + 1, dtype=bool)
    is_edge[1:-1] = groups[1:] != groups[:-1]
    return np.flatnonzero(is_edge)


def medians(values: Floats, groups: np.ndarray) -> Floats:
    """The median of each group, in the groups' sorted order, ignoring NaN."""
    if (groups[1:] < groups[:-1]).any():
        order = np.argsort(groups, kind="stable")
        groups, values = groups[order], values[order]
    values = values.copy()
    edges = _edges(groups)
    for start, end in pairwise(edges.tolist()):
        values[start:end].sort()
    starts = edges[:-1]
    count = np.add.reduceat(~np.isnan(values), starts, dtype=np.int64)
    return (values[starts + np.maximum(count - 1, 0) // 2] + values[starts + count // 2]) / 2


def group_median(values: Floats, groups: np.ndarray) -> Floats:
    """For each value, the median of its group."""
    return medians(values, groups)[np.unique(groups, return_inverse=True)[1]]


def _places(groups: np.ndarray) -> tuple[Ints, Ints]:
    """For sorted groups: each entry's place in its group, and the size of that group."""
    edges = _edges(groups)
    size = np.diff(edges)
    return np.arange(len(groups)) - np.repeat(edges[:-1], size), np.repeat(size, size)


def pairs(chain: Chain, rows: Flags) -> tuple[Ints, Ints]:
    """Calls among `rows` and their puts, by maturity and strike."""
    order = chain.by_strike(rows)
    matched = same_as_next(order, chain.maturity, chain.is_american, chain.strike)
    matched &= chain.is_call[order[1:]] & ~chain.is_call[order[:-1]]
    return order[1:][matched], order[:-1][matched]


def _spread(chain: Chain, rows: Ints) -> Floats:
    return np.nan_to_num(chain.ask[rows] - chain.bid[rows])


def _long_slopes(maturity: np.ndarray, strike: Floats, gap: Floats) -> Floats:
    """The fall of call − put from each strike to the one half a chain away."""
    place, size = _places(maturity)
    far = np.arange(len(place)) - place + (place + size // 2) % size
    with np.errstate(divide="ignore", invalid="ignore"):
        return (gap - gap[far]) / (strike[far] - strike)


def typical_slope(chain: Chain) -> float:
    """About 1 if strikes and prices are in the same units; NaN without pairs."""
    calls, puts = pairs(chain, chain.listed & (chain.mid > 0))
    gap = chain.mid[calls] - chain.mid[puts]
    slopes = _long_slopes(chain.maturity[calls], chain.strike[calls], gap)
    slopes = slopes[np.isfinite(slopes)]
    return float(np.median(slopes)) if slopes.size else np.nan


def rates(chain: Chain, calls: Ints, puts: Ints) -> Estimates:
    """Zero rates from European pairs: Tukey's regression, started from a median of slopes."""
    place, size = _places(chain.maturity[calls])
    used = (size > 1) & (place % -(-size // _MOST_PAIRS) == 0)
    if not used.any():
        return NOTHING
    calls, puts = calls[used], puts[used]
    maturity, group, count = np.unique(
        chain.maturity[calls], return_inverse=True, return_counts=True
    )
    strike, gap = chain.strike[calls], chain.mid[calls] - chain.mid[puts]
    spread = np.hypot(_spread(chain, calls), _spread(chain, puts))
    typical = medians(spread, group)
    width = np.where(typical[group] > 0, np.maximum(spread, typical[group] / 4), 1.0)

    def total(values: Floats) -> Floats:
        return np.bincount(group, values, len(maturity))

    discount = medians(_long_slopes(group, strike, gap), group)
    residual = gap + discount[group] * strike
    residual -= medians(residual, group)[group]
    floor = np.where(typical > 0, 0.1, _ROUNDING * medians(strike, group))
    with np.errstate(divide="ignore", invalid="ignore"):
        for _ in range(3):
            scale = np.maximum(_MAD_TO_SD * medians(np.abs(residual) / width, group), floor)
            closeness = 1 - (residual / (_TUKEY * scale[group] * width)) ** 2
            weight = (np.maximum(closeness, 0) / width) ** 2
            x, y = (v - (total(weight * v) / total(weight))[group] for v in (strike, gap))
            discount = -total(weight * x * y) / total(weight * x * x)
            residual = y + discount[group] * x
        # One market maker quotes all the strikes, so more of them do not average errors away.
        error = scale * np.sqrt(count / total(weight * x * x))
        # Two or three strikes cannot show their own scatter.
        error *= np.where((count < 4) & (typical > 0), 10, 1)
        found = Estimates(maturity, -np.log(discount) / maturity, error / discount / maturity)
    return found[np.isfinite(found.value) & np.isfinite(found.error)]


def near_the_money(chain: Chain, calls: Ints, puts: Ints) -> tuple[Ints, Ints]:
    """The few pairs of each maturity whose call and put cost most nearly the same."""
    order = np.lexsort([np.abs(chain.mid[calls] - chain.mid[puts]), chain.maturity[calls]])
    nearest = order[_places(chain.maturity[calls[order]])[0] < _NEAR_THE_MONEY]
    return calls[nearest], puts[nearest]


def forwards(chain: Chain, prices: Floats, discount: Floats, calls: Ints, puts: Ints) -> Estimates:
    """Log forwards from pairs, given European `prices` and a `discount` for every row."""
    each = chain.strike[calls] + (prices[calls] - prices[puts]) / discount[calls]
    calls, puts, each = calls[each > 0], puts[each > 0], each[each > 0]
    maturity, group, count = np.unique(
        chain.maturity[calls], return_inverse=True, return_counts=True
    )
    forward = medians(each, group)
    scatter = _MAD_TO_SD * medians(np.abs(each - forward[group]), group)
    spread = medians(np.hypot(_spread(chain, calls), _spread(chain, puts)), group)
    error = np.hypot(scatter, spread / (2 * count)) / np.sqrt(count) / forward
    return Estimates(maturity, np.log(forward), np.maximum(error, _ROUNDING))


def wings(chain: Chain, rows: Flags) -> Ints:
    """Where puts stop and calls begin: a few of each for every maturity that has no pairs."""
    order = chain.by_strike(rows)
    is_call = chain.is_call[order]
    turns = np.flatnonzero(~is_call[:-1] & is_call[1:])
    turns = turns[(turns >= _EACH_WING - 1) & (turns < len(order) - _EACH_WING)]
    window = order[turns[:, None] + np.arange(1 - _EACH_WING, 1 + _EACH_WING)]
    maturity = chain.maturity[window]
    whole = (chain.is_call[window] == (np.arange(2 * _EACH_WING) >= _EACH_WING)).all(axis=1)
    apart = (np.diff(chain.strike[window]) > 0).all(axis=1)
    return window[whole & apart & (maturity[:, 0] == maturity[:, -1])]


def forwards_from_wings(chain: Chain, prices: Floats, discount: Floats, rows: Ints) -> Estimates:
    """Log forwards at which the volatilities of puts and of calls lie on one parabola."""
    price, strike, maturity = prices[rows], chain.strike[rows], chain.maturity[rows]
    inner = slice(_EACH_WING - 1, _EACH_WING + 1)
    forward = strike[:, inner].mean(axis=1, keepdims=True)
    x = (strike - forward) / np.ptp(strike, axis=1, keepdims=True)
    forward += np.diff(price[:, inner] / discount[rows][:, inner])
    parabola = np.stack([np.ones_like(x), x, x * x], axis=-1)
    off_parabola = np.eye(2 * _EACH_WING) - parabola @ np.linalg.pinv(parabola)

    def misfit(forward: Floats) -> Floats:
        is_call = chain.is_call[rows]
        volatility = black_implied_vol(price, is_call, forward, strike, maturity, discount[rows])
        return np.einsum("eij,...ej->...ei", off_parabola, volatility)

    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        for _ in range(4):
            residual, moved = misfit(np.stack([forward, forward * (1 + 1e-6)]))
            slope = (moved - residual) / 1e-6
            information = (slope * slope).sum(axis=1)
            forward *= np.exp(-(slope * residual).sum(axis=1) / information)[:, None]
        scatter = np.sqrt((residual * residual).sum(axis=1) / information)
        spread = np.median(_spread(chain, rows), axis=1) / forward[:, 0]
        error = np.maximum(np.hypot(2 * scatter, spread / 4), _ROUNDING)
        found = Estimates(maturity[:, 0], np.log(forward[:, 0]), error)
    return NOTHING | found[np.isfinite(found.value) & np.isfinite(found.error)]
