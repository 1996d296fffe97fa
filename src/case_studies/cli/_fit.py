"""`calib fit` and `calib compare`."""

from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from ._options import QUOTES, option, with_options
from ._results import Overwrite, command_line, finish

Input = Annotated[Path, typer.Argument(metavar="INPUT", help="A quote file, or a TOML study file.")]
Out = Annotated[
    Path | None, typer.Option(metavar="DIR", help="Folder for the result.  [default: out/INPUT]")
]


_RUN = {
    "noise": option(str, "NAME", "discrepancy (the default for a chain), gaussian or student-t."),
    "trim": option(
        bool,
        None,
        "Leave out far wings and the last days.  [default: unless local-vol]",
        "--trim/--no-trim",
    ),
    "surrogate": option(
        str,
        "[NAME|FILE]",
        "Sample through a network: reduced-basis (if given alone), paper, or a saved one.",
    ),
    "uncorrected": option(
        bool, None, "Keep the surrogate's own posterior, as the paper does.", "--uncorrected"
    ),
    "draws": option(int, "N", "Draws in each chain.  [default: 500]"),
    "chains": option(int, "N", "[default: 4]"),
    "cores": option(int, "N", "[default: all]"),
    "seed": option(int, "N", "The same seed gives the same draws.  [default: 0]"),
}
_MODELS = "black-scholes, term-structure, local-vol, heston, bates, merton or variance-gamma."
_SAMPLERS = (
    "auto, importance, nuts, smc, demetropolis, slice, mh, mh-whitened, laplace, advi or "
    "delayed-acceptance."
)
FIT = {
    "model": option(str, "NAME", _MODELS),
    "sampler": option(str, "NAME", f"{_SAMPLERS}  [default: auto]"),
    "hold_out": option(str, "strikes|expiries|wings", "Refit without these, and predict them."),
} | _RUN
_COMPARE = {
    "model": option(str, "A,B", f"{_MODELS} Several are ranked by LOO.", "--model", "--models"),
    "sampler": option(str, "A,B", f"{_SAMPLERS}  [default: auto,nuts]", "--samplers"),
} | _RUN


@with_options(given=FIT, data=QUOTES)
def fit(
    source: Input,
    given: dict[str, Any],
    data: dict[str, Any],
    out: Out = None,
    overwrite: Overwrite = False,
    scheduler: Annotated[
        str | None,
        typer.Option(
            metavar="ADDRESS", help="A Dask scheduler, for a surrogate's training solves."
        ),
    ] = None,
) -> None:
    """Calibrate a model to option quotes.

    Writes report.html, posterior.nc, draws.csv, fitted.csv, left_out.csv and summary.json; and if
    asked for, surrogate.safetensors and the tables of a study file's checks.
    """
    from calib.runtime import check_destination, progress, showing_progress, using_workers
    from case_studies._run import OPTIONAL_FILES, check_one_of_each, run_study
    from case_studies._study_file import read_study

    out = out or Path("out", source.stem)
    check_destination(out, overwrite)
    check_one_of_each(given)
    study = read_study(source, data, given)
    if scheduler is not None and study.surrogate is None:
        raise typer.BadParameter("Only a surrogate's solves use it.", param_hint="--scheduler")
    with showing_progress(), using_workers(1 if scheduler is None else None, scheduler):
        run = run_study(study)
        with progress("Writing the report"):
            page = run.report(command_line())
    finish(out, overwrite, page, run.summary, run.files, OPTIONAL_FILES)


@with_options(given=_COMPARE, data=QUOTES)
def compare(
    source: Input,
    given: dict[str, Any],
    data: dict[str, Any],
    out: Out = None,
    overwrite: Overwrite = False,
) -> None:
    """Compare samplers on one calibration, and rank several models by LOO.

    Writes report.html, comparison.csv and summary.json; with several models, models.csv too.
    """
    import calib
    from calib.market import write_csv
    from calib.runtime import check_destination
    from case_studies._study_file import read_study

    out = out or Path("out", f"{source.stem}-comparison")
    check_destination(out, overwrite)
    study = read_study(source, data, given)
    with calib.showing_progress():
        samplers = study.samplers or study.checks.samplers or ("auto", "nuts")
        result = calib.compare(study.problems, samplers, **study.settings)
    first = study.problems[0]
    subtitle = f"{first.model.name} on {len(first.data):,} quotes from {source}"
    tables = {"comparison": result.table} | (
        {} if result.models is None else {"models": result.models}
    )
    finish(
        out,
        overwrite,
        calib.comparison_report(result, subtitle, command_line()),
        {name: table.to_dict("records") for name, table in tables.items()} | vars(study.sampling),
        {f"{name}.csv": partial(write_csv, table) for name, table in tables.items()},
        ["models.csv"],
    )
