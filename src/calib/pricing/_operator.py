"""The operator: a map from a parameter vector to prices, with exact derivatives."""

import hashlib
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from calib.runtime import InputError, parallel_map

from ._market import Market
from ._native.kernel import ADJOINT, BATCH, FORWARD, TANGENT, Kernel, Status
from ._native.lanes import WIDTH
from ._native.tables import N_OUTPUTS, N_PARAMETERS, TAPE_SIZE, WORK_SIZE
from ._scratch import aligned
from ._types import Floats, Ints

_CAUSES = {
    Status.NEGATIVE_VOLATILITY: "The volatility curve goes negative",
    Status.OUTGROWN_GRID: "The volatility is too high for the grid; size it with `around`",
    Status.INVALID_MARKET: "The spot is not positive, or the dividends are negative or exceed it",
    Status.NOT_CONVERGED: "The active set did not settle",
    Status.NOT_FINITE: "The prices are not finite",
    Status.OUT_OF_RANGE: "The surrogate was not trained for, and will not guess, prices",
}
_BATCH_CHUNK = 8 * WIDTH


class SolveError(InputError):
    """The operator has no prices at these parameters."""


def digest(*parts: Any) -> str:
    """A short hash of arrays and plain values, which ignores the last few digits of floats."""
    arrays = (np.asarray(part) for part in parts)
    rounded = (a.astype(np.float32) if a.dtype.kind == "f" else a for a in arrays)
    return hashlib.sha256(b"".join(array.tobytes() for array in rounded)).hexdigest()[:16]


class Operator:
    """Prices of fixed contracts on a frozen grid, as a function of a parameter vector.

    Call it on numbers to get prices, or on a PyMC variable to get a symbolic vector of prices.
    Its methods release the GIL, and may be called from several threads.

    Attributes
    ----------
    kernel, data
        The compiled routines, and the packed contracts, curves and grids that they read.
    n_parameters, n_outputs
        Lengths of the parameter and price vectors.
    market
        The underlying and its curves, if they are known.
    """

    market: Market | None = None

    def __init__(self, kernel: Kernel, data: Ints) -> None:
        self.kernel = kernel
        self.data = data
        self.n_parameters = int(data[N_PARAMETERS])
        self.n_outputs = int(data[N_OUTPUTS])
        # How much of the tape a solve writes on when no derivatives are to come.
        self._short_tape = int(data[TAPE_SIZE])

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.n_parameters} parameters -> {self.n_outputs} prices)"

    def __call__(self, parameters: Any) -> Any:
        parts = parameters if isinstance(parameters, list | tuple) else [parameters]
        if any(hasattr(part, "owner") for part in parts):
            from calib.bayes import symbolic_prices

            return symbolic_prices(self, parameters)
        return self.batch(parameters) if np.ndim(parameters) == 2 else self.values(parameters)

    @property
    def identity(self) -> dict[str, str]:
        """Digests of what is priced, apart from the market and from any automatic grid."""
        return {"contracts or grid": digest(self.data)}

    def on(self, market: Market) -> "Operator":
        """The same contracts and model on another market."""
        raise InputError(f"{type(self).__name__} cannot move to another market.")

    def values(self, parameters: ArrayLike) -> Floats:
        """Prices, of shape ``(n_outputs,)``. Raises `SolveError` if there are none."""
        return Solution(self, parameters, keep=False).prices

    def solve(self, parameters: ArrayLike) -> "Solution":
        """Prices, and what is needed to differentiate them without solving again."""
        return Solution(self, parameters, keep=True)

    def adjoint(self, parameters: ArrayLike, cotangent: ArrayLike) -> Floats:
        """The gradient of ``cotangent @ prices``, of shape ``(n_parameters,)``."""
        return self.solve(parameters).adjoint(cotangent)

    def jacobian(self, parameters: ArrayLike) -> Floats:
        """Derivatives of the prices, of shape ``(n_outputs, n_parameters)``."""
        return self.solve(parameters).tangent(np.eye(self.n_parameters)).T

    def batch(self, parameters: ArrayLike, cores: int | None = None) -> Floats:
        """Prices for each row of `parameters`. A failed solve gives a row of infinities."""
        rows = _checked(parameters, self.n_parameters, "parameters", ndim=2)
        prices = np.empty((len(rows), self.n_outputs))
        chunks = [slice(i, i + _BATCH_CHUNK) for i in range(0, len(rows), _BATCH_CHUNK)]
        parallel_map(lambda chunk: self._fill(rows[chunk], prices[chunk]), chunks, cores)
        return prices

    def _fill(self, rows: Floats, prices: Floats) -> None:
        tape = aligned(self._short_tape)
        for start in range(0, len(rows), WIDTH):
            together = self.kernel.batch is not None and start + WIDTH <= len(rows)
            if together and not self._run(BATCH, rows[start], None, prices[start], tape, 0):
                continue
            for i in range(start, min(start + WIDTH, len(rows))):
                self._run(FORWARD, rows[i], None, prices[i], tape, 0)

    def _run(
        self, mode: str, theta: Floats, given: Floats | None, out: Floats, tape: Floats, count: int
    ) -> int:
        work = aligned(self.data[WORK_SIZE])
        return self.kernel.entry(mode)(
            self.data.ctypes.data,
            theta.ctypes.data,
            None if given is None else given.ctypes.data,
            out.ctypes.data,
            tape.ctypes.data,
            work.ctypes.data,
            count,
        )


class Solution:
    """An operator solved at one parameter vector.

    Attributes
    ----------
    parameters, prices
        The operator's input and output.
    tape
        The kernel's record of the solve, which the derivatives read.
    """

    def __init__(self, operator: Operator, parameters: ArrayLike, keep: bool) -> None:
        self.operator = operator
        self.parameters = _checked(parameters, operator.n_parameters, "parameters").copy()
        self.prices = np.empty(operator.n_outputs)
        self.tape = aligned(operator.data[TAPE_SIZE] if keep else operator._short_tape)
        status = operator._run(FORWARD, self.parameters, None, self.prices, self.tape, keep)
        if status:
            shown = np.array2string(self.parameters, precision=4, threshold=8, separator=", ")
            raise SolveError(f"{_CAUSES[Status(status)]} at the parameters {shown}.")

    def adjoint(self, cotangent: ArrayLike) -> Floats:
        """The gradient of ``cotangent @ prices``."""
        cotangent = _checked(cotangent, self.operator.n_outputs, "cotangents")
        gradient = np.empty(self.operator.n_parameters)
        self.operator._run(ADJOINT, self.parameters, cotangent, gradient, self.tape, 1)
        return gradient

    def tangent(self, directions: ArrayLike, cores: int | None = 1) -> Floats:
        """The prices' derivatives along each row of `directions`, one row each."""
        rows = _checked(directions, self.operator.n_parameters, "parameters", ndim=2)
        slopes = np.empty((len(rows), self.operator.n_outputs))

        def fill(start: int) -> None:
            count = min(WIDTH, len(rows) - start)
            run = self.operator._run
            run(TANGENT, self.parameters, rows[start], slopes[start], self.tape, count)

        parallel_map(fill, range(0, len(rows), WIDTH), cores)
        return slopes


def _checked(values: ArrayLike, length: int, name: str, ndim: int = 1) -> Floats:
    array = np.ascontiguousarray(values, dtype=float)
    if array.ndim != ndim or array.shape[-1] != length:
        rows = "rows of " if ndim == 2 else ""
        raise InputError(f"The operator takes {rows}{length} {name}, not shape {array.shape}.")
    return array
