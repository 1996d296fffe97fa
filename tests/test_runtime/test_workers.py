"""The map over workers: in this process, in a process pool, and on a Dask cluster."""

import os
import signal
import socket
import subprocess
import sys
import time

import psutil
import pytest

from calib.runtime import InputError, _pools, available_cores, map_on_workers, using_workers
from tests.clusters import dask_cluster, has_ended, until


@pytest.fixture(scope="module")
def cluster():
    with dask_cluster() as running:
        yield running


@pytest.fixture(params=["processes", "dask"])
def workers(request):
    dask = request.param == "dask"
    where = {"scheduler": request.getfixturevalue("cluster").scheduler_address} if dask else {}
    with using_workers(None if dask else 2, **where):
        yield


def mapped(function, items, if_fatal=None):
    with map_on_workers(function, items, if_fatal) as results:
        return [result for _, result in sorted(results)]


def test_without_workers_all_runs_here():
    with using_workers(1):
        assert mapped(lambda x: (x, os.getpid()), range(3)) == [(x, os.getpid()) for x in range(3)]


def test_items_are_taken_as_workers_come_free_and_errors_pass(workers):
    taken = []
    with map_on_workers(lambda x: x * x, (taken.append(x) or x for x in range(30))) as results:
        for count, (position, square) in enumerate(results):
            assert square == position**2 and len(taken) <= count + 4
    assert count == 29
    with pytest.raises(ZeroDivisionError):
        mapped(lambda x: 1 / x, range(9))
    assert os.getpid() not in mapped(lambda _: os.getpid(), range(4))


def test_a_job_keeps_to_one_core(workers):
    assert mapped(lambda _: available_cores(), range(2)) == [1, 1]


def test_a_job_whose_worker_is_killed_runs_again(workers, tmp_path):
    def job(x):
        if x == 3 and not (tmp_path / "killed").exists():
            (tmp_path / "killed").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return x

    assert mapped(job, range(8)) == list(range(8)) and (tmp_path / "killed").exists()


@pytest.mark.parametrize(
    "workers", ["processes", pytest.param("dask", marks=pytest.mark.verify)], indirect=True
)
def test_a_job_that_always_kills_its_worker_takes_no_other_with_it(workers):
    def job(x):
        return os.kill(os.getpid(), signal.SIGKILL) if x == 2 else x

    assert mapped(job, range(7), lambda x: -x) == [0, 1, -2, 3, 4, 5, 6]


def test_workers_end_with_a_parent_that_is_killed(tmp_path):
    script = (
        "import os, time, pathlib\n"
        "from calib.runtime import map_on_workers, using_workers\n"
        "job = lambda _: (pathlib.Path(str(os.getpid())).touch(), time.sleep(600))\n"
        "with using_workers(2), map_on_workers(job, range(2)) as results: list(results)\n"
    )
    parent = subprocess.Popen(
        [sys.executable, "-c", script], cwd=tmp_path, stderr=subprocess.DEVNULL
    )
    try:
        until(lambda: len(list(tmp_path.iterdir())) == 2)
        children = [psutil.Process(int(path.name)) for path in tmp_path.iterdir()]
    finally:
        parent.kill()
        parent.wait()
    assert until(lambda: all(map(has_ended, children)), 30)


def test_bad_choices_of_workers_get_a_message(monkeypatch):
    monkeypatch.setattr(_pools, "_CONNECT_SECONDS", 0.3)
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{silent.getsockname()[1]}"
        for arguments, cause in [
            ((0,), "from 1 to"),
            ((2, address), "not both"),
            ((None, address), "No Dask scheduler answers"),
            ((None, " "), "needs an address"),
        ]:
            with pytest.raises(InputError, match=cause), using_workers(*arguments):
                pass


@pytest.mark.verify
def test_a_cluster_without_workers_or_scheduler_ends_the_map(monkeypatch):
    monkeypatch.setattr(_pools, "_WAIT_FOR_WORKERS_SECONDS", 1)
    monkeypatch.setattr(_pools, "_CONNECT_SECONDS", 3)
    with dask_cluster(0) as cluster, using_workers(scheduler=cluster.scheduler_address):
        with pytest.raises(ConnectionError, match="no worker"):
            mapped(abs, range(3))
        cluster.scale(1)
        cluster.wait_for_workers(1)
        with pytest.raises(ConnectionError), map_on_workers(time.sleep, [0, 2, 2, 2]) as results:
            next(results)
            cluster.close()
            list(results)
