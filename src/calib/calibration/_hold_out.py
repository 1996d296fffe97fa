"""Validation: refit without some quotes, and see whether the intervals hold them."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from calib.market import Quotes
from calib.pricing import Flags
from calib.runtime import Finding, InputError, progress, unknown_name

from ._book import Book
from ._calibration import Calibration
from ._findings import INTERNAL
from ._fit import Fit
from ._predict import predict

HOLD_OUTS = ("strikes", "expiries", "wings")
_STRIKE_FOLDS, _MOST_EXPIRY_FOLDS = 3, 16
_WING = 2.0  # at-the-money standard deviations
_DRAWS = 500


def _folds(problem: Calibration, kind: str) -> Iterator[tuple[str, Flags]]:
    """Each fold's name, and which of the fitted quotes it holds out."""
    maturity, deviations = problem.scales.maturity, problem.scales.deviations
    if kind == "strikes":
        order = pd.Series(deviations).groupby(maturity).rank(method="dense").to_numpy()
        yield from ((f"strikes {i + 1}", order % _STRIKE_FOLDS == i) for i in range(_STRIKE_FOLDS))
    elif kind == "wings":
        yield from [("put wing", deviations < -_WING), ("call wing", deviations > _WING)]
    else:
        # Options that settle at the open and at the close of one day go out together.
        expiries = problem.data.expiries
        days = np.cumsum(np.diff(expiries, prepend=-1) > 0.5 / 365) - 1
        fold = days[np.searchsorted(expiries, maturity)] % _MOST_EXPIRY_FOLDS
        yield from ((f"expiries {i + 1}", fold == i) for i in np.unique(fold))


def check_hold_out(problem: Calibration, kind: str) -> None:
    """Refuse a hold-out that these quotes do not allow."""
    if kind not in HOLD_OUTS:
        raise unknown_name("There is no hold-out", kind, HOLD_OUTS)
    if not isinstance(problem.data, Book):
        raise InputError("A price matrix has no strikes or expiries to hold out.")
    if not any(held.any() and not held.all() for _, held in _folds(problem, kind)):
        raise InputError(f"These quotes have too few {kind} to hold any out.")


@dataclass(frozen=True)
class HoldOut:
    """The result of `hold_out`.

    Attributes
    ----------
    quotes
        The quotes that were held out, each with its `fold` and its predicted interval.
    shifts
        For each fold, how far each parameter moved, in the full fit's standard deviations.
    converged
        Whether every refit did.
    """

    kind: str
    quotes: pd.DataFrame
    shifts: pd.DataFrame
    converged: bool

    @property
    def scores(self) -> pd.DataFrame:
        """`quotes`, with each one's coverage, half-width and interval score in vol points."""
        rows = self.quotes
        low, high, mid = (rows[name] for name in ("price_q05", "price_q95", "mid"))
        covered = mid.between(low, high)
        if "implied_vol_q05" in rows:
            low, high = 100 * rows["implied_vol_q05"], 100 * rows["implied_vol_q95"]
            mid = 100 * rows["implied_vol"]
        missed = np.maximum(low - mid, 0) + np.maximum(mid - high, 0)
        return rows.assign(
            covered=covered, half_width=(high - low) / 2, score=high - low + 20 * missed
        )

    def by(self, column: str) -> pd.DataFrame:
        """Coverage, median half-width and mean interval score for each value of a column."""
        measures = {
            "quotes": ("covered", "size"),
            "coverage": ("covered", "mean"),
            "half_width": ("half_width", "median"),
            "interval_score": ("score", "mean"),
        }
        return self.scores.groupby(column).agg(**measures)

    @property
    def summary(self) -> Mapping[str, Any]:
        """The pooled figures, with the coverage's standard error over whole expiries."""
        scores, expiries = self.scores, self.by("maturity")
        moved = self.shifts.abs().max()
        return {
            "kind": self.kind,
            "quotes": len(scores),
            "coverage": scores["covered"].mean(),
            "coverage_error": clustered_error(expiries),
            "half_width": scores["half_width"].median(),
            "interval_score": scores["score"].mean(),
            "worst_maturity": expiries["coverage"].idxmin(),
            "worst_coverage": expiries["coverage"].min(),
            "largest_shifts": moved.to_dict(),
        }

    def finding(self) -> Finding:
        found, unit = self.summary, "vol points" if "implied_vol_q05" in self.quotes else "in price"
        detail = (
            f"90% intervals hold {found['coverage']:.0%} ± {found['coverage_error']:.0%} of "
            f"{found['quotes']:,} quotes, at a median half-width of "
            f"{found['half_width']:.2g} {unit}. "
            f"The worst expiry, at {found['worst_maturity']:.3g} years, has "
            f"{found['worst_coverage']:.0%}."
        )
        if found["largest_shifts"]:
            name, shift = max(found["largest_shifts"].items(), key=lambda item: item[1])
            detail += f" {name} moves most, by {shift:.1f} standard deviations."
        detail += "" if self.converged else " Not every refit converged."
        level: Any = "good" if found["coverage"] >= 0.75 and self.converged else "caution"
        return Finding(level, f"Held-out {self.kind}:", detail)

    def _repr_html_(self) -> str:
        from calib.runtime import card

        return card("Hold-out", self.finding(), self.by("maturity"))

    def __repr__(self) -> str:
        return str(self.finding())


def clustered_error(groups: pd.DataFrame) -> float:
    """The standard error of pooled `coverage`, when only whole groups are independent."""
    shares = groups["quotes"] / groups["quotes"].sum()
    gaps = shares * (groups["coverage"] - shares @ groups["coverage"])
    return float(np.sqrt((gaps**2).sum() * len(groups) / max(len(groups) - 1, 1)))


def subset(problem: Calibration, kept: Flags) -> Calibration:
    """The same declaration on some of the fitted quotes."""
    quotes, book = problem.quotes, problem.data
    assert isinstance(quotes, Quotes) and isinstance(book, Book)
    model, noise, carry = problem.declared
    return Calibration(model, replace(quotes, table=book.table[kept]), noise, carry, trim=False)


def hold_out(
    fit: Fit, kind: str = "expiries", *, seed: int = 0, cores: int | None = None
) -> HoldOut:
    """Refit without each fold of quotes in turn, and predict that fold.

    Parameters
    ----------
    kind
        ``"strikes"``: every third strike. ``"expiries"``: one expiry, or of over 16 every 16th.
        ``"wings"``: the puts, then the calls, beyond two standard deviations from the money.
    """
    problem, book = fit.problem, fit.problem.data
    check_hold_out(problem, kind)
    assert isinstance(book, Book)
    folds = [(name, held) for name, held in _folds(problem, kind) if held.any() and not held.all()]
    whole = fit.summary[~fit.summary.index.str.startswith(INTERNAL)]
    parts, shifts, converged = [], {}, True
    with progress(f"Holding out {kind}", len(folds)) as advance:
        for name, held in folds:
            refit = subset(problem, ~held).fit(seed=seed, cores=cores, predictive=False)
            rows = Book(book.table[held], book.market)
            predicted = predict(refit, rows, _DRAWS, np.random.default_rng(seed), greeks=False)
            predicted = predicted.rename(columns={"implied_vol": "predicted_vol"})
            parts.append(rows.table.join(predicted).assign(fold=name))
            # Vectors whose length follows the quotes are not comparable entry by entry.
            before, after = (each.idata["posterior"].data_vars for each in (fit, refit))
            same = [k for k in before if k in after and before[k].shape[2:] == after[k].shape[2:]]
            moved = (refit.summary["mean"] - whole["mean"]) / whole["sd"]
            shifts[name] = moved[moved.index.str.split("[").str[0].isin(same)].dropna()
            converged &= refit.diagnostics.converged
            advance(len(parts))
    return HoldOut(kind, pd.concat(parts), pd.DataFrame(shifts).T, converged)
