"""Everything that a kernel needs but its parameters, packed in one array.

That array is an input of the PyTensor Op, so one compilation serves any contracts and grids.
Tables refer to each other by their offsets in it.
"""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .._types import Ints
from .lanes import WIDTH

INDEX = np.dtype(np.int64)

# The array opens with these sizes, and the offset of the kernel's own root record.
N_PARAMETERS, N_OUTPUTS, TAPE_SIZE, WORK_SIZE, ROOT = range(5)


def record(integers: str = "", floats: str = "") -> np.dtype:
    """The dtype of a table with these space-separated integer and float fields."""
    fields = [(name, "i8") for name in integers.split()]
    return np.dtype(fields + [(name, "f8") for name in floats.split()])


def whole_lanes(count: int) -> int:
    """`count` rounded up to a multiple of the lane width."""
    return -(-count // WIDTH) * WIDTH


class Tables:
    """Collects tables, and the room that they claim on the tape."""

    def __init__(self) -> None:
        self._parts = [np.zeros(WIDTH, dtype=INDEX)]
        self._size = WIDTH
        self.tape_size = 0

    def _append(self, table: np.ndarray) -> int:
        offset = self._size
        self._parts.append(np.ascontiguousarray(table).reshape(-1).view(INDEX))
        self._size += self._parts[-1].size
        return offset

    def floats(self, values: ArrayLike) -> int:
        """Add an array of floats and return its offset."""
        return self._append(np.asarray(values, dtype=float))

    def indices(self, values: ArrayLike) -> int:
        """Add an array of integers and return its offset."""
        return self._append(np.asarray(values, dtype=INDEX))

    def records(self, dtype: np.dtype, /, **columns: Any) -> int:
        """Add a table from its columns, which broadcast, and return its offset."""
        table = np.empty(np.broadcast(*columns.values()).shape, dtype)
        for name in dtype.names or ():
            table[name] = columns[name]
        return self._append(table)

    def rows(self, dtype: np.dtype, rows: list[dict[str, Any]]) -> int:
        """Add a table from its rows and return its offset."""
        names = dtype.names or ()
        return self._append(np.array([tuple(row[name] for name in names) for row in rows], dtype))

    def claim_tape(self, size: int) -> int:
        """Reserve `size` floats on the tape and return their offset."""
        offset = self.tape_size
        self.tape_size += whole_lanes(size)
        return offset

    def pack(self, root: int, n_parameters: int, n_outputs: int, work_size: int) -> Ints:
        """The finished, read-only array."""
        packed = np.concatenate(self._parts)
        packed[: ROOT + 1] = n_parameters, n_outputs, self.tape_size, work_size, root
        packed.flags.writeable = False
        return packed
