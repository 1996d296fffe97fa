"""`calib fit` and `calib compare`."""

import json
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ._options import QUOTES, option, with_options
from ._results import Overwrite, command_line, finish

if TYPE_CHECKING:
    from calib import Fit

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
_FIT = {
    "model": option(str, "NAME", _MODELS),
    "sampler": option(str, "NAME", f"{_SAMPLERS}  [default: auto]"),
    "hold_out": option(str, "strikes|expiries|wings", "Refit without these, and predict them."),
} | _RUN
_COMPARE = {
    "model": option(str, "A,B", f"{_MODELS} Several are ranked by LOO.", "--model", "--models"),
    "sampler": option(str, "A,B", f"{_SAMPLERS}  [default: auto,nuts]", "--samplers"),
} | _RUN


@with_options(given=_FIT, data=QUOTES)
def fit(
    source: Input,
    given: dict[str, Any],
    data: dict[str, Any],
    out: Out = None,
    overwrite: Overwrite = False,
) -> None:
    """Calibrate a model to option quotes.

    Writes report.html, posterior.nc, draws.csv, fitted.csv, left_out.csv and summary.json; and if
    asked for, held_out.csv and surrogate.safetensors.
    """
    import calib
    from calib.calibration import FILE_NAME, check_hold_out
    from calib.market import write_csv
    from calib.runtime import check_destination, progress
    from case_studies._study_file import read_study

    out = out or Path("out", source.stem)
    check_destination(out, overwrite)
    for name in ("model", "sampler"):
        if "," in given.get(name, ""):
            raise calib.InputError(f"A fit takes one {name}. For several, use calib compare.")
    study = read_study(source, data, given)
    if study.hold_out:
        check_hold_out(study.problems[0], study.hold_out)
    with calib.showing_progress():
        result, sampling = (
            study.problems[0].fit(*study.samplers[:1], **study.settings),
            study.sampling,
        )
        held = None
        if study.hold_out:
            held = calib.hold_out(result, study.hold_out, seed=sampling.seed, cores=sampling.cores)
        with progress("Writing the report"):
            page = calib.fit_report(result, command_line(), held)
    files: dict[str, Any] = {
        FILE_NAME: result.save,
        "fitted.csv": partial(write_csv, result.fitted.dropna(axis=1, how="all")),
        "left_out.csv": partial(write_csv, result.problem.left_out),
        "draws.csv": partial(write_csv, result.draws()),
    }
    if held:
        files["held_out.csv"] = partial(write_csv, held.scores.dropna(axis=1, how="all"))
    if len(result.stand_ins) == 1:
        files["surrogate.safetensors"] = vars(result.stand_ins[0])["surrogate"].save
    finish(out, overwrite, page, summary_of(result) | {"hold_out": held and held.summary}, files)


def summary_of(fit: "Fit") -> dict[str, Any]:
    """A fit's figures, for summary.json."""
    from calib.calibration import against_prior, declaration_of, quality, versions

    facts, problem = fit.idata["posterior"].attrs, fit.problem
    spot = (
        fit.values()["spot"].mean() if problem.carry.spot is not None else problem.data.market.spot
    )
    return {
        "model": problem.model.name,
        "spot": spot,
        "diagnostics": vars(fit.diagnostics) | {"converged": fit.diagnostics.converged},
        "steps": json.loads(facts["steps"]),
        "cost": {
            name: facts[name] for name in ("seconds", "setup_seconds", "solves", "failed_solves")
        },
        "grid": {name: fit.idata.attrs[name] for name in ("resolution", "grid_shift")},
        "surrogate": json.loads(facts.get("surrogate", "null")),
        "fit": quality(fit.fitted),
        "left_out": problem.left_out["status"].value_counts().to_dict(),
        "parameters": against_prior(fit).drop(columns="variable").to_dict("index"),
        "declaration": declaration_of(problem),
        "seed": fit.idata.attrs["seed"],
        "versions": versions(),
    }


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
        result = calib.compare(study.problems, study.samplers or ("auto", "nuts"), **study.settings)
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
    )
