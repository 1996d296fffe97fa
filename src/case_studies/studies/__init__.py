"""The bundled studies. Each is a module `_<name>` with ``run(data, quick, seed) -> Outcome``."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from calib.reporting import Page


@dataclass(frozen=True)
class Outcome:
    """A study's report, its figures for `summary.json`, and a writer for each further file."""

    page: "Page"
    summary: Mapping[str, Any]
    files: Mapping[str, Callable[[Path], object]]
