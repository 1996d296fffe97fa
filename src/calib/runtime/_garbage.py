"""Garbage collection in the processes that are ours: the command and its workers."""

import atexit
import gc
import sys


def collect_rarely() -> None:
    """Imports and graphs make millions of objects that live to the end.

    Searching them for garbage, on the way and again at exit, would take a fifth of a fit's time.
    """
    gc.set_threshold(200_000)
    atexit.register(_skip_last_collection)


def _skip_last_collection() -> None:
    # Torch's extensions would report what is not collected as leaks.
    if "torch" not in sys.modules:
        gc.freeze()
