"""A kill, a Ctrl-C or a full disk leaves earlier results whole, and no half-written one."""

import json
import os
import resource
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from calib.runtime import whole_folder
from tests import problems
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


@pytest.mark.verify
@pytest.mark.parametrize("name", COMMANDS)
def test_a_command_that_runs_out_of_room_says_so_and_changes_nothing(name, tmp_path):
    problems.lookback_table(count=12).to_csv(tmp_path / "lookbacks.csv", index=False)
    markets.prices(5, 300).rename_axis("Date").to_csv(tmp_path / "prices.csv")
    markets.prices(5, 600).iloc[:, :1].rename_axis("Date").to_csv(tmp_path / "history.csv")
    words = [CALIB, *COMMANDS[name].split(), "--out", "out", "--overwrite"]
    subprocess.run(words, cwd=tmp_path, check=True, capture_output=True)
    before = contents(tmp_path)
    for room in 20_000, 200_000:
        if max(map(len, before.values())) < 1.1 * room:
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
@pytest.mark.parametrize("sampler", ["nuts", "mh"])
def test_ctrl_c_while_sampling_saves_nothing(sampler, tmp_path):
    problems.lookback_table(count=12).to_csv(tmp_path / "lookbacks.csv", index=False)
    (tmp_path / "out").mkdir()
    (tmp_path / "out/summary.json").write_text("{}")
    before = contents(tmp_path)
    words = [CALIB, "fit", *FIT.split(), "--sampler", sampler, "--draws", "500000"]
    with subprocess.Popen(
        [*words, "--out", "out", "--overwrite"],
        cwd=tmp_path,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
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
