"""A kill, a Ctrl-C or a full disk leaves earlier results whole, and no half-written one."""

import json
import os
import resource
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from calib.runtime import whole_folder
from surrogates import simulate_panel
from tests import problems
from tests.stand_in_fits import stand_in_fit
from tests.test_portfolio import markets

CALIB = Path(sys.executable).with_name("calib")
WHOLE = {"old mine old", "new mine new"}
FIT = "lookbacks.csv --model term-structure --rate 0.03 --dividend-yield 0.01"
COMMANDS = {
    "fit": f"fit {FIT}",
    "compare": f"compare {FIT} --samplers auto,laplace",
    "batch": f"batch {FIT} --workers 1",
    "allocate": "allocate prices.csv --method exact",
    "generate": "generate history.csv --method garch --paths 50 --length 300",
    "check": "check posterior.nc --prices history.csv --paths 99 --reprice 0",
    "forecast": "forecast panel.csv --epochs 1",
    "study": "study cardinality --quick",
}


@pytest.mark.parametrize("disk", ["exchange", "rename"])
@pytest.mark.parametrize("way", ["kill", "ctrl-c", "full-disk"])
def test_a_write_stopped_at_any_step_leaves_one_whole_result(way, disk, tmp_path):
    script = Path(__file__).with_name("stopped_write.py")
    printed = subprocess.check_output([sys.executable, script, way, disk], cwd=tmp_path)
    at_once, at_the_next_run, beside = zip(*json.loads(printed), strict=True)
    assert set(at_the_next_run) == WHOLE and all(names == ["out"] for names in beside)
    # Without an exchange, a kill between two renames hides the result until the next run.
    assert set(at_once) - WHOLE == ({""} if (way, disk) == ("kill", "rename") else set())


def test_a_running_write_is_not_taken_for_an_abandoned_one(tmp_path):
    with whole_folder(tmp_path / "out", True) as slow:
        with whole_folder(tmp_path / "out") as quick:
            (quick / "summary.json").write_text("quick")
            (quick / "held_out.csv").write_text("quick")
        (slow / "summary.json").write_text("slow")
    assert (tmp_path / "out/summary.json").read_text() == "slow"
    with whole_folder(tmp_path / "out", True, obsolete=["held_out.csv"]) as last:
        (last / "summary.json").write_text("last")
    assert [path.name for path in (tmp_path / "out").iterdir()] == ["summary.json"]


def test_saving_a_fit_on_a_full_disk_is_an_ordinary_error(tmp_path):
    fit, path = problems.lookback_problem().fit(seed=0), tmp_path / "fit.nc"
    fit.save(path)
    before, limits = path.read_bytes(), resource.getrlimit(resource.RLIMIT_FSIZE)
    for room in 100, len(before) // 2, len(before) - 10:
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))
        try:
            with pytest.raises(OSError, match="too large"):
                fit.save(path)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        assert contents(tmp_path) == {path: before}


def contents(folder):
    """Every file, but for the trained generator that `calib generate` keeps to go on from."""
    files = (path for path in folder.rglob("*") if path.parent.suffix != ".checkpoints")
    return {path: path.read_bytes() for path in files if path.is_file()}


@pytest.fixture(scope="module", params=COMMANDS)
def finished(request, tmp_path_factory):
    """A command that has run once: its words, its folder, and how long it took."""
    folder = tmp_path_factory.mktemp(request.param)
    problems.lookback_table(count=12).to_csv(folder / "lookbacks.csv", index=False)
    markets.prices(5, 300).rename_axis("Date").to_csv(folder / "prices.csv")
    markets.prices(5, 600).iloc[:, :1].rename_axis("Date").to_csv(folder / "history.csv")
    simulate_panel(40, strikes=3, expiries=2).to_csv(folder / "panel.csv", index=False)
    stand_in_fit("black-scholes").save(folder / "posterior.nc")
    words = [CALIB, *COMMANDS[request.param].split(), "--out", "out", "--overwrite"]
    began = time.monotonic()
    ended = subprocess.run(words, cwd=folder, capture_output=True, text=True)
    assert (folder / "out/report.html").exists(), ended.stderr
    return words, folder, time.monotonic() - began


def started(words, folder):
    """A command in a process group of its own, which takes Ctrl-C as in a terminal."""
    return subprocess.Popen(
        words,
        cwd=folder,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )


@pytest.mark.verify
def test_a_command_that_runs_out_of_room_says_so_and_changes_nothing(finished):
    words, tmp_path, _ = finished
    before = contents(tmp_path)
    for room in 20_000, 200_000:
        if max(map(len, contents(tmp_path / "out").values())) < 1.1 * room:
            continue
        ended = subprocess.run(
            [*words, "--seed", "1"],
            cwd=tmp_path,
            capture_output=True,
            text=True,
            preexec_fn=lambda room=room: resource.setrlimit(resource.RLIMIT_FSIZE, (room, room)),
        )
        assert ended.returncode == 2 and "Traceback" not in ended.stderr, ended.stderr[-3000:]
        assert "File too large" in ended.stderr and contents(tmp_path) == before


@pytest.mark.verify
@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_a_command_that_is_stopped_leaves_the_earlier_result(finished, stop):
    """Ctrl-C comes a third of the way through, and the kill once the result is being written."""
    words, folder, seconds = finished
    before = contents(folder / "out")
    with started([*words, "--seed", "2"], folder) as process:
        try:
            if stop == signal.SIGINT:
                time.sleep(seconds / 3)
            else:
                while process.poll() is None and not any(folder.glob(".out.*.writing/new")):
                    time.sleep(0.0002)
            os.killpg(process.pid, stop)
            error = process.communicate(timeout=60)[1]
        finally:
            process.kill()
    assert process.returncode in (130, -stop) and "Traceback" not in error, error
    assert contents(folder / "out") == before


@pytest.mark.verify
@pytest.mark.parametrize("sampler", ["nuts", "mh"])
def test_ctrl_c_while_sampling_saves_nothing(sampler, tmp_path):
    problems.lookback_table(count=12).to_csv(tmp_path / "lookbacks.csv", index=False)
    (tmp_path / "out").mkdir()
    (tmp_path / "out/summary.json").write_text("{}")
    before = contents(tmp_path)
    words = [CALIB, "fit", *FIT.split(), "--sampler", sampler, "--draws", "500000"]
    with started([*words, "--out", "out", "--overwrite"], tmp_path) as process:
        try:
            next(line for line in process.stderr if line.startswith("Preparing the sampler"))
            with pytest.raises(subprocess.TimeoutExpired):
                process.wait(4)
            os.killpg(process.pid, signal.SIGINT)
            error = process.communicate(timeout=60)[1]
        finally:
            process.kill()
    assert process.returncode == 130 and "Traceback" not in error, error
    assert contents(tmp_path) == before
