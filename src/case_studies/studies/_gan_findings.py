"""What the GAN study concludes from one series' runs, a table with a row for each."""

import pandas as pd
from scipy.stats import mannwhitneyu

from calib.runtime import Finding
from generative import FACTS, LOSSES

_LEVEL = 0.05
_OTHER_FACTS = (
    "autocorrelation",
    "tails",
    "clustering",
    "leverage",
    "coarse_fine",
    "variance_ratio",
)


def _families(runs: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    gans = runs[runs["method"].isin(LOSSES)]
    plain = gans["method"].map(lambda loss: LOSSES[loss][1] == "absolute")
    return gans[~plain], gans[plain]


def hurst_finding(name: str, runs: pd.DataFrame) -> Finding:
    """A rank test over trainings. One over paths would count a collapsed GAN's copies as many."""
    ours, others = (family["hurst"] for family in _families(runs))
    p_value = mannwhitneyu(ours, others, alternative="less").pvalue
    claim = f"{name}: the paper finds relativistic losses better on the Hurst exponent."
    detail = (
        f"The median gap from the real exponent is {ours.median():.3f} over {len(ours)} "
        f"relativistic trainings, and {others.median():.3f} over {len(others)} others "
        f"(one-sided Mann-Whitney p = {p_value:.3f})."
    )
    if p_value < _LEVEL:
        return Finding("good", f"{claim} We agree.", detail)
    return Finding("caution", f"{claim} This run does not show it.", detail)


def other_facts_finding(name: str, runs: pd.DataFrame) -> Finding:
    ours, others = _families(runs)
    differences = [
        f"{'better' if ours[fact].median() < others[fact].median() else 'worse'} on "
        + FACTS[fact].title.lower()
        for fact in _OTHER_FACTS
        if mannwhitneyu(ours[fact], others[fact]).pvalue < _LEVEL
    ]
    claim = f"{name}: the paper finds relativistic losses like the others on most other facts."
    detail = (
        f"Of the other six, at the 5% level, they are {', '.join(differences) or 'alike on all'}."
    )
    if 2 * len(differences) < len(_OTHER_FACTS):
        return Finding("good", f"{claim} We agree.", detail)
    return Finding("caution", f"{claim} We do not.", detail)


def collapse_finding(name: str, runs: pd.DataFrame) -> Finding:
    gans = pd.concat(_families(runs))
    count, low, high = gans["collapsed"].sum(), gans["collapse"].min(), gans["collapse"].max()
    return Finding(
        "caution" if count else "good",
        f"{name}: {count} of {len(gans)} trainings of the paper's GAN collapsed.",
        f"They score {low:.2f} to {high:.2f}, where independent paths score about "
        f"{gans['independent_collapse'].median():.2f}.",
    )


def default_finding(name: str, runs: pd.DataFrame) -> Finding:
    """`runs` has the rows of the training period and of the later one, if there is one."""
    distances = runs.groupby(["period", "method"])["distance"].median()

    def compared(period: str) -> str:
        ours, garch, bootstrap = distances[period][["causal", "garch", "bootstrap"]]
        return f"{ours:.4f}, against the bootstrap's {bootstrap:.4f} and GJR-GARCH's {garch:.4f}."

    detail = f"Its distance from the real facts is {compared('trained')}"
    if "later" in distances:
        detail += f" On the later period it is {compared('later')}"
    own, trained = runs.query("method == 'causal' and period == 'trained'"), distances["trained"]
    if (own["collapsed"] | own["copied"]).any():
        return Finding("failed", f"{name}: our default generator collapsed or copied.", detail)
    bars = {"the bootstrap's": trained["bootstrap"], "half of GJR-GARCH's": trained["garch"] / 2}
    missed = [bar for bar, distance in bars.items() if trained["causal"] > distance]
    headline = f"{name}: our default neither collapses nor copies"
    if missed:
        headline += f", but its distance is over {' and '.join(missed)}."
        return Finding("caution", headline, detail)
    return Finding("good", f"{headline}, and its distance is within {' and '.join(bars)}.", detail)
