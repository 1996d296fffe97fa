"""The plain statements that open a report on forecasts."""

import pandas as pd

from calib.runtime import Finding

from .evaluation import Evaluation
from .forecaster import METHODS
from .scores import best_naive, covered

_LEARNED = ("arima", "lstm", "transformer")
_SIGNIFICANT, _TOLERATED = 0.05, 1.02
_COVERAGE = 0.85, 0.95


def forecast_findings(evaluation: Evaluation) -> list[Finding]:
    """How the default and the paper's models fare against the better naive method."""
    table, scores = evaluation.forecasts, evaluation.scores().set_index("method")
    naive = METHODS[best_naive(table)].title.lower()
    found = [_default(scores.loc["forecast"], naive, table["date"].nunique())]
    if evaluation.split == "random":
        detail = (
            "This is the paper's random split. Training holds other options of each test day, and "
            "windows that contain the test closes. Use the split by date to judge a method."
        )
        found.insert(0, Finding("caution", "These scores leak.", detail))
    return [*found, *_paper(scores, naive), _intervals(table)]


def _test(score: pd.Series) -> str:
    if pd.isna(score["dm_p_value"]):
        return "no Diebold-Mariano test is possible"
    return f"Diebold-Mariano {score['dm_statistic']:+.1f}, p = {score['dm_p_value']:.2g}"


def _default(score: pd.Series, naive: str, days: int) -> Finding:
    ratio = score["mse_ratio"]
    detail = (
        f"Its MSE is {score['mse']:.3g}, or {ratio:.2f} times that of {naive}, the better naive "
        f"method, over {int(score['rows']):,} closes on {days} days ({_test(score)})."
    )
    if ratio > _TOLERATED:
        return Finding("caution", "The default loses to a naive method.", detail)
    if ratio < 1 and score["dm_statistic"] < 0 and score["dm_p_value"] < _SIGNIFICANT:
        return Finding("good", "The default beats both naive methods.", detail)
    return Finding("note", "The default is not clearly better than a naive method.", detail)


def _paper(scores: pd.DataFrame, naive: str) -> list[Finding]:
    learned = scores[scores.index.isin(_LEARNED)]
    if learned.empty:
        return []
    each = "; ".join(
        f"{METHODS[name].title} {score['mse_ratio']:.2f} ({_test(score)})"
        for name, score in learned.iterrows()
    )
    detail = f"MSE as a multiple of that of {naive}: {each}."
    losers = [METHODS[name].title.split()[-1] for name in learned.index[learned["mse_ratio"] > 1]]
    if not losers:
        return [Finding("note", "The paper's models do not lose to a naive method here.", detail)]
    *others, last = losers
    subject = f"{', '.join(others)} and {last} lose" if others else f"{last} loses"
    return [Finding("caution", f"The paper's {subject} to a naive method.", detail)]


def _intervals(table: pd.DataFrame) -> Finding:
    inside = covered(table)
    daily, (low, high) = inside.groupby(table["date"]).mean(), _COVERAGE
    return Finding(
        "good" if low <= inside.mean() <= high else "caution",
        f"The default's 90% intervals hold {inside.mean():.1%} of the closes.",
        f"Misses come together: on the worst day, {daily.idxmin():%Y-%m-%d}, they hold "
        f"{daily.min():.0%}. They were calibrated without these closes.",
    )
