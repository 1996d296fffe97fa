"""Workers that are processes on this machine."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import suppress
from typing import Any

from ._garbage import collect_rarely

ONE_THREAD = dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"], "1")


class Processes:
    """joblib's process pool, started by the first call.

    With modules to `preload`, a server starts on them at once, and each worker is a fork of it.
    """

    def __init__(self, count: int, preload: Sequence[str] = ()) -> None:
        self._context = _fork_server(preload) if preload else None
        from joblib.externals import loky

        self.died: type[Exception] = loky.BrokenProcessPool
        self._count, self._executor = count, None
        self._lifeline, self._held_open = multiprocessing.Pipe(duplex=False)

    def size(self) -> int:
        return self._count

    def submit(self, function: Callable[[bytes], Any], argument: bytes) -> Future:
        from joblib.externals import loky

        executor = self._executor = self._executor or loky.ProcessPoolExecutor(
            self._count,
            context=self._context,
            initializer=_follow,
            initargs=(self._lifeline,),
            env=ONE_THREAD,
        )
        try:
            return executor.submit(function, argument)
        except self.died as error:
            failed: Future = Future()
            failed.set_exception(error)
            return failed

    def reset(self) -> None:
        if self._executor is not None:
            self._executor.shutdown(kill_workers=True)
        self._executor = None

    def close(self) -> None:
        self.reset()
        self._lifeline.close()
        self._held_open.close()


def _fork_server(preload: Sequence[str]) -> Any:
    """Its context. None on Windows, or if the temporary folder's name is too long for a socket."""
    from multiprocessing import forkserver

    with suppress(ValueError, OSError):
        context = multiprocessing.get_context("forkserver")
        context.set_forkserver_preload([f"{__package__}._fork_server", *preload])
        forkserver.ensure_running()
        return context
    return None


def settle() -> None:
    """Make this process a helper: Ctrl-C is left to the one that started it."""
    collect_rarely()
    signal.signal(signal.SIGINT, signal.SIG_IGN)


def _follow(lifeline: Any) -> None:
    """End when the process that holds the pipe's other end does, even if it is killed."""

    def watch() -> None:
        with suppress(OSError):
            lifeline.poll(None)
        os._exit(1)

    settle()
    threading.Thread(target=watch, daemon=True).start()
