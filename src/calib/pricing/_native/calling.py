"""Calling a kernel from other compiled code, on arrays."""

from typing import Any

import numpy as np
from numba import njit, types

from .kernel import ADJOINT, FORWARD, SIGNATURE, Kernel
from .tables import N_OUTPUTS, N_PARAMETERS, TAPE_SIZE, WORK_SIZE


def compiled_calls(kernel: Kernel, mode: str) -> Any:
    """A Numba function for one of the kernel's routines, which it reaches by linker symbol.

    ``forward(theta, data)`` returns the prices and a tape. ``tangent`` and ``adjoint`` take
    ``(theta, data, tape, vector)``, and return NaN after a failed solve.
    """
    routine = types.ExternalFunction(kernel.symbol(mode), SIGNATURE)
    given, result = (N_OUTPUTS, N_PARAMETERS) if mode == ADJOINT else (N_PARAMETERS, N_OUTPUTS)

    @njit(no_cfunc_wrapper=True)
    def call(data: Any, theta: Any, vector: Any, out: Any, tape: Any, work: Any) -> int:
        # The arrays are arguments, so they outlive the pointers taken here.
        return routine(
            data.ctypes, theta.ctypes, vector.ctypes, out.ctypes, tape.ctypes, work.ctypes, 1
        )

    def forward(theta: Any, data: Any) -> Any:
        if theta.size != data[N_PARAMETERS]:
            raise ValueError("The operator got the wrong number of parameters.")
        prices, tape = np.empty(data[N_OUTPUTS]), np.empty(data[TAPE_SIZE] + 1)
        theta, work = theta.copy(), np.empty(data[WORK_SIZE])
        tape[-1] = call(np.ascontiguousarray(data), theta, theta, prices, tape, work)
        return prices, tape

    def derivative(theta: Any, data: Any, tape: Any, vector: Any) -> Any:
        if vector.size != data[given]:
            raise ValueError("The operator's derivative got a vector of the wrong length.")
        out, work = np.full(data[result], np.nan), np.empty(data[WORK_SIZE])
        if tape[-1] == 0:
            data, tape = np.ascontiguousarray(data), np.ascontiguousarray(tape)
            call(data, theta.copy(), np.ascontiguousarray(vector), out, tape, work)
        return out

    return njit(forward if mode == FORWARD else derivative, no_cfunc_wrapper=True)
