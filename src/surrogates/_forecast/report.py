"""The report on an evaluation of forecasts, in parts that a study can reuse."""

import numpy as np
import pandas as pd

from calib.reporting import DATA, MODEL, MUTED, SERIES, Page, label, legend, panels

from .default import GROUP_NAMES
from .evaluation import Evaluation
from .findings import forecast_findings
from .forecaster import METHODS
from .formulas import NAIVE
from .scores import GROUPINGS, best_naive, covered, squared_errors
from .splits import SPLITS

TITLES = {name: method.title for name, method in METHODS.items()}
COLOURS = dict(zip(METHODS, (MUTED, SERIES[8], *SERIES[5:0:-1], MODEL), strict=True))
HEADINGS = {
    "r2": "R²",
    "r2_paper": "paper's R²",
    "mse": "MSE",
    "nrmse": "NRMSE",
    "mae": "MAE",
    "mape": "MAPE",
    "mse_ratio": "MSE / naive",
    "dm_statistic": "DM",
    "dm_p_value": "p",
}
_SPECS = ".4f", ".4f", ".3g", ".4f", ".3g", ".1%", ".2f", "+.1f", ".2g"
_FORMATS = dict(zip(HEADINGS.values(), _SPECS, strict=True))


def forecast_report(evaluation: Evaluation, source: str = "") -> Page:
    """The verdict, the scores overall and by group, the errors by day, and what was done."""
    table, steps = evaluation.forecasts, evaluation.setting.horizon
    subtitle = (
        f"{source}{': ' * bool(source)}{len(table):,} closes from {table['date'].min():%Y-%m-%d} "
        f"to {table['date'].max():%Y-%m-%d}, {steps} trading day{'s' * (steps > 1)} ahead. "
        f"{SPLITS.get(evaluation.split, 'A saved forecaster')}."
    )
    page = Page("Option price forecasts", subtitle, forecast_findings(evaluation))
    add_methods(page)
    page.section("Scores")
    add_scores(page, evaluation.scores())
    page.section("Day by day")
    add_days(page, evaluation)
    page.section("By moneyness, maturity and type")
    add_groups(page, evaluation)
    page.section("What was trained")
    _add_training(page, evaluation)
    return page


def add_methods(page: Page) -> None:
    """What a forecast may see, and what the methods' names mean."""
    page.text(
        "Each forecast uses the spot of the day that it is for, and no option price from that day "
        "or later. It says what an option is worth once the spot is known, not where the spot goes."
    )
    page.text(
        "BS is Black-Scholes on historical volatility, and FFT-BS is the same by FFT. A residual "
        "is a close less that price, and the paper's ARIMA, LSTM and Transformer forecast it from "
        "the last 10. The default is ours: the last smile, read at the new spot and corrected by a "
        "ridge regression."
    )


def _shown(scores: pd.DataFrame) -> pd.DataFrame:
    scores = scores.assign(method=scores["method"].map(TITLES))
    return scores.drop(columns=["rows", "coverage"]).rename(columns=HEADINGS)


def add_scores(page: Page, scores: pd.DataFrame) -> None:
    """A table from `forecast_scores`."""
    page.table(
        _shown(scores),
        "The paper's R² is Σ(ŷ − ȳ)² / Σ(y − ȳ)², which can pass 1. NRMSE is the RMSE over the "
        "range of closes. Naive is the better of the two methods that carry yesterday's value "
        "forward. DM is the Diebold-Mariano statistic of daily MSE against it, negative where a "
        "method is better, and p is two-sided.",
        _FORMATS,
    )


def add_days(page: Page, evaluation: Evaluation) -> None:
    """The errors and the coverage through time."""
    table = evaluation.forecasts
    daily = squared_errors(table).groupby(table["date"]).sum()
    figure, (losses, coverage) = panels(2, height=3.4)
    for name in daily.columns.difference(["bs", "fft_bs"], sort=False):
        width = 2.2 if name == "forecast" else 1.2
        losses.plot(daily[name].cumsum(), color=COLOURS[name], label=TITLES[name], linewidth=width)
    label(losses, "Squared error so far", y="price²")
    inside = 100 * covered(table).groupby(table["date"]).mean()
    coverage.plot(inside, "o", color=MODEL, markersize=3)
    coverage.axhline(90, color=DATA, linewidth=0.7)
    label(coverage, "Closes in the default's 90% interval", y="% of that day's")
    for panel in losses, coverage:
        days = daily.index[np.linspace(0, len(daily) - 1, 4).astype(int)].unique()
        panel.set_xticks(days, days.strftime("%Y-%m-%d"))
    legend(figure)
    page.figure(
        figure,
        "Left: the lowest line is the best method, and a step is a hard day. BS and FFT-BS are "
        "left out for scale. Right: a day that surprises one option surprises most.",
    )


def add_groups(page: Page, evaluation: Evaluation) -> None:
    """The scores by moneyness, maturity and type."""
    scores = pd.concat(evaluation.scores(by) for by in GROUPINGS)
    default = scores[scores["method"] == "forecast"].set_index("group")
    ratios = scores.pivot(index="group", columns="method", values="mse_ratio")
    ratios = ratios[[name for name in METHODS if name in ratios and name != "bs"]]
    ratios = ratios.rename(columns=lambda name: TITLES[name].removeprefix("FFT-BS "))
    page.table(
        default[["rows"]].join(ratios).join(default["coverage"]).reset_index(),
        f"MSE as a multiple of that of {TITLES[best_naive(evaluation.forecasts)].lower()} in each "
        "group, and the share of closes in the default's 90% interval.",
        dict.fromkeys(ratios, ".2f") | {"coverage": ".0%"},
    )
    page.table(_shown(scores), formats=_FORMATS, folded="Every metric in every group")


def add_losses(page: Page, evaluation: Evaluation) -> None:
    """The networks' losses by epoch, if any were trained."""
    states = evaluation.forecaster.states
    curves = {name: state["losses"] for name, state in states.items() if "losses" in state}
    if not curves:
        return
    figure, axes = panels(2)
    for column, (panel, part) in enumerate(zip(axes, ("Training", "Validation"), strict=True)):
        for name, losses in curves.items():
            epochs = np.arange(1, len(losses) + 1)
            panel.plot(epochs, losses[:, column], ".-", color=COLOURS[name], label=TITLES[name])
        panel.set_ylim(bottom=0)
        panel.locator_params(axis="x", integer=True)
        label(panel, f"{part} loss", "epoch", "standardised MSE")
    legend(figure)
    page.figure(
        figure,
        "Each network keeps the weights of its best validation epoch."
        + " These are the last fold's." * (evaluation.split == "walk-forward"),
    )


def _add_training(page: Page, evaluation: Evaluation) -> None:
    forecaster, setting = evaluation.forecaster, evaluation.setting
    carry = "on futures" if forecaster.futures else f"with a yield of {setting.dividend_yield:.2%}"
    page.text(
        f"Base prices are Black-Scholes {carry}, at a rate of {setting.rate:.2%} and on 20-day "
        "historical volatility. A close is forecast if its contract has one early enough to see."
    )
    if len(evaluation.folds):
        page.table(evaluation.folds, "No method learns from the test rows of its own fold.")
    add_losses(page, evaluation)
    state = forecaster.states["forecast"]
    page.table(
        pd.DataFrame({"options": GROUP_NAMES, "trust": state["trust"]}),
        f"How far the default, trained until {forecaster.trained_until:%Y-%m-%d}, goes from "
        f"{NAIVE[state['naive'][0]].title.lower()} towards its own model. It is 0 where it showed "
        "no skill on dates that it had not yet seen.",
        {"trust": ".2f"},
    )
