"""A result folder: its report, its summary and its other files."""

import json
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

from pydantic_core import to_json

from calib.runtime import Finding, InputError, whole_folder

type Writers = Mapping[str, Callable[[Path], object]]

SUMMARY_FORMAT = 1
SUMMARY = "summary.json"
REPORT = "report.html"


def passed(findings: Iterable[Finding]) -> bool:
    """Whether the result may be used."""
    return all(finding.level != "failed" for finding in findings)


def summary_json(findings: Collection[Finding], summary: Mapping[str, Any]) -> bytes:
    """The content of summary.json: strict JSON that opens with its format and the verdict."""
    verdict = {"passed": passed(findings), "findings": [asdict(finding) for finding in findings]}
    content = {"format": SUMMARY_FORMAT, **verdict, **summary}
    text = to_json(content, indent=2, inf_nan_mode="null", fallback=lambda array: array.tolist())
    return text + b"\n"


def read_summary(folder: Path) -> dict[str, Any]:
    """The summary.json of a result folder."""
    try:
        summary = json.loads((folder / SUMMARY).read_bytes())
        if summary["format"] <= SUMMARY_FORMAT:
            return summary
    except (FileNotFoundError, NotADirectoryError, KeyError, TypeError, ValueError):
        raise InputError(f"{folder} holds no whole result.") from None
    raise InputError(f"{folder} has format {summary['format']}. Upgrade bayescalib.")


def write_folder(
    out: Path, overwrite: bool, summary: bytes, files: Writers, obsolete: Collection[str] = ()
) -> None:
    """Write the folder whole. `files` maps each further file's name to a function that writes it.

    An earlier result's `obsolete` files go, where its other files would be kept.
    """
    with whole_folder(out, overwrite, obsolete) as folder:
        for name, write in files.items():
            write(folder / name)
        (folder / SUMMARY).write_bytes(summary)
