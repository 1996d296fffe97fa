"""Two workers against one that is pinned to one core, on 20 chains."""

import os
import subprocess
import sys
import time
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from case_studies.studies._simulated_chain import simulated_chain
from tests.benchmarks.timing import one_core, show

pytestmark = pytest.mark.bench
CHAINS = 20
# About as many quotes as the monthly expiries of SPX have.
STRIKES, DAYS = 100, np.geomspace(9, 900, 20).round().astype(int)


def timed_batch(files, workers, out):
    """Seconds from the command's start to each fit's end, and to its own."""
    words = ["batch", *files, "--model", "heston", "--rate", "0.04", "--dividend-yield", "0.015"]
    command = [Path(sys.executable).with_name("calib"), *words, "--workers", str(workers)]
    began = time.perf_counter()
    with one_core() if workers == 1 else nullcontext():
        process = subprocess.Popen([*command, "--out", out], stderr=subprocess.PIPE, text=True)
    with process:
        ends = [time.perf_counter() - began for line in process.stderr if line.startswith("day-")]
    assert process.returncode == 0 and len(ends) == len(files)
    return ends, time.perf_counter() - began


def test_two_workers_against_one(tmp_path):
    assert len(os.sched_getaffinity(0)) >= 2
    rng, files = np.random.default_rng(0), [tmp_path / f"day-{i}.csv" for i in range(CHAINS)]
    for i, path in enumerate(files):
        truth = [0.02 + 0.001 * i, 2, 0.045, 0.7, -0.7]
        table, late = (
            simulated_chain(truth, rng, strikes=STRIKES, days=DAYS),
            pd.Timedelta(7 * i, "D"),
        )
        table.assign(date=table["date"] + late, expiry=table["expiry"] + late).to_csv(path)
    timed_batch(files[:1], 1, tmp_path / "warm")
    (one, whole_one), (two, whole_two) = (timed_batch(files, n, tmp_path / f"{n}") for n in (1, 2))
    assert (tmp_path / "1/batch.csv").read_bytes() == (tmp_path / "2/batch.csv").read_bytes()
    detail = f"{whole_one:.1f} s and {whole_two:.1f} s"
    show(
        "Batch of 20 chains, whole command: two workers / one",
        whole_one / whole_two,
        "≥ 1.7",
        detail,
    )
    # The first two fits hold each worker's start-up.
    each_one, each_two = ((ends[-1] - ends[1]) / (CHAINS - 2) for ends in (one, two))
    detail = f"{each_one:.2f} s and {each_two:.2f} s a chain"
    show("The same, once the workers have started", each_one / each_two, "≥ 1.7", detail)
