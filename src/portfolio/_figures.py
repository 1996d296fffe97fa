"""Figures of frontiers, weights, searches and backtests."""

from collections.abc import Mapping
from itertools import cycle, islice
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties, findfont, get_font
from matplotlib.ticker import EngFormatter, LogFormatter, PercentFormatter

from calib.reporting import ACCENT, DATA, MODEL, MUTED, SERIES, label, legend, panels

from ._backtest import Backtest
from ._estimates import Estimates
from ._results import Allocation, Frontier

_MOST_BARS = 30
_LONGEST_NAME = 22


def drawable(name: str) -> bool:
    """Whether the figures' font has every letter of `name`."""
    font = get_font(findfont(FontProperties()))
    return all(font.get_char_index(ord(letter)) for letter in name)


def _labels(shown: pd.Index, assets: pd.Index) -> list[str]:
    """Short names. One that the font cannot draw, such as a Chinese one, becomes its number."""
    labels = []
    for position, name in zip(assets.get_indexer(shown), map(str, shown), strict=True):
        if not drawable(name):
            name = f"No. {position + 1}"
        labels.append(name if len(name) <= _LONGEST_NAME else name[: _LONGEST_NAME - 1] + "…")
    return labels


def _level_name(frontier: Frontier) -> str:
    return str(frontier.table.index.name).replace("_", " ").capitalize()


def frontier_figure(
    best: Frontier,
    others: Mapping[str, Frontier],
    estimates: Estimates | None = None,
    chosen: Allocation | None = None,
) -> Figure:
    """Return against volatility, beside the weights along `best`."""
    figure, (curve, shares) = panels(2, height=3.9)
    if estimates is not None:
        alone = np.sqrt(np.diag(estimates.covariance))
        curve.plot(alone, estimates.mean, ".", color=MUTED, label="Single assets")
    curve.plot("volatility", "expected_return", "o-", data=best.table, ms=3, label="Frontier")
    for (name, other), color, style in zip(others.items(), SERIES[2:], ("x", "--"), strict=False):
        table = other.table
        curve.plot(table["volatility"], table["expected_return"], style, color=color, label=name)
    if chosen is not None:
        point = chosen.volatility, chosen.expected_return
        curve.plot(*point, "*", color=ACCENT, ms=14, label="Chosen portfolio")
    curve.legend(frameon=False, fontsize=8)
    curve.xaxis.set_major_formatter(PercentFormatter(1))
    curve.yaxis.set_major_formatter(PercentFormatter(1))
    label(curve, "Return and risk", "Volatility", "Expected return")

    order = best.weights.abs().mean().sort_values(ascending=False, kind="stable")
    order = order[order > 0].index
    named, rest = best.weights[order[: len(SERIES)]], best.weights[order[len(SERIES) :]]
    names = _labels(named.columns, best.weights.columns)
    names += [f"{rest.shape[1]} others"] if rest.shape[1] else []
    for side in (np.maximum, np.minimum):
        layers = [*side(named.to_numpy(), 0).T, side(rest.to_numpy(), 0).sum(axis=1)]
        areas = shares.stackplot(best.weights.index, *layers, colors=[*SERIES, "#d5dbe1"])
    key = shares.legend(
        areas[: len(names)],
        names,
        frameon=False,
        fontsize=8,
        loc="upper left",
        bbox_to_anchor=(1, 1),
    )
    for text in key.get_texts():
        text.set_parse_math(False)
    shares.margins(0)
    shares.yaxis.set_major_formatter(PercentFormatter(1))
    label(shares, "Weights along the frontier", _level_name(best), "Weight")
    return figure


def weights_figure(weights: pd.Series, intervals: pd.DataFrame | None = None) -> Figure:
    """The largest positions, with posterior intervals of the best weight if there are any."""
    ends = None if intervals is None else intervals[["q05", "q95"]]
    sizes = pd.DataFrame(
        {"held": weights.abs(), "end": 0 if ends is None else ends.abs().max(axis=1)}
    )
    shown = sizes[sizes.sum(axis=1) > 0].nlargest(_MOST_BARS, ["held", "end"]).index[::-1]
    figure, (panel,) = panels(1, height=1.5 + 0.2 * len(shown))
    rows = np.arange(len(shown))
    panel.barh(rows, weights[shown], color=MODEL, height=0.65, label="Weight")
    if ends is not None:
        low, high = ends.loc[shown].to_numpy().T
        panel.hlines(rows, low, high, color=ACCENT, label="90% interval of the best weight")
        legend(figure)
    panel.set_yticks(rows, _labels(shown, weights.index), parse_math=False)
    panel.xaxis.set_major_formatter(PercentFormatter(1))
    label(panel, x="Weight")
    return figure


def convergence_figure(best: Frontier, swarm: Frontier) -> Figure:
    """The swarm's progress, and how far it and the final answer end above the convex bound."""
    assert swarm.search is not None
    figure, (steps, gaps) = panels(2, height=3.0)
    steps.plot(swarm.search.evaluations, swarm.search.history, "--", color=SERIES[2])
    steps.xaxis.set_major_formatter(EngFormatter(sep=""))
    label(steps, "The swarm's best so far", "Networks evaluated", "Mean cost over the frontier")
    if best.method != "swarm":
        gaps.plot(best.gaps, color=MODEL, lw=2.5, alpha=0.6, label="Final answer")
    gaps.plot(swarm.gaps, "--", color=SERIES[2], lw=1.2, label="Swarm alone")
    gaps.yaxis.set_major_formatter(PercentFormatter(1))
    label(gaps, "Gap to the convex bound", _level_name(best), "Share of the cost's range")
    legend(figure)
    return figure


def backtest_figure(result: Backtest) -> Figure:
    """Each strategy's wealth and drawdown."""
    figure, (wealth, drawdown) = panels(2, height=3.2)
    colors = [*islice(cycle(SERIES), result.wealth.shape[1] - 2), MUTED, DATA]
    for (name, values), color in zip(result.wealth.items(), colors, strict=True):
        style: dict[str, Any] = {"color": color, "zorder": 3 if color == MODEL else 2}
        wealth.plot(values, lw=1, label=str(name), **style)
        drawdown.plot(values / values.cummax() - 1, lw=0.7, **style)
    if result.wealth.min().min() > 0 and result.wealth.max().max() > 10:
        wealth.set_yscale("log")
        wealth.yaxis.set_major_formatter(LogFormatter())
    drawdown.yaxis.set_major_formatter(PercentFormatter(1))
    for panel in (wealth, drawdown):
        panel.tick_params(axis="x", labelrotation=30)
    label(wealth, "Value of 1 invested, after costs")
    label(drawdown, "Fall from the previous peak")
    legend(figure)
    return figure
