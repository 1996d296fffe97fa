"""A real Dask cluster on loopback, and ways to watch processes."""

import logging
import time
from contextlib import contextmanager
from tempfile import TemporaryDirectory

import distributed
import psutil


@contextmanager
def dask_cluster(workers=2, threads=1):
    """Worker processes that a nanny starts again when they die. There is no dashboard.

    They work in an empty folder, so they cannot open a file by its relative name.
    """
    with (
        TemporaryDirectory() as empty,
        distributed.LocalCluster(
            host="127.0.0.1",
            n_workers=workers,
            threads_per_worker=threads,
            processes=True,
            memory_limit=0,
            preload=[f"import os\nos.chdir({empty!r})"],
            dashboard_address=None,
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
            silence_logs=logging.CRITICAL,
        ) as cluster,
    ):
        yield cluster


def until(condition, seconds=300):
    """Wait for `condition` to give something true, and return that."""
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.02)
    return found


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
