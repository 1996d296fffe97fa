"""The one HTML page builder. Pages are self-contained, and all text in them is escaped."""

import base64
import io
from collections.abc import Iterable, Mapping
from importlib.resources import files
from pathlib import Path
from typing import Any

import jinja2
import pandas as pd
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

from calib.runtime import Finding, framed, whole_file

from ._terms import terms_in

_DOTS_PER_INCH = 130
_PIXELS_PER_INCH = 100
_PNG = {"compress_level": 3}


class Page:
    """A report that opens with its `findings`, followed by whatever is added, in order."""

    def __init__(self, title: str, subtitle: str = "", findings: Iterable[Finding] = ()) -> None:
        self.title, self.subtitle, self.findings = title, subtitle, list(findings)
        self._blocks: list[dict[str, Any]] = []

    def section(self, heading: str) -> None:
        """Start a section."""
        self._blocks.append({"kind": "section", "text": heading})

    def text(self, paragraph: str) -> None:
        """Add a paragraph."""
        self._blocks.append({"kind": "text", "text": paragraph})

    def items(self, lines: Iterable[str]) -> None:
        """Add a bulleted list."""
        self._blocks.append({"kind": "items", "lines": list(lines)})

    def code(self, text: str) -> None:
        """Add preformatted text."""
        self._blocks.append({"kind": "code", "text": text})

    def figure(self, figure: Figure, caption: str) -> None:
        """Add a figure. The caption says how to read it."""
        image = io.BytesIO()
        figure.set_dpi(_DOTS_PER_INCH)
        # savefig would draw it twice, once just for the layout.
        FigureCanvasAgg(figure).print_png(image, metadata={"Software": None}, pil_kwargs=_PNG)
        png = base64.b64encode(image.getvalue()).decode()
        width = round(figure.get_figwidth() * _PIXELS_PER_INCH)
        self._blocks.append({"kind": "figure", "png": png, "width": width, "caption": caption})

    def table(
        self,
        frame: pd.DataFrame,
        caption: str = "",
        formats: Mapping[str, str] | None = None,
        folded: str = "",
    ) -> None:
        """Add a table's columns, without its index.

        `formats` maps columns to format specifications such as ``".1%"``. With a `folded` label,
        the table is hidden until that label is clicked.
        """
        specs = [(formats or {}).get(name) for name in frame.columns]
        rows = frame.itertuples(index=False)
        self._blocks.append(
            {
                "kind": "table",
                "header": list(frame.columns),
                "numeric": [dtype.kind in "if" for dtype in frame.dtypes],
                "rows": [list(map(_cell, row, specs)) for row in rows],
                "caption": caption,
                "folded": folded,
            }
        )

    def html(self) -> str:
        """The whole page."""
        source = files(__package__).joinpath("page.html.j2").read_text("utf-8")
        template = jinja2.Environment(autoescape=True, trim_blocks=True).from_string(source)
        parts = {"title": self.title, "subtitle": self.subtitle, "findings": self.findings}
        return template.render(parts, blocks=self._blocks, terms=terms_in(self._words()))

    def _words(self) -> str:
        """What the page says outside its figures and the cells of its tables."""
        keys = "text", "lines", "header", "caption"
        said = [block.get(key, "") for block in self._blocks for key in keys]
        return " ".join(map(str, [*self.findings, *said]))

    def _repr_html_(self) -> str:
        return framed(self.html())

    def save(self, path: str | Path) -> None:
        """Write the page."""
        with whole_file(path) as scratch:
            scratch.write_text(self.html(), "utf-8")


def _cell(value: Any, spec: str | None) -> str:
    if pd.isna(value):
        return "–"
    if spec:
        return format(value, spec)
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, pd.Timestamp):
        return f"{value:%Y-%m-%d}"
    if isinstance(value, float):
        return f"{value:,.0f}" if abs(value) >= 1e5 else f"{value:.5g}"
    return f"{value:,}" if isinstance(value, int) else str(value)
