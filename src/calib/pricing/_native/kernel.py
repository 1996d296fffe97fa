"""Kernels as C functions, compiled once for Python callers and PyTensor graphs alike.

Each routine is ``routine(data, theta, given, out, tape, work, count) -> status``:

========  ====================================================================================
forward   Prices at `theta` into `out`. If `count` is 1, what derivatives need goes on `tape`.
tangent   For `count` directions in `given`, the prices' derivatives into the rows of `out`.
adjoint   For the prices' cotangent in `given`, the gradient into `out`.
batch     Optional. For `WIDTH` rows of `theta`, rows of prices into `out`.
========  ====================================================================================
"""

import ctypes
import hashlib
import inspect
import mmap
import threading
from dataclasses import dataclass, field
from enum import IntEnum
from functools import cache
from importlib import import_module
from pathlib import Path
from types import FunctionType
from typing import Any, NamedTuple

import numpy as np
from llvmlite import binding, ir
from numba import types
from numba.extending import intrinsic

from .compiling import entry_point
from .lanes import WIDTH
from .strips import as_floats, as_records
from .tables import INDEX, N_OUTPUTS

SIGNATURE = types.int64(*[types.voidptr] * 6, types.int64)
_C_SIGNATURE = ctypes.CFUNCTYPE(ctypes.c_int64, *[ctypes.c_void_p] * 6, ctypes.c_int64)
_MODES = FORWARD, TANGENT, ADJOINT, BATCH = "forward", "tangent", "adjoint", "batch"
_COMPILING = threading.RLock()


class Status(IntEnum):
    """How a solve ended. It failed unless `SOLVED`."""

    SOLVED = 0
    NEGATIVE_VOLATILITY = 1
    OUTGROWN_GRID = 2
    INVALID_MARKET = 3
    NOT_CONVERGED = 4
    NOT_FINITE = 5
    OUT_OF_RANGE = 6


# Compiled code takes plain integers.
SOLVED, NEGATIVE_VOLATILITY, OUTGROWN_GRID, INVALID_MARKET, NOT_CONVERGED = range(5)
NOT_FINITE, OUT_OF_RANGE = range(5, 7)


class SolveCounts(NamedTuple):
    """Calls of the kernels by this process and its forks. Subtract two readings to count a run."""

    values: int = 0
    tangents: int = 0
    adjoints: int = 0
    failures: int = 0

    def __sub__(self, earlier: "SolveCounts") -> "SolveCounts":
        return SolveCounts(*(now - then for now, then in zip(self, earlier, strict=True)))


_VALUES, _TANGENTS, _ADJOINTS, _FAILURES = range(4)
# An anonymous map is shared with forked workers, so their solves are counted too.
_counts = np.frombuffer(mmap.mmap(-1, 64), dtype=np.int64).reshape(2, 4)
_COUNTS_SYMBOL = "bayescalib_solve_counts"
binding.add_symbol(_COUNTS_SYMBOL, _counts.ctypes.data)


def solve_counts(exact: bool = True) -> SolveCounts:
    """How many solves have run so far, and how many failed: exact ones, or those of surrogates."""
    return SolveCounts(*_counts[0 if exact else 1].tolist())


@intrinsic
def _tally(_: Any, slot: Any, amount: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        counts = builder.module.globals.get(_COUNTS_SYMBOL) or ir.GlobalVariable(
            builder.module, ir.IntType(64), _COUNTS_SYMBOL
        )
        builder.atomic_rmw("add", builder.gep(counts, values[:1]), values[1], "monotonic")

    return types.none(types.int64, types.int64), generate


# Stand-ins: each entry point is a copy of `_entry` with its own values of these.
_routine: Any = None
_mode = 0  # the routine's position in _MODES
_first = 0  # where its counts begin


def _entry(data: Any, theta: Any, given: Any, out: Any, tape: Any, work: Any, count: int) -> int:
    prices = as_floats(out)
    status = _routine(
        as_floats(data),
        as_floats(theta),
        as_floats(given),
        prices,
        as_floats(tape),
        as_floats(work),
        count,
    )
    if _mode == 0:
        _tally(_first + _VALUES, 1)
        n = as_records(data, INDEX)[N_OUTPUTS]
        overflows = 0
        for i in range(n):
            overflows += not abs(prices[i]) < np.inf
        if status == SOLVED and overflows:
            status = NOT_FINITE
        if status != SOLVED:
            _tally(_first + _FAILURES, 1)
            # Infinite prices give any noise model a log-probability of −inf. NaN would not:
            # some samplers accept it.
            for i in range(n):
                prices[i] = np.inf
    elif _mode == 1:
        _tally(_first + _TANGENTS, count)
    elif _mode == 2:
        _tally(_first + _ADJOINTS, 1)
    elif status == SOLVED:
        _tally(_first + _VALUES, WIDTH)
    return status


@cache
def _digest(folder: Path) -> str:
    sources = sorted({*folder.glob("*.py"), *Path(__file__).parent.glob("*.py")})
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()[:16]


@dataclass(frozen=True, eq=False)
class Kernel:
    """The routines behind an operator.

    Attributes
    ----------
    name
        Where this object lives, as ``"module:ATTRIBUTE"``. It pickles by that name.
    exact
        False for a surrogate, whose solves are counted apart.
    """

    name: str
    forward: Any
    tangent: Any = None
    adjoint: Any = None
    batch: Any = None
    exact: bool = True
    _entries: dict[str, tuple[Any, Any]] = field(default_factory=dict, repr=False)

    @staticmethod
    def named(name: str) -> "Kernel":
        """The kernel with this name."""
        module, attribute = name.split(":")
        return getattr(import_module(module), attribute)

    def __reduce__(self) -> tuple[Any, ...]:
        return Kernel.named, (self.name,)

    def entry(self, mode: str) -> Any:
        """A routine as a ctypes function, which runs without the GIL."""
        if mode not in self._entries:
            with _COMPILING:
                if mode not in self._entries:
                    self._entries[mode] = self._compile(mode)
        return self._entries[mode][0]

    def compile(self) -> None:
        """Compile every routine, or load it from the disk cache."""
        for mode in _MODES:
            if getattr(self, mode) is not None:
                self.entry(mode)

    def symbol(self, mode: str) -> str:
        """A routine's linker symbol. Code that calls it by name is never stale when it changes."""
        self.entry(mode)
        return self._symbol(mode)

    def _symbol(self, mode: str) -> str:
        return f"{self.name.replace('.', '_').replace(':', '_')}_{mode}"

    def _compile(self, mode: str) -> tuple[Any, Any]:
        routine = getattr(self, mode)
        names = globals() | {"_routine": routine, "_mode": _MODES.index(mode)}
        names["_first"] = 0 if self.exact else len(SolveCounts())
        function = FunctionType(_entry.__code__, names)
        # Numba's cache watches one file only. The name carries a hash of all the kernel's sources.
        digest = _digest(Path(inspect.getfile(routine.py_func)).parent)
        function.__qualname__ = f"{self._symbol(mode)}_{digest}"
        native = entry_point(function, SIGNATURE)
        binding.add_symbol(self._symbol(mode), native.address)
        return _C_SIGNATURE(native.address), native
