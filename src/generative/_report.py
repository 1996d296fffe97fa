"""The parts of a report on generated paths."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from calib.pricing import Floats
from calib.reporting import ACCENT, DATA, MODEL, Page, label, legend, panels

from ._fact_figures import facts_figure
from ._facts import CURVES, FACTS
from ._generator import Generator
from ._scores import Score

_PATHS_DRAWN = 12


def add_paths(page: Page, paths: Floats, real: Floats) -> None:
    """Add a few paths beside the latest real window of their length."""
    real = real[-paths.shape[1] :]
    figure, (levels, actual, generated) = panels(3)
    levels.plot(paths[:_PATHS_DRAWN].cumsum(1).T, color=MODEL, lw=0.6, alpha=0.6, label="generated")
    levels.plot(real.cumsum(), color=DATA, lw=1.2, label="real")
    label(levels, "Log prices", "step", "summed log return")
    actual.plot(real, color=DATA, lw=0.4)
    label(actual, "The latest real window", "step", "log return")
    generated.plot(paths[0], color=MODEL, lw=0.4)
    generated.sharey(actual)
    label(generated, "The first generated path", "step", "log return")
    legend(figure)
    page.figure(figure, "The first of the paths that are scored, beside the real series.")


def add_facts(page: Page, score: Score, source: str) -> None:
    """Add the nine facts as a figure and a table. `source` names the generator."""
    page.figure(
        facts_figure(score.real, {source: score.generated}),
        "Black is the mean over the real windows. The coloured line is the mean over the generated "
        "paths, and the band holds the middle 90% of them.",
    )
    rows = []
    for name, fact in FACTS.items():
        values = score.generated[name].summary
        low, high = np.quantile(values, [0.05, 0.95])
        rows.append(
            {"fact": fact.title, "statistic": fact.summary, "in markets": fact.markets}
            | {"real": score.real[name].summary.mean(), "generated": values.mean()}
            | {"5%": low, "95%": high}
        )
    formats = dict.fromkeys(["real", "generated", "5%", "95%"], ".3f")
    caption = "The mean over the real windows, and the paths' mean with their 5% and 95% quantiles."
    page.table(pd.DataFrame(rows), caption, formats)


def add_distances(page: Page, rows: Mapping[str, Mapping[str, float]], caption: str = "") -> None:
    """Add a table of `Score.row` for each generator, with how to read it."""
    table = pd.DataFrame.from_dict(dict(rows), orient="index").rename_axis("method").reset_index()
    formats = {name.replace("_", " "): ".4f" for name in ["distance", *CURVES]}
    page.table(
        table.rename(columns=lambda name: name.replace("_", " ")),
        f"{caption} Lower is better. Each fact's figure is the root mean square gap between the "
        "generated and the real mean, floored at its sampling error, and distance is their "
        "geometric mean. Collapse is a path's best correlation with another. Copying is the best "
        "correlation of 250 of its steps with any 250 that it was trained on.",
        formats | {"collapse": ".2f", "copying": ".2f"},
    )


def add_training(page: Page, generator: Generator) -> None:
    """Add the distance at each checkpoint, for a generator that has them."""
    record = generator.training
    if "checkpoints" not in record:
        return
    figure, (panel,) = panels()
    panel.plot(record["checkpoints"], record["distance"], marker="o", markersize=3)
    panel.axvline(record["kept"], color=ACCENT, linestyle="--", label="the checkpoint kept")
    panel.set_ylim(bottom=0)
    label(panel, "", "round", "distance")
    legend(figure)
    page.figure(figure, "The distance from the real facts during training, on separate paths.")
