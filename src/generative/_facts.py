"""The nine stylized facts of log returns, each as a curve and one number for every path."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from calib.pricing import Floats
from calib.runtime import InputError, require

from . import _statistics as statistics
from ._passages import passage_counts

FEWEST_DAYS = 60
_MOVE = 0.1
PEERS = 16
_WARPED_POINTS = 100
_BLOCK_VALUES = 250_000


@dataclass(frozen=True)
class Fact:
    """The words for one stylized fact.

    Attributes
    ----------
    x, y
        The axes of its curve.
    summary
        What its one number a path is.
    markets
        What real markets show.
    """

    title: str
    x: str
    y: str
    summary: str
    markets: str


FACTS = {
    "autocorrelation": Fact(
        "Autocorrelation", "lag", "correlation of returns", "autocorrelation at lag 1", "about 0"
    ),
    "tails": Fact(
        "Fat tails", "quantile", "log return", "Hill's tail index of the largest 5%", "2 to 4"
    ),
    "clustering": Fact(
        "Volatility clustering",
        "lag",
        "correlation of |returns|",
        "mean autocorrelation of absolute returns, lags 1 to 20",
        "positive, slow to fade",
    ),
    "leverage": Fact(
        "Leverage",
        "lag",
        "return with later square",
        "mean correlation of a return with later squared returns, lags 1 to 10",
        "negative",
    ),
    "coarse_fine": Fact(
        "Coarse-fine volatility",
        "lead of fine, in blocks of 5",
        "correlation",
        "lead of summed absolute returns (fine) over the absolute sum (coarse), to 3 blocks of 5",
        "not 0: on stock indices, negative",
    ),
    "gain_loss": Fact(
        "Gain-loss asymmetry",
        "steps waited",
        "share past −10% less +10%",
        "ln of the typical wait for +10% over that for −10%",
        "positive: losses come sooner",
    ),
    "variance_ratio": Fact(
        "Variance ratio", "steps summed", "ratio", "variance ratio at 10 steps", "near 1"
    ),
    "hurst": Fact(
        "Long memory",
        "steps in a block",
        "ln rescaled range",
        "Hurst exponent, by rescaled range",
        "a little over 0.5",
    ),
    "diversity": Fact(
        "Diversity",
        "generated paths, nearest first",
        "DTW distance",
        "mean time-warped (DTW) distance to generated paths",
        "as far from them as they are from each other",
    ),
}

CURVES: dict[str, Callable[[statistics.Array, np.ndarray], statistics.Array]] = {
    "autocorrelation": statistics.autocorrelation,
    "tails": statistics.tails,
    "clustering": statistics.clustering,
    "leverage": statistics.leverage,
    "coarse_fine": statistics.coarse_fine,
    "variance_ratio": statistics.variance_ratio,
    "hurst": statistics.rescaled_range,
}


@dataclass(frozen=True, eq=False)
class Measurement:
    """One fact on some paths: `curves` (paths, points) at `points`, and `summary` (paths,)."""

    points: np.ndarray
    curves: Floats
    summary: Floats


def checked_returns(returns: ArrayLike, fewest: int = FEWEST_DAYS) -> Floats:
    """Log returns as (paths, days). A short, constant or incomplete series is refused."""
    try:
        values = np.atleast_2d(np.asarray(returns, dtype=float))
    except (TypeError, ValueError):
        raise InputError("Log returns must be numbers, shaped (days,) or (paths, days).") from None
    if values.ndim != 2 or not len(values):
        raise InputError(f"Log returns are shaped (days,) or (paths, days), not {values.shape}.")
    if values.shape[1] < fewest:
        raise InputError(
            f"The series is too short: it has {values.shape[1]:,} returns, and {fewest} are needed."
        )
    require(np.isfinite(values), "A log return is {}. Drop missing values first.", values)
    # The log returns of steady growth differ by rounding alone.
    require(
        np.ptp(values, axis=1) > 1e-12,
        "The series is constant: every return is {:.3g}, so it has no statistics.",
        values[:, 0],
    )
    return values


def checked_series(returns: ArrayLike, fewest: int = FEWEST_DAYS) -> Floats:
    """One series of log returns, as (days,). A table of one column will do."""
    values = checked_returns(np.squeeze(returns), fewest)
    if len(values) > 1:
        raise InputError(f"One series of log returns is needed, not an array of {values.shape}.")
    if values.min() > 0 and values.mean() > 0.1:
        raise InputError("These look like prices. Pass log returns: np.diff(np.log(prices)).")
    return values[0]


def curve_points(days: int) -> dict[str, np.ndarray]:
    """Where each of `CURVES` is taken, on paths of this length."""
    levels = np.array([0.001, 0.005, 0.01, 0.025, 0.05, 0.1])
    weeks = min(10, days // (4 * statistics.WEEK))
    spans = np.array([2, 5, 10, 50, 100])
    return {
        "autocorrelation": np.arange(1, min(20, days // 4) + 1),
        "tails": np.concatenate([levels, 1 - levels[::-1]]),
        "clustering": np.arange(1, min(100, days // 4) + 1),
        "leverage": np.arange(1, min(20, days // 4) + 1),
        "coarse_fine": np.arange(-weeks, weeks + 1),
        "variance_ratio": spans[spans <= days // 2],
        "hurst": np.geomspace(10, days // 2, 8).round().astype(int),
    }


def curve_facts(returns: Floats) -> dict[str, Measurement]:
    """The seven facts in `CURVES`, of checked returns."""
    points = curve_points(returns.shape[1])
    blocks = np.array_split(returns, min(len(returns), 1 + returns.size // _BLOCK_VALUES))
    curves = {
        name: np.concatenate([curve(block, points[name]) for block in blocks])
        for name, curve in CURVES.items()
    }
    lead, lag = curves["coarse_fine"], points["coarse_fine"]
    summaries = {
        "autocorrelation": curves["autocorrelation"][:, 0],
        "tails": np.concatenate([statistics.tail_index(block) for block in blocks]),
        "clustering": curves["clustering"][:, :20].mean(1),
        "leverage": curves["leverage"][:, :10].mean(1),
        "coarse_fine": lead @ (np.sign(lag) * (abs(lag) <= 3)) / 3,
        "variance_ratio": curves["variance_ratio"][:, 2],
        "hurst": statistics.hurst(curves["hurst"], points["hurst"]),
    }
    return {name: Measurement(points[name], curves[name], summaries[name]) for name in CURVES}


def stylized_facts(returns: ArrayLike, peers: ArrayLike | None = None) -> dict[str, Measurement]:
    """Measure the nine facts on every path, under the names in `FACTS`.

    Most statistics depend on a path's length, so compare paths of one length.

    Parameters
    ----------
    returns
        Log returns, (days,) or (paths, days), with at least 60 days.
    peers
        The paths from which diversity is measured: for a real series, the generated ones. By
        default it is measured from the other paths, and is NaN for a single one.
    """
    returns = checked_returns(returns)
    return all_facts(returns, returns, None if peers is None else checked_returns(peers, 2))


def all_facts(returns: Floats, moves: Floats, peers: Floats | None) -> dict[str, Measurement]:
    """The nine facts of checked returns. Gain-loss asymmetry and diversity are those of `moves`."""
    found = curve_facts(returns)
    found |= {"gain_loss": _gain_loss(moves), "diversity": _diversity(moves, peers)}
    return {name: found[name] for name in FACTS}


def _gain_loss(returns: Floats) -> Measurement:
    """The typical wait is the geometric mean of those that end within the horizon."""
    days = returns.shape[1]
    horizon = min(250, days // 2)
    waits = np.arange(1, horizon + 1)
    gains, losses = (
        passage_counts(np.multiply(sign, returns, order="C"), _MOVE, horizon) for sign in (1, -1)
    )
    # One more wait, of the whole horizon, keeps this finite on a path that never gets there.
    gain, loss = ((n @ np.log(waits) + np.log(horizon)) / (n.sum(1) + 1) for n in (gains, losses))
    return Measurement(waits, (losses - gains).cumsum(1) / (days - horizon + 1), gain - loss)


def _diversity(returns: Floats, peers: Floats | None) -> Measurement:
    """Distances between log prices, each taken at 100 evenly spaced days, as root mean squares."""
    from dtaidistance import dtw

    def outline(paths: Floats) -> Floats:
        days = np.linspace(0, paths.shape[1] - 1, _WARPED_POINTS).round().astype(int)
        return paths.cumsum(1).take(days, 1)

    own = peers is None
    others = returns[: PEERS + 1] if peers is None else peers[:PEERS]
    count, paths = len(others) - own, len(returns)
    if not count:
        return Measurement(np.ones(1), np.full((1, 1), np.nan), np.full(1, np.nan))
    series = np.ascontiguousarray(np.vstack([outline(others), outline(returns)]))
    block = (0, len(others)), (len(others), len(series))
    distances = dtw.distance_matrix_fast(series, block=block, compact=True, parallel=False)
    distances = np.reshape(distances, (len(others), paths)).T / np.sqrt(_WARPED_POINTS)
    if own:
        # A path skips itself if it is among the peers, and the last of them if it is not.
        skipped = np.minimum(np.arange(paths), count)[:, None]
        distances = distances[np.arange(count + 1) != skipped].reshape(paths, count)
    return Measurement(np.arange(1, count + 1), np.sort(distances), distances.mean(1))
