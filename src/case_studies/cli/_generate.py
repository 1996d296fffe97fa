"""`calib generate`: paths of log returns that resemble a price history."""

import shutil
from contextlib import suppress
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ._options import TABLE, option, with_options
from ._results import Out, Overwrite, Seed, announce, command_line, write_result

if TYPE_CHECKING:
    import pandas as pd

    from calib.pricing import Floats
    from calib.reporting import Page
    from generative import Generator, Score

_MOST = 1_000_000
_SCORED_PATHS = 200
# About 12 bytes of text, and 4 in the scratch file.
_BYTES_A_NUMBER = 17

_TRAINING = {
    "method": option(
        str,
        "NAME",
        "causal (the default), garch, bootstrap, or the paper's GAN by its loss: sgan, rsgan, "
        "rasgan, lsgan, ralsgan, hingegan or rahingegan.",
    ),
    "rounds": option(int, "COUNT", "Training rounds.  [default: 1,000; the paper's GAN 2,000]"),
    "window": option(int, "STEPS", "Length of the real windows to match.  [default: up to 2,520]"),
}
_SERIES = {
    "asset": option(str, "NAME", "The asset to take, in a file of several."),
    "since": option(str, "DATE", "Train on prices from this date."),
    "until": option(str, "DATE", "Train on prices up to this date, and also score on later ones."),
}


@with_options(training=_TRAINING, series=_SERIES, table=TABLE)
def generate(
    prices: Annotated[Path, typer.Argument(help="A price history of 201 rows or more.")],
    out: Out,
    training: dict[str, Any],
    series: dict[str, Any],
    table: dict[str, Any],
    paths: Annotated[int, typer.Option(min=1, max=_MOST, help="How many paths.")] = 200,
    length: Annotated[int, typer.Option(min=1, max=_MOST, help="Steps in each path.")] = 252,
    onward: Annotated[
        bool, typer.Option("--continue", help="Go on from the file's last price.")
    ] = False,
    generator: Annotated[
        Path | None, typer.Option(metavar="DIR|FILE", help="A saved one, in place of training.")
    ] = None,
    seed: Seed = 0,
    overwrite: Overwrite = False,
) -> None:
    """Learn from a price history, and write new paths of log returns."""
    import generative
    from calib.runtime import Finding, InputError, check_destination, progress, showing_progress
    from generative import jumps, period

    check_destination(out, overwrite)
    _check_room(out, paths * length)
    if generator and training:
        raise InputError("--generator is already trained: leave out --method, --rounds, --window.")
    source = generative.load(generator) if generator else _method(length, **training)
    if onward and not source.continues:
        raise InputError("This method cannot --continue a history. Use causal or garch.")
    found = generative.read_returns(prices, series.pop("asset", None), **table)
    whole, notes = found.series, [Finding("note", "", note) for note in found.notes]
    early, later = _split(whole, table.get("date_order"), **series)
    real = early.to_numpy()
    # Beside the result and not in it, since a result folder appears only when it is whole.
    checkpoints = out.resolve().with_name(f".{out.resolve().name}.checkpoints")

    with showing_progress():
        try:
            if isinstance(source, generative.Generator):
                trained = source
            else:
                trained = generative.train(real, source, seed, checkpoints)
            blocks = trained.blocks(paths, length, seed, whole if onward else None)
            with progress("Scoring"):
                sample = trained.sample(_SCORED_PATHS, trained.window, seed + 1)
                scores = _scores(trained, sample, real, later, seed)
        except InputError as error:
            raise InputError(f"{prices}: {error}") from None
        own = scores["trained"][trained.method]
        start = "from its last price" if onward else "from the long run"
        subtitle = f"{paths:,} paths of {length:,} steps, {start}. The history is {period(early)}"
        page = _report(prices.name, subtitle, trained, sample, real, scores, period(later))
        page.findings += jumps(early) + notes
        summary = {
            "method": trained.method,
            "paths": paths,
            "length": length,
            "continued": onward,
            "seed": seed,
            "window": trained.window,
            "collapse": asdict(own.collapse),
            "copying": asdict(own.copying),
            "scores": {name: _rows(each) for name, each in scores.items()},
            "training": trained.training,
        }

        files: dict[str, Any] = {
            "generator.safetensors": trained.save,
            "paths.csv": partial(generative.write_paths, blocks),
        }
        write_result(out, overwrite, page, summary, files)
    shutil.rmtree(checkpoints, ignore_errors=True)
    announce(out, page.findings)


def _check_room(out: Path, numbers: int) -> None:
    from calib.runtime import InputError

    place = next(each for each in (out.resolve(), *out.resolve().parents) if each.exists())
    needed, free = _BYTES_A_NUMBER * numbers, shutil.disk_usage(place).free
    if needed > free:
        raise InputError(
            f"These paths need about {needed / 1e9:,.1f} GB, and {place} has {free / 1e9:,.1f} GB "
            "free. Ask for fewer, or choose another --out."
        )


def _method(length: int, method: str = "causal", **settings: Any) -> Any:
    import generative
    from calib.runtime import InputError

    if method.strip().lower() in generative.LOSSES:
        # Its output layer is the path, so it learns windows of the length that is asked for.
        window = settings.setdefault("window", max(length, generative.FEWEST_DAYS))
        if length > window:
            raise InputError(f"The paper's GAN cannot give a --length over its --window, {window}.")
    return generative.named_method(method, **settings)


def _split(
    returns: "pd.Series", order: str | None, since: str | None = None, until: str | None = None
) -> "tuple[pd.Series, pd.Series]":
    """The returns to train on, and those after them."""
    import pandas as pd

    from calib.market import parse_date
    from calib.runtime import InputError

    if (since or until) and not isinstance(returns.index, pd.DatetimeIndex):
        raise InputError("--since and --until need a file with dates.")
    if since:
        returns = returns[returns.index.normalize() > pd.Timestamp(parse_date(since, order))]
    if not until:
        return returns, returns.iloc[:0]
    early = returns.index.normalize() <= pd.Timestamp(parse_date(until, order))
    return returns[early], returns[~early]


def _scores(
    trained: "Generator", sample: "Floats", real: "Floats", later: "pd.Series", seed: int
) -> "dict[str, dict[str, Score]]":
    """By period and method. A baseline that cannot be fitted is left out."""
    import generative
    from calib.runtime import InputError

    samples = {trained.method: sample}
    for name in ("garch", "bootstrap"):
        with suppress(InputError):
            if name not in samples:
                baseline = generative.train(real, name)
                samples[name] = baseline.sample(_SCORED_PATHS, trained.window, seed + 1)
    periods = {"trained": real}
    if len(later) >= generative.FEWEST_DAYS:
        periods["later"] = later.to_numpy()
    return {
        name: {method: generative.score(each, returns, real) for method, each in samples.items()}
        for name, returns in periods.items()
    }


def _rows(scores: "dict[str, Score]") -> dict[str, dict[str, float]]:
    return {method: score.row() for method, score in scores.items()}


def _report(
    name: str,
    subtitle: str,
    trained: "Generator",
    sample: "Floats",
    real: "Floats",
    scores: "dict[str, dict[str, Score]]",
    later: str,
) -> "Page":
    import generative
    from calib.reporting import Page
    from calib.runtime import Finding

    own = scores["trained"][trained.method]
    page = Page(f"Paths like {name}", f"{trained.method}: {subtitle}", own.findings())
    if not (same := trained.was_trained_on(real)):
        detail = "So copying is not tested on its own data, and it may have seen the later days."
        headline = "The generator was trained on other returns than these."
        page.findings.append(Finding("caution", headline, detail))
    for key, by_method in scores.items():
        where = "the real facts" if key == "trained" else "the later period's facts"
        listed = ", ".join(f"{method} {each.distance:.4f}" for method, each in by_method.items())
        page.findings.append(
            Finding("note", f"Distance from {where}:", f"{listed}. Lower is better.")
        )
    page.section("The paths")
    page.text(
        f"The generator is scored on {len(sample)} separate paths of {sample.shape[1]:,} steps "
        "from its long-run distribution, against real windows of that length. A step is one row "
        "of the price file."
    )
    generative.add_paths(page, sample, real)
    page.section("The nine stylized facts")
    generative.add_facts(page, own, trained.method)
    page.section("Against the baselines")
    caption = "On the period of the training." if same else "On the given prices."
    generative.add_distances(page, _rows(scores["trained"]), caption)
    if "later" in scores:
        generative.add_distances(page, _rows(scores["later"]), f"On the later {later}.")
    if "checkpoints" in trained.training:
        page.section("Training")
        generative.add_training(page, trained)
    page.section("How to rerun it")
    page.code(command_line())
    return page
