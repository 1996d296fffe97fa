"""How far generated paths lie from a real series, and whether they repeat each other or copy it."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import ArrayLike

from calib.pricing import Floats
from calib.runtime import Finding, InputError

from ._facts import CURVES, FACTS, Measurement, checked_returns, checked_series, stylized_facts

_STRETCH = 250
_WINDOWS = 200
_ROWS = 2000


@dataclass(frozen=True)
class Likeness:
    """A median best correlation, beside that of independent paths of the same number and length.

    The independent paths are the same ones with a random sign on each day. That keeps their
    tails and clusters, which raise chance correlations too. A `value` above `limit` is flagged.
    """

    value: float
    independent: float
    limit: float

    @property
    def flagged(self) -> bool:
        return self.value > self.limit


@dataclass(frozen=True, eq=False, repr=False)
class Score:
    """Generated paths, judged against a real series.

    Attributes
    ----------
    real, generated
        The facts of the real windows, and of the paths.
    distances
        For seven facts, the root mean square gap between the two mean curves (for `hurst`, the
        two mean exponents), floored at the standard error of the paths' mean.
    distance
        Their geometric mean.
    """

    real: Mapping[str, Measurement]
    generated: Mapping[str, Measurement]
    distances: Mapping[str, float]
    distance: float
    collapse: Likeness
    copying: Likeness

    def row(self) -> dict[str, float]:
        """The figures, as one row of a table."""
        repeats = {"collapse": self.collapse.value, "copying": self.copying.value}
        return {"distance": self.distance, **self.distances, **repeats}

    def __repr__(self) -> str:
        return f"Score({', '.join(f'{name}={value:.3g}' for name, value in self.row().items())})"

    def findings(self) -> list[Finding]:
        """A failed finding for collapse and for copying. If neither, whether the facts match."""
        collapse, copying = (
            f"{each.value:.2f}, where independent paths score {each.independent:.2f}"
            for each in (self.collapse, self.copying)
        )
        collapse = f"A path's best correlation with another is typically {collapse}."
        copying = f"A stretch's best correlation with the real series is typically {copying}."
        failed = []
        if self.collapse.flagged:
            headline = "The generator has collapsed: its paths repeat each other."
            failed.append(Finding("failed", headline, collapse))
        if self.copying.flagged:
            failed.append(Finding("failed", "The generator copies the real series.", copying))
        headline = "The paths neither repeat each other nor copy the real series."
        return failed or [Finding("good", headline, f"{collapse} {copying}"), self._match()]

    def _match(self) -> Finding:
        missed = []
        for name, fact in FACTS.items():
            low, high = np.quantile(self.generated[name].summary, [0.01, 0.99])
            if not low <= self.real[name].summary.mean() <= high:
                missed.append(fact.title.lower())
        if missed:
            detail = "There the real value lies outside the middle 98% of the paths."
            return Finding("caution", f"The paths miss: {', '.join(missed)}.", detail)
        detail = "Each real value lies within the middle 98% of the paths."
        return Finding("good", "The paths reproduce all nine stylized facts.", detail)


def score(paths: ArrayLike, real: ArrayLike, trained_on: ArrayLike | None = None) -> Score:
    """Score log returns shaped (paths, days) against the windows of that length in `real`.

    Paths longer than `real` are cut to its length. Copying is judged against `trained_on`, which
    is `real` unless that is a later period.
    """
    real = checked_series(real)
    paths = checked_returns(checked_returns(paths)[:, : len(real)])
    if len(paths) < 2:
        raise InputError("Scoring needs two paths or more, shaped (paths, days).")
    source = real if trained_on is None else checked_series(trained_on)
    facts = stylized_facts(windows(real, paths.shape[1]), paths), stylized_facts(paths)
    gaps = distances(*facts)
    return Score(*facts, gaps, geometric_mean(gaps), collapse(paths), copying(paths, source))


def windows(real: Floats, days: int) -> Floats:
    """Up to 200 evenly spaced windows of a series, without any in which nothing moves."""
    every = sliding_window_view(real, days)
    chosen = every[np.linspace(0, len(every) - 1, min(len(every), _WINDOWS)).round().astype(int)]
    return chosen[np.ptp(chosen, axis=1) > 1e-12]


def distances(
    real: Mapping[str, Measurement], generated: Mapping[str, Measurement]
) -> dict[str, float]:
    """The floor keeps one lucky match from deciding a geometric mean."""
    found = {}
    for name in CURVES:
        ours, theirs = (
            facts[name].summary if name == "hurst" else facts[name].curves
            for facts in (generated, real)
        )
        gap = np.mean((ours.mean(0) - theirs.mean(0)) ** 2)
        found[name] = float(np.sqrt(max(gap, ours.var(0, ddof=1).mean() / len(ours))))
    return found


def geometric_mean(gaps: Mapping[str, float]) -> float:
    return float(np.prod(list(gaps.values())) ** (1 / len(gaps)))


def collapse(paths: Floats) -> Likeness:
    """The median over paths of the best correlation with another path."""

    def median_best(rows: Floats) -> float:
        rows, best = _unit(rows), []
        for start in range(0, len(rows), _ROWS):
            correlations = rows[start : start + _ROWS] @ rows.T
            np.fill_diagonal(correlations[:, start:], -1)
            best.append(correlations.max(1))
        return float(np.median(np.concatenate(best)))

    return _likeness(median_best(paths), median_best(_random_signs(paths)), paths.size)


def copying(paths: Floats, real: Floats) -> Likeness:
    """The median over paths of the best correlation of 250 of its days with any 250 real days.

    Each path's stretch starts on a different day, so that every part of a path is looked at.
    """
    span = min(_STRETCH, paths.shape[1], len(real))
    starts = np.linspace(0, paths.shape[1] - span, len(paths)).round().astype(int)
    stretches = sliding_window_view(paths, span, axis=1)[np.arange(len(paths)), starts]
    rows = _unit(np.vstack([stretches, _random_signs(stretches)]))
    every, best = sliding_window_view(real, span), np.full(len(rows), -1.0)
    for start in range(0, len(every), _ROWS):
        best = np.maximum(best, (rows @ _unit(every[start : start + _ROWS]).T).max(1))
    value, independent = np.median(best.reshape(2, -1), axis=1).tolist()
    return _likeness(value, independent, stretches.size)


def _likeness(value: float, independent: float, count: int) -> Likeness:
    return Likeness(value, independent, independent + 0.06 + 3 / count**0.5)


def _unit(rows: Floats) -> Floats:
    rows = rows - rows.mean(1, keepdims=True)
    return rows / (np.linalg.norm(rows, axis=1, keepdims=True) + 1e-12)


def _random_signs(rows: Floats) -> Floats:
    signs = np.random.default_rng(0).choice([-1.0, 1.0], rows.shape)
    return signs * (rows - rows.mean(1, keepdims=True))
