"""Whole commands, each in a new process on a warm cache."""

import subprocess
import sys
import time
from pathlib import Path

import pytest

from tests.benchmarks.timing import show

pytestmark = pytest.mark.bench

CALIB = Path(sys.executable).with_name("calib")


def wall_seconds(*words, repeat=3):
    """The best of a few runs, after one that warms the caches."""
    times = []
    for _ in range(repeat + 1):
        began = time.perf_counter()
        subprocess.run(words, check=True, capture_output=True)
        times.append(time.perf_counter() - began)
    return min(times[1:])


def test_help_against_importing_numpy():
    ours = wall_seconds(CALIB, "--help", repeat=10)
    theirs = wall_seconds(sys.executable, "-c", "import numpy", repeat=10)
    show("calib --help over importing NumPy", ours / theirs, "<= 3", f"{ours:.2f} s")


def test_heston_fit_against_importing_pymc(real_data, tmp_path):
    theirs = wall_seconds(sys.executable, "-c", "import pymc, nutpie")
    for chain in (
        Path("examples/simulated_index.csv"),
        real_data / "data/chains/cboe_spx_2023-09-14.csv",
    ):
        words = "fit", chain, "--model", "heston", "--out", tmp_path / "fit", "--overwrite"
        ours = wall_seconds(CALIB, *words, repeat=2)
        detail = f"{ours:.1f} s and {theirs:.1f} s"
        show(f"calib fit {chain.name} over importing PyMC", ours / theirs, "<= 4", detail)
