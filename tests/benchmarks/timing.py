"""Timing on one core, and the lines that `make bench` prints."""

import os
import timeit
from contextlib import contextmanager


@contextmanager
def one_core():
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(cores)})
    try:
        yield
    finally:
        os.sched_setaffinity(0, cores)


def seconds(function, repeat=5):
    """The best time of one call."""
    function()
    timer = timeit.Timer(function)
    count, first = timer.autorange()
    return min([first, *timer.repeat(repeat - 1, count)]) / count


def show(name, value, target="", detail=""):
    print(f"\n{name:<66} {float(f'{value:.3g}'):>10,g}   {target:<8} {detail}", end="")
