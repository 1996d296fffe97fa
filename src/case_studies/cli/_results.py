"""What every command that writes a result folder shares: its options, its files, its ending."""

import shlex
import sys
from collections.abc import Callable, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

if TYPE_CHECKING:
    from calib.reporting import Page

Out = Annotated[Path, typer.Option(metavar="DIR", help="Folder for the result.")]
Seed = Annotated[int, typer.Option(min=0, help="The same seed gives the same result.")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace an earlier result.")]
Quick = Annotated[bool, typer.Option("--quick", help="A smaller run, in minutes.")]

SUMMARY_FORMAT = 1


def command_line() -> str:
    """The running command, as it could be typed again."""
    return shlex.join(["calib", *sys.argv[1:]])


def finish(
    out: Path,
    overwrite: bool,
    page: "Page",
    summary: Mapping[str, Any],
    files: Mapping[str, Callable[[Path], object]],
) -> None:
    """Write the folder whole, print the report's path, and exit with 3 if a finding failed.

    `files` maps each further file's name to a function that writes it.
    """
    from pydantic_core import to_json

    from calib.runtime import whole_folder

    passed = all(finding.level != "failed" for finding in page.findings)
    findings = [asdict(finding) for finding in page.findings]
    content = {"format": SUMMARY_FORMAT, "passed": passed, "findings": findings, **summary}
    text = to_json(content, indent=2, inf_nan_mode="null", fallback=lambda array: array.tolist())
    with whole_folder(out, overwrite) as folder:
        for name, write in files.items():
            write(folder / name)
        page.save(folder / "report.html")
        (folder / "summary.json").write_bytes(text + b"\n")
    for finding in page.findings:
        print(finding, file=sys.stderr)
    print(out / "report.html")
    if not passed:
        raise typer.Exit(3)
