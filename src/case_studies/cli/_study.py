"""`calib study`: run a bundled case study."""

from importlib import import_module
from pathlib import Path
from typing import Annotated

import typer

from ._results import Overwrite, Quick, Seed, command_line, finish

STUDIES = ("lookback", "chain", "residual", "gan", "portfolio", "cardinality")


def study(
    name: Annotated[str, typer.Argument(metavar="NAME", help=f"One of: {', '.join(STUDIES)}.")],
    data: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Your data in place of the study's own.")
    ] = None,
    quick: Quick = False,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Folder for the result.  [default: out/NAME]")
    ] = None,
    seed: Seed = 0,
    overwrite: Overwrite = False,
) -> None:
    """Test a paper's claims, and report whether they hold."""
    from calib.runtime import check_destination, showing_progress, unknown_name

    if name not in STUDIES:
        raise unknown_name("There is no study", name, STUDIES)
    out = out or Path("out", name)
    check_destination(out, overwrite)
    with showing_progress():
        outcome = import_module(f"case_studies.studies._{name}").run(data, quick, seed)
    outcome.page.section("How to rerun it")
    outcome.page.code(command_line())
    finish(out, overwrite, outcome.page, outcome.summary, outcome.files)
