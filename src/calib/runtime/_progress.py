"""Progress on standard error: a bar on a terminal, one line a stage elsewhere."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_showing = ContextVar("showing", default=False)


@contextmanager
def showing_progress(show: bool = True) -> Iterator[None]:
    """Show or hide the progress of everything that runs in the block. The default is hidden."""
    token = _showing.set(show)
    try:
        yield
    finally:
        _showing.reset(token)


@contextmanager
def progress(stage: str, total: int | None = None) -> Iterator[Callable[[float], None]]:
    """Announce a stage, and yield a function that takes how much of `total` is done."""
    if not _showing.get():
        yield lambda done: None
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

    columns = TextColumn("{task.description:<32}", markup=False), BarColumn(), TimeElapsedColumn()
    with Progress(*columns, console=Console(stderr=True), redirect_stdout=False) as bar:
        task = bar.add_task(stage, total=total)
        with showing_progress(False):
            yield lambda done: bar.update(task, completed=done)
        bar.update(task, total=1, completed=1)


def progress_lines() -> Callable[[str], None]:
    """A function that prints a line, if progress is shown now. It works within later stages too."""
    if not _showing.get():
        return lambda line: None
    return lambda line: print(line, file=sys.stderr, flush=True)
