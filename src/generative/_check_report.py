"""The sections of a report that show a predictive check."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from calib.reporting import ACCENT, DATA, MODEL, MUTED, SERIES, Page, label, legend, panels

from ._check import BIAS, Check
from ._check_statistics import STATISTICS
from ._fact_figures import facts_figure

_NUMBERS = "Real", "p", "Adjusted p"


def add_check(page: Page, check: Check) -> None:
    """The statistics with their readings, their distributions and curves, and the repricing."""
    sources = [each for each in (check.posterior, check.generated) if each is not None]
    page.section("The history against the model's paths")
    page.text(
        f"Each of {len(check.posterior.values):,} risk-neutral paths takes one posterior draw and "
        "is as long as the history. A p-value is twice the share of paths that lie as far out as "
        "the history does. The adjusted one allows for testing every statistic, and rejects the "
        f"model at {check.level:g} or less. It is left out on the side where a risk premium would "
        "explain a gap."
    )
    page.table(_shown(check), _table_caption(check), dict.fromkeys(_NUMBERS, ".3f"))
    page.figure(
        _distributions(check),
        "Each statistic over the paths, without their outer 1%. The black line is the history.",
    )
    meanings = [(each.title, each.meaning) for each in STATISTICS.values()]
    page.table(pd.DataFrame(meanings, columns=["Statistic", "Meaning"]), folded="What each one is")
    page.section("The stylized facts behind the check")
    page.figure(
        facts_figure(check.real.facts, {each.name: each.facts for each in sources}),
        "The history against the mean and the middle 90% of the paths. For gain-loss asymmetry "
        "and diversity, every series is first given a mean of 0 and the model's volatility.",
    )
    if check.repriced is not None:
        _add_repricing(page, check.repriced)
    page.section("The history")
    page.items([f"The check uses {check.history}.", *check.history.notes])


def _table_caption(check: Check) -> str:
    caption = "Paths are given as their median, then the range of their middle 90%."
    if check.generated is None:
        return caption
    return (
        f"{caption} The {check.generated.name} generator learnt from past returns, not from "
        "options. It shows what a model of the history achieves, and does not enter the verdict."
    )


def _shown(check: Check) -> pd.DataFrame:
    table = check.table

    def band(prefix: str) -> list[str]:
        rows = table[[f"{prefix}_{name}" for name in ("median", "q05", "q95")]].to_numpy()
        return [f"{median:.3f} ({low:.3f}, {high:.3f})" for median, low, high in rows]

    columns = {
        "Statistic": [each.title for each in STATISTICS.values()],
        "Real": table["real"],
        "Model": band("model"),
        **({} if check.generated is None else {"Generator": band("generator")}),
        "p": table["p_value"],
        "Adjusted p": table["adjusted_p_value"],
        "Reading": table["reading"],
    }
    return pd.DataFrame(columns)


def _distributions(check: Check) -> Figure:
    figure, axes = panels(len(STATISTICS), columns=4, height=1.9)
    sources = [each for each in (check.posterior, check.generated) if each is not None]
    for column, (panel, words) in enumerate(zip(axes, STATISTICS.values(), strict=True)):
        for source, colour in zip(sources, SERIES, strict=False):
            values = source.values[:, column]
            counts, edges = np.histogram(values, 24, tuple(np.quantile(values, [0.005, 0.995])))
            heights = counts / counts.max()
            panel.stairs(heights, edges, fill=True, color=colour, alpha=0.45, label=source.name)
        panel.axvline(check.real.values[0, column], color=DATA, linewidth=1.5, label="real")
        panel.set_yticks([])
        panel.locator_params(axis="x", nbins=4)
        label(panel, words.title)
    legend(figure)
    return figure


def _add_repricing(page: Page, repriced: pd.DataFrame) -> None:
    page.section("The operator against Monte Carlo")
    page.text(
        "Quotes from across the expiries and strikes are priced twice under the posterior: by the "
        "operator that the fit used, and on simulated paths, by least squares where they are "
        "American. A gap may be its sampling error, taken over all the quotes, plus a bias of "
        f"{BIAS['european']:.2%} of the spot, or {BIAS['american']:.2%} with early exercise."
    )
    figure, (panel,) = panels(height=3.0)
    place, percent = np.arange(1, len(repriced) + 1), 100 / repriced["spot"].to_numpy()
    gaps = (repriced["monte_carlo"] - repriced["operator"]).to_numpy() * percent
    allowed, agrees = repriced["allowed"].to_numpy() * percent, repriced["agrees"].to_numpy()
    panel.bar(place, 2 * allowed, 1.0, -allowed, color=MUTED, alpha=0.35, label="allowed")
    for rows, colour, name in ((agrees, MODEL, "agrees"), (~agrees, ACCENT, "disagrees")):
        if rows.any():
            panel.plot(place[rows], gaps[rows], "o", color=colour, markersize=3, label=name)
    label(panel, "", "quotes, by expiry and then strike", "gap, % of the spot")
    legend(figure)
    page.figure(
        figure,
        "Monte Carlo less the operator. Neighbours share their paths, so their gaps move together.",
    )
    page.table(repriced.dropna(axis=1, how="all"), folded="The repriced quotes")
