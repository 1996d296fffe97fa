"""How problems and results show in a notebook. All text is escaped, and no script is needed."""

from collections.abc import Mapping
from html import escape
from typing import Any

from ._findings import Finding

_COLOURS = {"good": "#23804d", "note": "#3b6ea8", "caution": "#c27d0e", "failed": "#b8322a"}
_MOST_ROWS = 24
_MOST_COLUMNS = 24


def card(title: str, *parts: Any) -> str:
    """HTML for `_repr_html_`. A part is a `Finding`, a mapping of facts, a DataFrame or text.

    It sets no text or background colour, so that it suits dark themes too.
    """
    body = "".join(_part(part) for part in parts if part is not None)
    # The classes stop a notebook from reading text between dollar signs as mathematics.
    return f'<div class="tex2jax_ignore mathjax_ignore"><h4>{escape(title)}</h4>{body}</div>'


def framed(page: str) -> str:
    """A whole HTML page in a frame, so that its styles stay out of the notebook."""
    style = "width:100%;height:40rem;border:0;resize:vertical"
    return f'<iframe title="Report" style="{style}" srcdoc="{escape(page)}"></iframe>'


def _part(part: Any) -> str:
    if isinstance(part, Finding):
        style = f"border-left:4px solid {_COLOURS[part.level]};padding:.1em .7em;margin:.4em 0"
        return f'<div style="{style}"><b>{escape(part.headline)}</b> {escape(part.detail)}</div>'
    if isinstance(part, Mapping):
        cell = '<{0} style="text-align:left;vertical-align:top">{1}</{0}>'.format
        rows = (cell("th", escape(name)) + cell("td", escape(str(part[name]))) for name in part)
        return f"<table>{''.join(f'<tr>{row}</tr>' for row in rows)}</table>"
    if hasattr(part, "to_html"):
        table = part.dropna(axis=1, how="all").to_html(
            index=any(part.index.names),
            float_format=_number,
            na_rep="–",
            max_rows=_MOST_ROWS,
            max_cols=_MOST_COLUMNS,
            show_dimensions="truncate",
            border=0,
        )
        return f'<div style="overflow-x:auto">{table}</div>'
    return f"<p>{escape(str(part))}</p>"


def _number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 1e4 else f"{value:.5g}"
