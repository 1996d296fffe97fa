"""Huatai Securities (2020): relativistic GANs for return series, beside our default generator."""

import shutil
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import generative
from calib.market import write_csv
from calib.reporting import DATA, MODEL, Page, label, legend, panels
from calib.runtime import Finding, InputError, progress
from generative import jumps, period

from . import Outcome
from ._gan_findings import collapse_finding, default_finding, hurst_finding, other_facts_finding
from ._gan_series import DAILY_WINDOW, MONTHLY_WINDOW, Series, study_series

_PATHS = 200


@dataclass(frozen=True)
class Size:
    """How much is trained. The paper's GAN is left out of windows over `longest_gan`."""

    seeds: int
    gan_rounds: int
    stride: int
    longest_gan: int
    causal_rounds: int


# The paper's daily windows take a CPU half an hour for each of the 21 trainings.
GPU = Size(seeds=3, gan_rounds=2000, stride=2, longest_gan=DAILY_WINDOW, causal_rounds=1000)
CPU = Size(seeds=2, gan_rounds=2000, stride=4, longest_gan=MONTHLY_WINDOW, causal_rounds=1000)
QUICK = Size(seeds=2, gan_rounds=30, stride=4, longest_gan=MONTHLY_WINDOW, causal_rounds=30)


def run(data: Path | None, quick: bool, seed: int) -> Outcome:
    series, notes = study_series(data)
    import torch

    size = QUICK if quick else GPU if torch.cuda.is_available() else CPU
    # A full run that is stopped resumes from here.
    checkpoints = None if quick else Path("out", f".gan-{seed}.checkpoints")
    try:
        outcome = compare(series, size, seed, checkpoints)
    except InputError as error:
        raise InputError(f"{data}: {error}" if data else str(error)) from None
    if quick:
        detail = f"The networks had {size.gan_rounds} rounds, which is too few to judge them by."
        notes.append(Finding("note", "This is a quick run.", detail))
    if data is None:
        detail = (
            "The paper has the daily Shanghai Composite and the monthly S&P 500. "
            "Test it on those, or on yours, with --data FILE."
        )
        notes.append(Finding("note", "These series are not the paper's.", detail))
    outcome.page.findings += jumps(series[0].early) + notes
    if checkpoints:
        shutil.rmtree(checkpoints, ignore_errors=True)
    return outcome


def compare(
    series: list[Series], size: Size, seed: int, checkpoints: Path | None = None
) -> Outcome:
    """Train and score every method on every series."""
    cases = [(each, each.window) for each in series]
    if all(window > size.longest_gan for _, window in cases):
        cases.append((series[0], size.longest_gan))
    page = Page(
        "Relativistic GANs for return series",
        f"Huatai Securities (2020), with {size.seeds} seeds a method, and {size.gan_rounds:,} "
        f"rounds a GAN (the paper has about 2,000) at a stride of {size.stride}. "
        f"Our default has {size.causal_rounds:,} rounds",
    )
    page.text(
        "The paper trains one GAN under seven losses, and each loss's name stands for that GAN at "
        "its last round. The four that begin with r are relativistic: their critic judges a real "
        "path against a generated one, and not each alone. As in the paper, the critics of rsgan "
        "and rasgan learn ten times as fast as the others. Our default generator is causal, and "
        "garch (GJR-GARCH) and bootstrap are the baselines."
    )
    tables = []
    for each, window in cases:
        name, rows = f"{each.name}, windows of {window:,}", []
        first: dict[str, generative.Score] = {}
        for method, own_seed, scores in _runs(each, window, size, seed, checkpoints):
            first.setdefault(method, scores["trained"])
            run = {"series": name, "method": method, "seed": own_seed}
            rows += [run | _row(key, score) for key, score in scores.items()]
        tables.append(pd.DataFrame(rows))
        _add_case(page, name, each, tables[-1], first)
    if any(window > size.longest_gan for _, window in cases):
        headline = f"The paper's GAN is trained only on windows of {size.longest_gan}."
        detail = (
            "That is the paper's monthly size. Its main results are on windows of 2,520 days, "
            "which a full run adds where there is a GPU. The paper finds the two alike."
        )
        page.findings.append(Finding("note", headline, detail))
    runs = pd.concat(tables, ignore_index=True)
    summary = {"size": asdict(size), "seed": seed, "runs": runs.to_dict("records")}
    return Outcome(page, summary, {"runs.csv": partial(write_csv, runs)})


def _runs(
    series: Series, window: int, size: Size, seed: int, checkpoints: Path | None
) -> Iterator[tuple[str, int, dict[str, generative.Score]]]:
    methods: list[Any] = [
        generative.Causal(size.causal_rounds, window=window),
        generative.Garch(window),
        generative.Bootstrap(window=window),
    ]
    if window <= size.longest_gan:
        methods += [
            generative.PaperGAN(loss, size.gan_rounds, window, stride=size.stride, keep_last=True)
            for loss in generative.LOSSES
        ]
    periods = {"trained": series.early}
    if len(series.later) >= generative.FEWEST_DAYS:
        periods["later"] = series.later
    # Every training has its own seed, so that the rank tests see independent runs.
    rng, count = np.random.default_rng(seed), size.seeds * len(methods)
    with progress(f"{count} trainings on {series.name}", count) as show:
        for done, method in enumerate(methods * size.seeds, 1):
            own = int(rng.integers(2**31))
            generator = generative.train(series.early, method, own, checkpoints)
            paths = generator.sample(_PATHS, window, own)
            score = partial(generative.score, paths, trained_on=series.early)
            yield generator.method, own, {key: score(real) for key, real in periods.items()}
            show(done)


def _row(period: str, score: generative.Score) -> dict[str, Any]:
    return {
        "period": period,
        **score.row(),
        "independent_collapse": score.collapse.independent,
        "independent_copying": score.copying.independent,
        "collapsed": score.collapse.flagged,
        "copied": score.copying.flagged,
        "hurst_exponent": score.generated["hurst"].summary.mean(),
        "real_hurst_exponent": score.real["hurst"].summary.mean(),
    }


def _add_case(
    page: Page, name: str, series: Series, runs: pd.DataFrame, first: dict[str, generative.Score]
) -> None:
    trained, shown = runs[runs["period"] == "trained"], ["causal"]
    if "rasgan" in first:
        judges = hurst_finding, other_facts_finding, collapse_finding
        page.findings[:0] = [judge(name, trained) for judge in judges]
        shown.append("rasgan")
    page.findings.append(default_finding(name, runs))
    page.section(name)
    page.text(f"Trained on {period(series.early)}, and scored on {_PATHS} paths a training.")
    captions = {"trained": "the training period", "later": f"the later {period(series.later)}"}
    for key, rows in runs.groupby("period", sort=False):
        medians = rows.groupby("method", sort=False)[list(first["causal"].row())].median()
        caption = f"Medians over seeds, on {captions[str(key)]}."
        generative.add_distances(page, medians.to_dict("index"), caption)
    _add_spread(page, trained)
    page.figure(
        generative.facts_figure(first["causal"].real, {m: first[m].generated for m in shown}),
        "The first seed's facts. Black is the mean over the real windows, a coloured line the mean "
        "over generated paths, and its band the middle 90% of them.",
    )


def _add_spread(page: Page, runs: pd.DataFrame) -> None:
    figure, axes = panels(3, height=3.0)
    columns = {
        "hurst_exponent": ("Hurst exponent", "real_hurst_exponent", "real", "-"),
        "collapse": ("Collapse", "independent_collapse", "independent paths", "--"),
        "copying": ("Copying", "independent_copying", "independent paths", "--"),
    }
    for panel, (column, (title, mark, name, style)) in zip(axes, columns.items(), strict=True):
        panel.scatter(runs[column], runs["method"], color=MODEL, s=18, alpha=0.7, label="one seed")
        panel.axvline(runs[mark].median(), color=DATA, linewidth=1, linestyle=style, label=name)
        panel.invert_yaxis()
        if column != "hurst_exponent":
            panel.set_xlim(0, 1.03)
        label(panel, title)
    legend(figure)
    page.figure(figure, "Each training's mean Hurst exponent, and its collapse and copying scores.")
