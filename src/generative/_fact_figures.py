"""Each stylized fact as a plot: the real series against the band of generated paths."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy.special import ndtri

from calib.reporting import DATA, SERIES, label, legend, panels

from ._facts import FACTS, Measurement

type Facts = Mapping[str, Measurement]

_MARKED_LEVELS = {0.001: "0.1%", 0.05: "5%", 0.95: "95%", 0.999: "99.9%"}


def facts_figure(
    real: Facts, generated: Mapping[str, Facts], names: Sequence[str] = tuple(FACTS)
) -> Figure:
    """One panel a fact: the real curve, and each source's mean with the middle 90% of its paths.

    `real` and the values of `generated` come from `stylized_facts`; its keys label the bands.
    Where `real` holds several windows, their mean is drawn.
    """
    figure, axes = panels(len(names))
    for panel, name in zip(axes, names, strict=True):
        for index, (source, facts) in enumerate(generated.items()):
            colour, curves = SERIES[index % len(SERIES)], facts[name].curves
            x = _place(name, facts[name])
            panel.fill_between(x, *np.quantile(curves, [0.05, 0.95], 0), fc=colour, alpha=0.18)
            panel.plot(x, curves.mean(0), color=colour, linewidth=1.4, label=source)
        x, curve = _place(name, real[name]), real[name].curves.mean(0)
        marker = "o" if len(x) <= 21 else ""
        panel.plot(x, curve, color=DATA, linewidth=1, marker=marker, markersize=2.5, label="real")
        label(panel, FACTS[name].title, FACTS[name].x, FACTS[name].y)
        _mark(panel, name, real[name].points)
    legend(figure)
    return figure


def _place(name: str, measured: Measurement) -> np.ndarray:
    return ndtri(measured.points) if name == "tails" else measured.points


def _mark(panel: Axes, name: str, points: np.ndarray) -> None:
    if name == "tails":
        panel.set_xticks(ndtri(list(_MARKED_LEVELS)), list(_MARKED_LEVELS.values()))
    elif name in ("variance_ratio", "hurst"):
        panel.set_xscale("log")
        panel.set_xticks(points, [str(point) for point in points])
        panel.minorticks_off()
    elif name != "gain_loss":
        panel.locator_params(axis="x", integer=True)
