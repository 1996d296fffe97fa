"""Wen, Fu and Zhang (2024): an FFT price plus a learned residual, under their split and by date."""

from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from calib.market import Panel, read_panel, write_csv
from calib.reporting import DATA, Page, label, legend, panels
from calib.runtime import Finding, progress
from surrogates import Evaluation, evaluate_forecasts, forecast_scores, simulate_panel
from surrogates._forecast import report
from surrogates._forecast.forecaster import PAPER
from surrogates._forecast.networks import EPOCHS
from surrogates._forecast.splits import SPLITS

from . import Outcome
from ._residual_claims import as_in_paper, claims, what_was_not_tested

_QUICK_EPOCHS, _QUICK_DAYS, _SAMPLES = 4, 40, 10
_METRICS = ["r2_paper", "mse", "nrmse", "mae", "mape"]


def run(data: Path | None, quick: bool, seed: int) -> Outcome:
    epochs = _QUICK_EPOCHS if quick else EPOCHS
    if data is None:
        simulate = partial(simulate_panel, _QUICK_DAYS if quick else 120, seed=seed)
        markets = {
            "Simulated ETF": read_panel(simulate()),
            "Simulated futures": read_panel(simulate(futures=True, seed=seed + 1), futures=True),
        }
    else:
        markets = {data.name: read_panel(data)}
    page = Page(
        "FFT prices with a learned residual",
        f"Wen, Fu and Zhang (2024), on {'simulated panels' if data is None else data.name}",
    )
    report.add_methods(page)
    scores, forecasts, verdicts = {}, {}, []
    for name, panel in markets.items():
        runs = {}
        for split in ("random", "date"):
            with progress(f"{name}, {split} split"):
                runs[split] = evaluate_forecasts(panel, split=split, epochs=epochs, seed=seed)
            scores[name, split], forecasts[name, split] = (
                runs[split].scores(),
                runs[split].forecasts,
            )
        tested = claims(runs["random"])
        verdicts.append(tested.assign(panel=name))
        page.findings += [_verdict(name, tested), *what_was_not_tested(name, runs)]
        page.findings += [Finding("caution", "In the panel:", note) for note in panel.cautions]
        _add_market(page, name, panel, runs, tested, np.random.default_rng(seed))
    if quick:
        detail = (
            f"The networks had at most {epochs} epochs, which is too few to judge the paper by."
        )
        page.findings.append(Finding("note", "This is a quick run.", detail))
    if data is None:
        detail = "The paper's figures are from real closes. Test them on yours with --data FILE."
        page.findings.append(Finding("note", "These panels are simulated.", detail))

    tables = {
        name: pd.concat(parts, names=["panel", "split"]).reset_index(["panel", "split"])
        for name, parts in {"scores": scores, "forecasts": forecasts}.items()
    } | {"claims": pd.concat(verdicts)}
    return Outcome(
        page,
        {name: tables[name].to_dict("records") for name in ("claims", "scores")},
        {f"{name}.csv": partial(write_csv, frame) for name, frame in tables.items()},
    )


def _verdict(name: str, tested: pd.DataFrame) -> Finding:
    failed = tested["claim"][~tested["agrees"]]
    return Finding(
        "caution" if len(failed) else "good",
        f"{name}: under the paper's own split, we agree with {tested['agrees'].sum()} of its "
        f"{len(tested)} claims.",
        f"We do not find that: {'; '.join(failed)}." if len(failed) else "",
    )


def _add_market(
    page: Page,
    name: str,
    panel: Panel,
    runs: dict[str, Evaluation],
    tested: pd.DataFrame,
    rng: np.random.Generator,
) -> None:
    page.section(f"{name}: the paper's claims")
    page.table(
        tested,
        "Measured as in the paper: on calls, under its random split. As the data differ, an MSE "
        "within twice the paper's share counts as agreement, and an MAE within √2 times.",
    )
    calls = as_in_paper(runs["random"])
    amounts = {"close": calls["price"], "residual": calls["price"] - calls["fft_bs"]}
    described = pd.DataFrame(amounts).describe().T.drop(columns="count")
    page.table(
        described.reset_index(names=""),
        f"The {len(calls):,} test rows of that split, out of the panel's {len(panel.table):,}. "
        "A residual is a close less its FFT-BS price.",
        dict.fromkeys(described, ".4g"),
    )
    for split, evaluation in runs.items():
        page.section(f"{name}: {SPLITS[split][0].lower()}{SPLITS[split][1:]}")
        calls = as_in_paper(evaluation)
        scores = forecast_scores(calls)
        page.text(f"The scores of the {len(calls):,} {calls['type'].iloc[0]}s in the test set.")
        report.add_scores(page, scores)
        _add_metrics(page, scores.set_index("method")[_METRICS])
        report.add_losses(page, evaluation)
        _add_samples(page, calls.sample(min(_SAMPLES, len(calls)), random_state=rng))
    page.section(f"{name}: calls and puts, by date")
    report.add_days(page, runs["date"])
    report.add_groups(page, runs["date"])


def _add_metrics(page: Page, metrics: pd.DataFrame) -> None:
    relative = (metrics / metrics.loc["bs"]).rename(index=report.TITLES, columns=report.HEADINGS)
    page.table(
        relative.reset_index(), "Each metric as a share of BS's.", dict.fromkeys(relative, ".1%")
    )
    figure, axes = panels(len(_METRICS), len(_METRICS), height=2.6)
    for panel, metric in zip(axes, _METRICS, strict=True):
        panel.barh(relative.index, metrics[metric], color=metrics.index.map(report.COLOURS))
        panel.invert_yaxis()
        panel.locator_params(axis="x", nbins=2)
        panel.tick_params(labelleft=panel is axes[0])
        label(panel, report.HEADINGS[metric])
    page.figure(figure, "The five metrics. R² is best at 1, and the others at 0.")


def _add_samples(page: Page, samples: pd.DataFrame) -> None:
    figure, (panel,) = panels(height=3.4)
    names = [*PAPER[1:], "last_implied_vol", "forecast"]
    places, width = np.arange(len(samples)), 0.8 / len(names)
    for i, name in enumerate(names):
        errors, shift = samples[name] - samples["price"], (i + 0.5) * width - 0.4
        colour, title = report.COLOURS[name], report.TITLES[name]
        panel.bar(places + shift, errors, width, color=colour, label=title)
    panel.axhline(0, color=DATA, linewidth=0.7)
    panel.set_xticks(places, [f"{price:.4g}" for price in samples["price"]])
    label(panel, x="the close", y="forecast less close")
    figure.set_figwidth(10)
    legend(figure)
    page.figure(figure, "Test closes picked at random. The shortest bar is the best forecast.")
