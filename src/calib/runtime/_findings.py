"""The plain statements that open a report and set a command's exit status."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Finding:
    """One line of a verdict. A ``"failed"`` one means that the result should not be used."""

    level: Literal["good", "note", "caution", "failed"]
    headline: str
    detail: str = ""

    def __str__(self) -> str:
        return f"{self.headline} {self.detail}".strip()
