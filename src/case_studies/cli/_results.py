"""What every command that writes a result folder shares: its options, its files, its ending."""

import shlex
import sys
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

if TYPE_CHECKING:
    from calib.reporting import Page
    from calib.runtime import Finding

Out = Annotated[Path, typer.Option(metavar="DIR", help="Folder for the result.")]
Seed = Annotated[int, typer.Option(min=0, help="The same seed gives the same result.")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace an earlier result.")]
Quick = Annotated[bool, typer.Option("--quick", help="A smaller run, in minutes.")]


def command_line() -> str:
    """The running command, as it could be typed again."""
    return shlex.join(["calib", *sys.argv[1:]])


def write_result(
    out: Path,
    overwrite: bool,
    page: "Page",
    summary: Mapping[str, Any],
    files: Mapping[str, Callable[[Path], object]],
    obsolete: Collection[str] = (),
) -> None:
    """Write the folder whole.

    `files` maps each further file's name to a function that writes it. An earlier result's
    `obsolete` files go, where its other files would be kept.
    """
    from case_studies._folder import REPORT, summary_json, write_folder

    content = summary_json(page.findings, summary)
    write_folder(out, overwrite, content, {**files, REPORT: page.save}, obsolete)


def finish(
    out: Path,
    overwrite: bool,
    page: "Page",
    summary: Mapping[str, Any],
    files: Mapping[str, Callable[[Path], object]],
    obsolete: Collection[str] = (),
) -> None:
    """`write_result`, then `announce`."""
    write_result(out, overwrite, page, summary, files, obsolete)
    announce(out, page.findings)


def announce(out: Path, findings: "list[Finding]") -> None:
    """Print the verdict and the report's path, and exit with 3 if a finding failed."""
    from case_studies._folder import REPORT, passed

    for finding in findings:
        print(finding, file=sys.stderr)
    print(out / REPORT)
    if not passed(findings):
        raise typer.Exit(3)
