"""The PyTensor Op that wraps any operator.

It returns prices, never a likelihood, so predictive sampling and LOO work. The operator's
contracts, curves and grids are an input, and the Op's only property is the kernel's name.
"""

import hashlib
import inspect
from collections.abc import Sequence
from functools import cache
from typing import Any, ClassVar

import numpy as np
import pytensor
import pytensor.tensor as pt
from pytensor.gradient import DisconnectedType, disconnected_type, grad_not_implemented
from pytensor.graph import Apply, Op
from pytensor.link.numba.dispatch.basic import register_funcify_and_cache_key

from calib.pricing import N_OUTPUTS, N_PARAMETERS, TAPE_SIZE, Kernel, Operator, compiled_calls
from calib.runtime import InputError

type Tensor = Any


@cache
def _routine(kernel: str, mode: str) -> Any:
    return compiled_calls(Kernel.named(kernel), mode)


class _KernelOp(Op):
    __props__ = ("kernel",)
    mode: ClassVar[str]
    output_sizes: ClassVar[tuple[int, ...]]

    def __init__(self, kernel: str) -> None:
        self.kernel = kernel

    def make_node(self, theta: Tensor, data: Tensor, *rest: Tensor) -> Apply:
        theta, *others = (pt.as_tensor_variable(v).astype("float64") for v in (theta, *rest))
        return Apply(self, [theta, data, *others], [pt.dvector() for _ in self.output_sizes])

    def perform(self, node: Apply, inputs: Sequence[np.ndarray], storage: list[list[Any]]) -> None:
        outputs = _routine(self.kernel, self.mode)(*inputs)
        for cell, output in zip(storage, outputs if len(storage) > 1 else [outputs], strict=True):
            cell[0] = output

    def infer_shape(self, node: Apply, shapes: Any) -> list[tuple[Tensor]]:
        # The tape's extra entry holds the solve's status.
        return [(node.inputs[1][size] + int(size == TAPE_SIZE),) for size in self.output_sizes]

    def pullback(self, inputs: Any, outputs: Any, cotangents: Any) -> list[Tensor]:
        reason = "Operators have first derivatives only."
        return [grad_not_implemented(self, i, value, reason) for i, value in enumerate(inputs)]


class Solve(_KernelOp):
    """``(theta, data) -> (prices, tape)``. A failed solve gives infinite prices, and is counted."""

    mode = "forward"
    output_sizes = (N_OUTPUTS, TAPE_SIZE)
    gufunc_signature = "(p),(d)->(n),(t)"

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        return [[True, True], [False, False]]

    def pullback(self, inputs: Any, outputs: Any, cotangents: Any) -> list[Tensor]:
        # Only a second derivative reaches the tape. Ignoring it would give a wrong Hessian.
        if not isinstance(cotangents[1].type, DisconnectedType):
            return super().pullback(inputs, outputs, cotangents)
        return [Adjoint(self.kernel)(*inputs, outputs[1], cotangents[0]), disconnected_type()]

    def pushforward(self, inputs: Any, outputs: Any, tangents: Any) -> list[Tensor]:
        return [Tangent(self.kernel)(*inputs, outputs[1], tangents[0]), disconnected_type()]


class Adjoint(_KernelOp):
    """``(theta, data, tape, cotangent) -> gradient``."""

    mode = "adjoint"
    output_sizes = (N_PARAMETERS,)
    gufunc_signature = "(p),(d),(t),(n)->(p)"


class Tangent(_KernelOp):
    """``(theta, data, tape, direction) -> derivative of the prices``."""

    mode = "tangent"
    output_sizes = (N_OUTPUTS,)
    gufunc_signature = "(p),(d),(t),(p)->(n)"


@register_funcify_and_cache_key(_KernelOp)
def _funcify(op: _KernelOp, node: Apply, **kwargs: Any) -> tuple[Any, str]:
    # The graph holds only the calling code, and finds the kernel by its symbol when it is loaded.
    # So the key covers that code, and a changed kernel can never be run from a stale graph.
    source = inspect.getsource(compiled_calls)
    key = hashlib.sha256(f"{op.kernel} {op.mode} {op.output_sizes} {source}".encode()).hexdigest()
    return _routine(op.kernel, op.mode), key


def symbolic_prices(operator: Operator, parameters: Tensor) -> Tensor:
    """The operator's prices at symbolic `parameters`, whose leading axes are a batch.

    A list of scalars and vectors is joined into one vector.
    """
    if isinstance(parameters, list | tuple):
        parameters = pt.concatenate([pt.as_tensor_variable(part).ravel() for part in parameters])
    theta = pt.atleast_1d(pt.as_tensor_variable(parameters))
    if theta.type.shape[-1] not in (None, operator.n_parameters):
        raise InputError(
            f"The operator takes {operator.n_parameters} parameters, not {theta.type.shape[-1]}."
        )
    # A constant would enter the compiled code and its cache key; a shared variable does not.
    data = pytensor.shared(operator.data, borrow=True)
    data.tag.operator = operator
    solve = Solve(operator.kernel.name)
    return (solve if theta.ndim == 1 else pt.blockwise.Blockwise(solve))(theta, data)[0]
