"""The look that all figures share. Nothing here touches pyplot or Matplotlib's global settings."""

from matplotlib.axes import Axes
from matplotlib.figure import Figure

MODEL, DATA, MUTED, ACCENT = "#1f5fa8", "#2b2b2b", "#9aa5b1", "#d1600f"
SERIES = (
    "#1f5fa8",
    "#d1600f",
    "#23804d",
    "#b8322a",
    "#7a4fb0",
    "#8c6d1f",
    "#d060a0",
    "#17a2b0",
    "#6b7785",
    "#a5b320",
)

_PAGE_WIDTH = 10.0


def panels(count: int = 1, columns: int = 3, height: float = 2.7) -> tuple[Figure, list[Axes]]:
    """A page-wide figure with `count` styled panels, each `height` inches tall."""
    columns = min(columns, count)
    rows = -(-count // columns)
    width = _PAGE_WIDTH if columns > 1 else 0.7 * _PAGE_WIDTH
    figure = Figure(figsize=(width, rows * height), layout="constrained")
    axes = [figure.add_subplot(rows, columns, i + 1) for i in range(count)]
    for panel in axes:
        panel.set_prop_cycle(color=SERIES)
        panel.spines[["top", "right"]].set_visible(False)
        panel.grid(color="#e9edf1", linewidth=0.7)
        panel.set_axisbelow(True)
        panel.tick_params(labelsize=8)
        panel.locator_params(nbins=5)
    return figure, axes


def label(panel: Axes, title: str = "", x: str = "", y: str = "") -> None:
    """Title a panel and its axes. The words are taken as they are, never as mathematics."""
    panel.set_title(title, fontsize=10, loc="left", parse_math=False)
    panel.set_xlabel(x, fontsize=9, parse_math=False)
    panel.set_ylabel(y, fontsize=9, parse_math=False)


def legend(figure: Figure) -> None:
    """One legend above the panels, with each label once."""
    entries = {
        name: handle
        for panel in figure.axes
        for handle, name in zip(*panel.get_legend_handles_labels(), strict=True)
    }
    box = figure.legend(
        entries.values(),
        entries.keys(),
        loc="outside upper center",
        ncols=min(len(entries), 5),
        frameon=False,
        fontsize=9,
    )
    for text in box.get_texts():
        text.set_parse_math(False)
