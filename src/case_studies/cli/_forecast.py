"""`calib forecast`: test forecasts of option closes on a panel, and make them for the next day."""

import math
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ._options import TABLE, option, with_options
from ._results import Out, Overwrite, Seed, command_line, finish

if TYPE_CHECKING:
    import pandas as pd

    from calib.reporting import Page

_PANEL = {
    "spot": option(Path, "FILE", "The underlying's closes, in place of a column of the panel."),
    "futures": option(bool, None, "The underlying is a futures price.", "--futures/--no-futures"),
} | TABLE
_TRAINING = {
    "split": option(
        str, "date|walk-forward|random", "random is the paper's, and leaks.  [default: date]"
    ),
    "folds": option(int, "COUNT", "Blocks of a walk-forward test.  [default: 4]"),
    "horizon": option(int, "DAYS", "Trading days ahead, 1 to 5.  [default: 1]"),
    "methods": option(
        str, "NAME,...", "The paper's: bs, fft-bs, arima, lstm, transformer; none.  [default: all]"
    ),
    "epochs": option(int, "COUNT", "The most that a network trains for.  [default: 100]"),
    "rate": option(float, "RATE", "Continuous interest rate.  [default: 0.021]"),
    "dividend_yield": option(float, "RATE", "Continuous yield.  [default: 0]"),
}
_NEXT = {
    "spots": option(
        list[float],
        "PRICE",
        "Forecast past the panel's end at this spot. Repeatable.",
        "--next-spot",
    ),
    "date": option(
        str, "DATE", "The day of that forecast, if a holiday comes first.", "--next-date"
    ),
    "strike_factor": option(
        float, "FACTOR", "What strikes are multiplied by that day.", "--next-strike-factor"
    ),
}


@with_options(reading=_PANEL, training=_TRAINING, ahead=_NEXT)
def forecast(
    panel: Annotated[Path, typer.Argument(metavar="PANEL", help="Daily closes of many options.")],
    out: Out,
    reading: dict[str, Any],
    training: dict[str, Any],
    ahead: dict[str, Any],
    forecaster: Annotated[
        Path | None, typer.Option(metavar="DIR|FILE", help="Use a saved one, and train nothing.")
    ] = None,
    seed: Seed = 0,
    overwrite: Overwrite = False,
) -> None:
    """Forecast option closes by each method, and score them against two naive ones.

    A forecast for a day uses that day's spot, and no option price from that day or later.
    """
    import pandas as pd

    from calib.market import read_panel, write_csv
    from calib.reporting import Page
    from calib.runtime import Finding, InputError, check_destination, require, showing_progress
    from surrogates import Evaluation, Forecaster, evaluate_forecasts, forecast_report

    check_destination(out, overwrite)
    require("spots" in ahead or not ahead, "Give that day's spot too, with --next-spot.")
    walking = training.get("split") == "walk-forward"
    require("folds" not in training or walking, "--folds needs --split walk-forward.")
    if forecaster and training:
        flag = next(iter(training)).replace("_", "-")
        raise InputError(f"A saved forecaster is already trained. Leave out --{flag}.")
    data = read_panel(panel, **reading)

    evaluation = None
    if forecaster:
        trained = Forecaster.load(forecaster)
        if not ahead:
            evaluation = Evaluation(trained.replay(data), pd.DataFrame(), trained, "replay")
    else:
        if ahead:
            # The quick methods alone find a fault in these options before the networks train.
            quick = {k: v for k, v in training.items() if k not in ("split", "folds", "methods")}
            Forecaster.fit(data, **quick).predict(data, **ahead)
        with showing_progress():
            evaluation = evaluate_forecasts(data, seed=seed, **training)
        trained = evaluation.forecaster

    tables, summary = {}, {"seed": seed, **asdict(trained.setting), "futures": trained.futures}
    if evaluation:
        page = forecast_report(evaluation, panel.name)
        scores = [evaluation.scores(by) for by in (None, "moneyness", "maturity", "type")]
        tables["forecasts"] = evaluation.forecasts
        tables["scores"] = pd.concat([scores[0].assign(group="all"), *scores[1:]])[[*scores[1]]]
        summary |= {"split": evaluation.split, "scores": scores[0].to_dict("records")}
    else:
        page = Page("Option price forecasts", f"{panel.name}: a saved forecaster.")
    if ahead:
        tables["next"] = trained.predict(data, **ahead)
        _add_next(page, tables["next"])
    page.findings += [Finding("caution", "In the panel:", note) for note in data.cautions]
    page.section("How the panel was read")
    page.items(data.notes)
    page.section("How to rerun it")
    page.code(command_line())
    files = {f"{name}.csv": partial(write_csv, table) for name, table in tables.items()}
    summary["notes"] = data.notes
    obsolete = "forecasts.csv", "scores.csv", "next.csv"
    finish(
        out, overwrite, page, summary, {**files, "forecaster.safetensors": trained.save}, obsolete
    )


def _add_next(page: "Page", table: "pd.DataFrame") -> None:
    from calib.runtime import Finding

    day, count = f"{table['date'][0]:%Y-%m-%d}", table["contract"].nunique()
    detail = (
        "They are in next.csv. If that is not a trading day, give the right one as --next-date."
    )
    page.findings.append(Finding("note", f"{count:,} contracts are forecast for {day}.", detail))
    page.section(f"Forecasts for {day}")
    prices = {"forecast": "forecast", "forecast_q05": "5%", "forecast_q95": "95%"}
    table = table.sort_values(["spot", "expiry", "type", "strike"])
    shown = table[["contract", "type", "strike", "expiry", "spot", *prices]].rename(columns=prices)
    decimals = max(0, 4 - math.floor(math.log10(table["spot"].median())))
    page.table(
        shown,
        "The default forecast of each close at each spot, and its 90% interval.",
        dict.fromkeys(prices.values(), f".{decimals}f"),
    )
