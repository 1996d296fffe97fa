"""An ordered map over threads, for work that releases the GIL, as every pricing kernel does."""

import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar

_confined = ContextVar("confined", default=False)


@contextmanager
def on_one_core() -> Iterator[None]:
    """Make one core the default in the block, as it should be where every core has a worker."""
    token = _confined.set(True)
    try:
        yield
    finally:
        _confined.reset(token)


def available_cores() -> int:
    """The number of cores that this process may run on."""
    if _confined.get():
        return 1
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def parallel_map[T, R](
    function: Callable[[T], R],
    items: Iterable[T],
    cores: int | None = None,
    on_error: Callable[[], None] = lambda: None,
) -> list[R]:
    """Apply `function` to each item on up to `cores` threads (default: all), keeping the order.

    After an error or Ctrl-C no further item starts, and `on_error` can stop those still running.
    """
    items = list(items)
    workers = min(cores or available_cores(), len(items))
    pool = ThreadPoolExecutor(workers) if workers > 1 else None
    try:
        return list(pool.map(function, items) if pool else map(function, items))
    except BaseException:
        if pool:
            pool.shutdown(wait=False, cancel_futures=True)
        on_error()
        raise
    finally:
        if pool:
            pool.shutdown()
