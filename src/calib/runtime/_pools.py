"""What a pool of workers is, and that of a Dask cluster."""

from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, Protocol

from ._errors import InputError, require

_CONNECT_SECONDS = 15
_WAIT_FOR_WORKERS_SECONDS = 300


class Pool(Protocol):
    """Workers that run calls. A future raises `died` if its worker ended under it."""

    died: type[Exception]

    def size(self) -> int: ...

    def submit(self, function: Callable[[bytes], Any], argument: bytes) -> Future: ...

    def reset(self) -> None:
        """Drop the calls in progress. The pool can be used again."""

    def close(self) -> None: ...


class Cluster:
    """A Dask cluster that is already running.

    joblib's own Dask backend is not used: it scatters large arguments, and scattered data is lost
    with the worker that holds it.
    """

    def __init__(self, address: str) -> None:
        try:
            import distributed
        except ImportError:
            raise InputError('A scheduler needs Dask: pip install "bayescalib[dask]".') from None

        # Without one, Dask would quietly start a cluster of its own.
        require(bool(address.strip()), "The scheduler needs an address, such as tcp://HOST:8786.")
        self.died: type[Exception] = distributed.KilledWorker
        self._address = address
        try:
            self._client = distributed.Client(
                address, timeout=_CONNECT_SECONDS, set_as_default=False
            )
        except (OSError, ValueError) as error:
            raise InputError(f"No Dask scheduler answers at {address}. {error}") from None
        self._executor = self._client.get_executor(pure=False)

    def size(self) -> int:
        try:
            self._client.wait_for_workers(1, timeout=_WAIT_FOR_WORKERS_SECONDS)
            return len(self._client.nthreads())
        except TimeoutError:
            cause = f"has had no worker for {_WAIT_FOR_WORKERS_SECONDS} seconds"
        except (OSError, RuntimeError, AttributeError):
            cause = "no longer answers"
        raise ConnectionError(f"The Dask scheduler at {self._address} {cause}.")

    def submit(self, function: Callable[[bytes], Any], argument: bytes) -> Future:
        return self._executor.submit(function, argument)

    def reset(self) -> None:
        self._executor.shutdown(wait=False)
        self._executor = self._client.get_executor(pure=False)

    def close(self) -> None:
        self._client.close()
