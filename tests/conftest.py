"""Fixtures for every test. Real data lives outside the repository, in $BAYESCALIB_DATA."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def real_data():
    """The folder that holds `data/` and `reference/`."""
    folder = os.environ.get("BAYESCALIB_DATA")
    if folder:
        return Path(folder).resolve(strict=True)
    if os.environ.get("BAYESCALIB_REQUIRE_DATA"):
        pytest.fail("BAYESCALIB_DATA is not set, and this run may not skip tests on real data")
    pytest.skip("set BAYESCALIB_DATA to run tests on real data")


@pytest.fixture(scope="session")
def run_calib():
    """Run the installed `calib` command in a process of its own."""

    def run(*arguments, cwd=None):
        command = [Path(sys.executable).with_name("calib"), *map(str, arguments)]
        return subprocess.run(command, capture_output=True, encoding="utf-8", cwd=cwd)

    return run
