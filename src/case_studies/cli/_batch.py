"""`calib batch`."""

import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from ._fit import FIT
from ._options import QUOTES, with_options
from ._results import Out, announce, command_line

_EACH_FIT = {name: option for name, option in FIT.items() if name != "cores"}
# What every fit loads. They load beside this process, which meanwhile reads the first chains.
_LIBRARIES = ("pymc", "pytensor.link.numba.dispatch", "arviz_stats.base", "h5netcdf", "h5py")


@with_options(given=_EACH_FIT, data=QUOTES)
def batch(
    files: Annotated[
        list[Path],
        typer.Argument(metavar="FILES...", help="Quote files, folders of them, or study files."),
    ],
    given: dict[str, Any],
    data: dict[str, Any],
    out: Out = Path("out/batch"),
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace an earlier result; unchanged fits stay.")
    ] = False,
    study: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A study file for all the quote files.")
    ] = None,
    workers: Annotated[
        int | None,
        typer.Option("--workers", "--cores", metavar="N", help="Processes.  [default: one a core]"),
    ] = None,
    scheduler: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Use this Dask scheduler's workers.")
    ] = None,
    reports: Annotated[bool, typer.Option("--reports", help="A report for each fit too.")] = False,
) -> None:
    """Fit each underlying on each day in many files.

    Writes report.html, batch.csv, summary.json, and a folder under fits/ for each chain. If it is
    stopped, the same command goes on from the finished fits.
    """
    from calib.runtime import showing_progress, using_workers

    with showing_progress(), using_workers(workers, scheduler, preload=_LIBRARIES):
        from case_studies._batch import run_batch
        from case_studies._batch_store import unfinished_folder

        try:
            result = run_batch(files, study, data, given, out, overwrite, reports, command_line())
        except (KeyboardInterrupt, OSError):
            if (kept := unfinished_folder(out)).is_dir():
                note = f"Finished fits are kept in {kept}. The same command goes on."
                print(note, file=sys.stderr)
            raise
    announce(out, result.findings)
