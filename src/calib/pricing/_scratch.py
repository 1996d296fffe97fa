"""Memory for the kernels to write in."""

import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import numpy as np

from ._native.lanes import WIDTH
from ._types import Floats

# The C allocator reuses smaller blocks by itself.
_LARGE = 2_000_000
_pools: list[list[Floats]] = []


def aligned(size: int) -> Floats:
    """An empty array that starts on a whole set of lanes."""
    block = _leased(size + WIDTH) if size > _LARGE and _pools else np.empty(size + WIDTH)
    start = -(block.ctypes.data // 8) % WIDTH
    return block[start : start + size]


def _leased(size: int) -> Floats:
    """A spare block, which goes back to its pool when the last view of it is gone."""
    spare, block = [], np.empty(0)
    with suppress(IndexError):
        spare = _pools[-1]
        block = spare.pop()
    block = block if len(block) >= size else np.empty(size)
    lease = np.frombuffer(block.data)
    weakref.finalize(lease, spare.append, block)
    return lease


@contextmanager
def reusing_memory() -> Iterator[None]:
    """Keep large tapes for the next solve. Fresh pages can cost more than the solve itself."""
    _pools.append([])
    try:
        yield
    finally:
        _pools.pop()
