"""The time of every public call and command: its first run and later ones, small and large.

Each prints as a row of docs/timings.md. Choose some with `-k`.
"""

import multiprocessing
import os
import re
import shutil
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from importlib import import_module
from pathlib import Path

import pytest

from tests.benchmarks.uses import declared

pytestmark = pytest.mark.bench

USES = declared()
LONG_STUDIES = [key for key, use in USES.items() if re.match("calib study (?!card)", use.name)]
COMMANDS = [key for key, use in USES.items() if use.is_command and key not in LONG_STUDIES]
CALLS = [key for key, use in USES.items() if not use.is_command]


def once(function):
    began = time.perf_counter()
    function()
    return time.perf_counter() - began


def best(function):
    """The best time of as many calls as begin within half a second."""
    times = [once(function)]
    while sum(times) < 0.5 and len(times) < 200:
        times.append(once(function))
    return min(times)


def written(seconds):
    scale, unit = (1, "s") if seconds >= 0.1 else (1e3, "ms") if seconds >= 1e-4 else (1e6, "µs")
    return f"{float(f'{seconds * scale:.2g}'):g} {unit}"


def show_row(use, first, small, large=None):
    name = re.sub(r"[a-z_]+\.[\w.]+|^calib .*", r"`\g<0>`", use.name)
    cells = name, use.small, written(first) if first else "–", written(small)
    cells += (use.large, written(large)) if large else ("", "")
    print("\n| " + " | ".join(cells) + " |", end="")


def time_call(key, folder):
    module, name = key.split(":")
    use = getattr(import_module(f"tests.benchmarks.uses.{module}"), name)
    small = use.prepare(False, folder)
    times = [once(small), best(small)]
    return [*times, best(use.prepare(True, folder))] if use.large else times


@pytest.mark.parametrize("key", CALLS)
def test_call(key, tmp_path):
    """The first call is in a new process, with the compiled code on disk."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        show_row(USES[key], *process.submit(time_call, key, tmp_path).result())


def time_command(words, folder, **environment):
    shutil.rmtree(folder / "out", ignore_errors=True)
    command = [Path(sys.executable).with_name("calib"), *map(str, words)]
    began = time.perf_counter()
    done = subprocess.run(command, capture_output=True, cwd=folder, env=os.environ | environment)
    assert done.returncode == 0, done.stderr.decode()
    return time.perf_counter() - began


@pytest.mark.parametrize("key", COMMANDS)
def test_command(key, tmp_path):
    """The first run has empty caches of compiled code. Results go to ./out."""
    use = USES[key]
    caches = {
        "NUMBA_CACHE_DIR": str(tmp_path / "numba"),
        "PYTENSOR_FLAGS": f"base_compiledir={tmp_path / 'pytensor'}",
    }
    small = use.prepare(False, tmp_path)
    runs = [small, small, use.prepare(True, tmp_path)] if use.large else [small, small]
    show_row(use, *(time_command(words, tmp_path, **caches) for words in runs))


@pytest.mark.parametrize("key", LONG_STUDIES)
def test_study(key, tmp_path):
    """Once, with whatever is compiled already."""
    show_row(USES[key], None, time_command(USES[key].prepare(False, tmp_path), tmp_path))
