"""`calib check`: test a fit against its underlying's history."""

from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from ._options import TABLE, with_options
from ._results import Overwrite, Seed, command_line, finish


@with_options(reading=TABLE)
def check(
    posterior: Annotated[Path, typer.Argument(metavar="DIR", help="The result of calib fit.")],
    prices: Annotated[Path, typer.Option(metavar="FILE", help="The underlying's price history.")],
    reading: dict[str, Any],
    asset: Annotated[
        str | None, typer.Option(metavar="NAME", help="The one to take, in a file of several.")
    ] = None,
    generator: Annotated[
        str,
        typer.Option(
            metavar="NAME|FILE",
            help="Shown beside the model: a method of calib generate, a saved generator, or none.",
        ),
    ] = "garch",
    paths: Annotated[int, typer.Option(max=100_000, help="How many paths to simulate.")] = 1000,
    length: Annotated[int, typer.Option(help="How many of the latest returns to test.")] = 2520,
    steps_a_year: Annotated[
        float | None, typer.Option(help="Returns in a year.  [default: from the dates, or 252]")
    ] = None,
    reprice: Annotated[int, typer.Option(help="How many quotes to reprice on paths.")] = 120,
    level: Annotated[float, typer.Option(help="The chance of rejecting a right model.")] = 0.05,
    out: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Folder for the result.  [default: out/DIR-check]"),
    ] = None,
    seed: Seed = 0,
    overwrite: Overwrite = False,
) -> None:
    """Test whether a fitted model could have produced its underlying's history.

    Writes report.html, statistics.csv, repriced.csv and summary.json. Exits with 3 if the history
    rejects the model, or if Monte Carlo disagrees with the fit's operator.
    """
    import calib
    import generative
    from calib.market import write_csv
    from calib.runtime import check_destination

    folder = posterior.resolve()
    name = folder.parent.name if folder.name == "posterior.nc" else folder.name.removesuffix(".nc")
    out = out or Path("out", f"{name}-check")
    if (out / "posterior.nc").exists():
        raise calib.InputError(f"{out} holds a fit. Give the check another folder with --out.")
    check_destination(out, overwrite)
    fit = calib.load(posterior)
    with calib.showing_progress():
        result = generative.check(
            fit,
            prices,
            generator=_generator(generator),
            paths=paths,
            length=length,
            reprice=reprice,
            level=level,
            asset=asset,
            steps_a_year=steps_a_year,
            seed=seed,
            **reading,
        )
    page = result.report(f"{name} against {prices.name}: {result.history}")
    page.section("How to rerun it")
    page.code(command_line())
    files = {"statistics.csv": partial(write_csv, result.table, index=True)}
    if result.repriced is not None:
        files["repriced.csv"] = partial(write_csv, result.repriced)
    finish(out, overwrite, page, result.summary() | {"seed": seed}, files, ["repriced.csv"])


def _generator(word: str) -> Any:
    import generative

    if word.lower() == "none":
        return None
    if word.lower() not in generative.METHODS and (Path(word).exists() or Path(word).suffix):
        return generative.load(word)
    return generative.named_method(word)
