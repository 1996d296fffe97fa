"""Paths to a CSV file with one column a path, in memory that does not grow with their number."""

from collections.abc import Iterable
from pathlib import Path
from tempfile import TemporaryFile

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from calib.pricing import Floats
from calib.runtime import InputError, progress, require, whole_file

_CELLS = 4_000_000


def write_paths(blocks: Iterable[Floats], destination: str | Path) -> None:
    """Write blocks of log returns, each (paths, days), as columns ``path_1``, ``path_2``, ...

    Paths are made one after another, but a row needs a day of each. So they wait in a scratch file
    beside the destination, and are read back a few days at a time. Numbers keep single precision.
    """
    with whole_file(destination) as scratch, TemporaryFile(dir=scratch.parent) as spool:
        widths, days = [], 0
        with progress("Generating"):
            for block in blocks:
                block = np.atleast_2d(block)
                days = days or block.shape[1]
                if block.shape[1:] != (days,):
                    raise InputError(f"Each block is shaped (paths, {days}), not {block.shape}.")
                widths.append(len(block))
                spool.write(block.T.astype(np.float32).tobytes())
        edges = np.cumsum([0, *widths]).tolist()
        paths = edges[-1]
        require(paths * days > 0, "There are no paths to write.")
        step = max(_CELLS // paths, 1)
        with scratch.open("wb") as file, progress("Writing", days) as show:
            file.write(",".join(f"path_{number + 1}" for number in range(paths)).encode() + b"\n")
            for day in range(0, days, step):
                rows = np.empty((min(step, days - day), paths), np.float32)
                for left, width in zip(edges, widths, strict=False):
                    spool.seek(4 * (left * days + day * width))
                    tile = np.frombuffer(spool.read(4 * len(rows) * width), np.float32)
                    rows[:, left : left + width] = tile.reshape(-1, width)
                cells = pa.array(rows.ravel()).cast(pa.string())
                starts = np.arange(0, rows.size + 1, paths, dtype=np.int32)
                lines = pc.binary_join(pa.ListArray.from_arrays(starts, cells), ",")
                file.writelines(line.as_buffer().to_pybytes() + b"\n" for line in lines)
                show(day + len(rows))
