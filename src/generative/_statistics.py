"""The statistics behind the stylized facts, on log returns shaped (paths, days).

Each takes NumPy arrays or torch tensors alike, so a generator is trained on the very statistics
by which it is scored. `points` says where a curve is taken: lags, levels or horizons.
"""

import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from . import _loops

type Array = Any

WEEK = 5
_TINY = 1e-30


def _library(x: Array) -> Any:
    return np if isinstance(x, np.ndarray) else sys.modules["torch"]


def _like(values: np.ndarray, x: Array) -> Array:
    return _library(x).asarray(values.copy(), dtype=x.dtype, device=x.device)


def _centred(x: Array) -> Array:
    return x - x.mean(-1)[..., None]


def _looped(loop: Callable, adjoint: Callable, points: np.ndarray, *series: Array) -> Array:
    if isinstance(series[0], np.ndarray):
        # Numba would compile the loop again for a strided or a read-only array.
        return loop(*(np.require(each, requirements=["C", "W"]) for each in series), points)
    from ._differentiable import Differentiable

    return Differentiable.apply(loop, adjoint, points, *series)


def _lagged_correlation(earlier: Array, later: Array | None, lags: np.ndarray) -> Array:
    """corr(earlier[t], later[t + lag]), with each sum divided by the whole length."""

    def unit(x: Array) -> Array:
        x = _centred(x)
        return x * ((x * x).sum(-1)[..., None] + _TINY) ** -0.5

    first = unit(earlier)
    second = first if later is None else unit(later)
    return _looped(_loops.lagged_products, _loops.lagged_products_adjoint, lags, first, second)


def autocorrelation(returns: Array, points: np.ndarray) -> Array:
    """Of the returns, by lag."""
    return _lagged_correlation(returns, None, points)


def tails(returns: Array, points: np.ndarray) -> Array:
    """The returns' quantiles at these levels, interpolated as by `numpy.quantile`."""
    last = returns.shape[-1] - 1
    below, share = np.divmod(points * last, 1)
    ranks = np.stack([below, np.minimum(below + 1, last)]).astype(int)
    if isinstance(returns, np.ndarray):
        ends = np.sort(returns)[..., ranks]
    else:
        # On a CPU, NumPy sorts several times faster than torch.
        order = returns.detach().cpu().numpy().argsort()[..., ranks.ravel()]
        ends = returns.gather(-1, _like(order, returns).long()).unflatten(-1, ranks.shape)
    return ends[..., 0, :] + _like(share, returns) * (ends[..., 1, :] - ends[..., 0, :])


def clustering(returns: Array, points: np.ndarray) -> Array:
    """The autocorrelation of absolute returns, by lag."""
    return _lagged_correlation(abs(returns), None, points)


def leverage(returns: Array, points: np.ndarray) -> Array:
    """The correlation of a return with the squared return so many days later."""
    return _lagged_correlation(returns, returns * returns, points)


def coarse_fine(returns: Array, points: np.ndarray) -> Array:
    """The correlation of a week's summed absolute returns with a later week's absolute return."""
    weeks = returns[:, : returns.shape[1] // WEEK * WEEK].reshape(len(returns), -1, WEEK)
    return _lagged_correlation(abs(weeks).sum(-1), abs(weeks.sum(-1)), points)


def variance_ratio(returns: Array, points: np.ndarray) -> Array:
    """Lo and MacKinlay's unbiased ratio, from overlapping sums of so many days."""
    days, moves = returns.shape[-1], _centred(returns)
    level = moves.cumsum(-1)
    ratios = []
    for span in points.tolist():
        sums = level[..., span:] - level[..., :-span]
        squares = (sums * sums).sum(-1) + level[..., span - 1] ** 2
        ratios.append(squares / (span * (days - span + 1) * (1 - span / days)))
    return _library(returns).stack(ratios, -1) * (days - 1) / (moves * moves).sum(-1)[..., None]


def rescaled_range(returns: Array, points: np.ndarray) -> Array:
    """ln of the mean R/S over blocks of so many days. Blocks in which nothing moves are skipped."""
    sums = _looped(_loops.range_sums, _loops.range_sums_adjoint, points, returns) + _TINY
    return _library(returns).log(sums[..., 0] / sums[..., 1])


def hurst(ranges: Array, points: np.ndarray) -> Array:
    """The slope of `rescaled_range` against ln of the blocks' length."""
    spans = _centred(np.log(points))
    return ranges @ _like(spans / (spans @ spans), ranges)


def tail_index(returns: np.ndarray) -> np.ndarray:
    """Hill's estimate from the largest 5% of the absolute deviations from the mean."""
    count = max(returns.shape[-1] // 20, 5)
    largest = np.log(np.sort(abs(_centred(returns)))[..., -count - 1 :] + _TINY)
    return 1 / np.maximum((largest[..., 1:] - largest[..., :1]).mean(-1), 1e-3)
