"""The one route for many independent jobs: this process, a process pool, or a Dask cluster."""

import pickle
import threading
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import closing, contextmanager
from contextvars import ContextVar
from importlib.metadata import version
from itertools import islice
from typing import Any

from ._errors import InputError, require
from ._parallel import available_cores, on_one_core
from ._pools import Cluster, Pool
from ._processes import Processes

type _Job = tuple[int, Any]

MAX_WORKERS = 512

_JOBS_A_WORKER = 2
_POLL_SECONDS = 5
_pool: ContextVar[Pool | None] = ContextVar("pool", default=None)
# Compiled graphs keep state between calls, so a worker with several threads takes jobs in turn.
_ONE_JOB = threading.Lock()


@contextmanager
def using_workers(
    count: int | None = None, scheduler: str | None = None, *, preload: Sequence[str] = ()
) -> Iterator[None]:
    """Spread the block's batches, simulation checks and surrogate training solves over workers.

    Results do not depend on the workers. They live until the block ends, so each compiles once.

    Parameters
    ----------
    count
        Processes on this machine; by default one a core. With 1, all runs in this process.
    scheduler
        The address of a Dask scheduler, whose workers are used instead. They need the same
        version of bayescalib, and no shared disk.
    preload
        Libraries, such as ``"pymc"``, to import once for all the processes, which then share that
        memory. The program needs an ``if __name__ == "__main__":`` guard, as for `multiprocessing`.
    """
    require(
        count is None or scheduler is None, "Give a number of workers or a scheduler, not both."
    )
    require(
        count is None or 1 <= count <= MAX_WORKERS,
        f"The number of workers must be from 1 to {MAX_WORKERS}, not {count}.",
    )
    pool: Pool | None = None
    if scheduler is not None:
        pool = Cluster(scheduler)
    elif (count := count or available_cores()) > 1:
        pool = Processes(count, preload)
    token = _pool.set(pool)
    try:
        yield
    finally:
        _pool.reset(token)
        if pool:
            pool.close()


def has_workers() -> bool:
    """Whether `map_on_workers` would leave this process. A job should then keep to one core."""
    return _pool.get() is not None


@contextmanager
def map_on_workers[T, R](
    function: Callable[[T], R], items: Iterable[T], if_fatal: Callable[[T], R] | None = None
) -> Iterator[Iterator[tuple[int, R]]]:
    """Yield an iterator over each item's position and result, in the order in which they finish.

    Items are taken only as workers come free, so neither they nor the results pile up. One whose
    worker dies is run again, alone. If that worker dies too, the result is `if_fatal` of the item,
    or by default an error. Leaving the block stops what is still running.
    """
    if (pool := _pool.get()) is None:
        yield enumerate(map(function, items))
        return
    with closing(_results(pool, function, enumerate(items), if_fatal or _fail)) as results:
        yield results


def _results(pool: Pool, function: Any, waiting: Iterator[_Job], if_fatal: Any) -> Any:
    while suspects := (yield from _until_a_death(pool, function, waiting)):
        for position, item in suspects:
            if (yield from _until_a_death(pool, function, iter([(position, item)]))):
                yield position, if_fatal(item)


def _until_a_death(
    pool: Pool, function: Any, waiting: Iterator[_Job]
) -> Generator[tuple[int, Any], None, list[_Job]]:
    """Yield results until the jobs run out or a worker dies, and return the jobs lost with it."""
    import cloudpickle

    ours = version("bayescalib")
    running: dict[Future, _Job] = {}
    lost: list[_Job] = []
    try:
        while True:
            room = _JOBS_A_WORKER * pool.size() - len(running)
            for job in islice(waiting, 0 if lost else max(room, 0)):
                # As bytes, so that a Dask scheduler does not import what the job needs.
                call = pickle.dumps((ours, cloudpickle.dumps((function, job[1]))))
                running[pool.submit(_run, call)] = job
            if not running:
                return lost
            for future in wait(running, _POLL_SECONDS, FIRST_COMPLETED).done:
                job = running.pop(future)
                if future.cancelled():
                    raise ConnectionError("The scheduler dropped a job, or no longer answers.")
                if isinstance(future.exception(), pool.died):
                    lost.append(job)
                else:
                    yield job[0], future.result()
    finally:
        if running or lost:
            pool.reset()


def _run(call: bytes) -> Any:
    wanted, job = pickle.loads(call)
    if (found := version("bayescalib")) != wanted:
        raise InputError(f"A worker has bayescalib {found}, and this process has {wanted}.")
    with _ONE_JOB, on_one_core():
        function, item = pickle.loads(job)
        return function(item)


def _fail(item: object) -> Any:
    raise ChildProcessError("A job ended its worker twice. The usual cause is a lack of memory.")
