"""Eight doubles that act as one number, so that one kernel source serves one solve or eight.

A tridiagonal solve is a chain of dependent operations that no compiler can vectorise. Eight
independent solves side by side cost little more than one. The functions here accept floats and
lanes in any mix, and exist only inside compiled code.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

WIDTH = 8

type Number = Any
"""In compiled code: a float, or `WIDTH` of them."""

VECTOR = ir.VectorType(ir.DoubleType(), WIDTH)
_INDEX = ir.IntType(32)


class _LanesType(types.Type):
    def __init__(self) -> None:
        super().__init__("Lanes")


LANES = _LanesType()


@register_model(_LanesType)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: Any) -> None:
        super().__init__(manager, lanes, VECTOR)


def convert(context: Any, builder: Any, value: Any, source: Any, target: Any) -> Any:
    """Emit code that turns a number of any kind into a float, or repeats it across the lanes."""
    if source == LANES:
        return value
    value = context.cast(builder, value, source, types.float64)
    if target != LANES:
        return value
    first = builder.insert_element(VECTOR(None), value, _INDEX(0))
    return builder.shuffle_vector(first, VECTOR(None), ir.VectorType(_INDEX, WIDTH)(None))


def _lowering(emit: Callable[..., Any], *kinds: Any) -> Any:
    result = LANES if LANES in kinds else types.float64

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pairs = zip(values, signature.args, strict=True)
        return emit(builder, *(convert(context, builder, *pair, result) for pair in pairs))

    return result(*kinds), generate


def _call_llvm(builder: Any, name: str, value: Any) -> Any:
    suffix = f"v{WIDTH}f64" if value.type == VECTOR else "f64"
    shape = ir.FunctionType(value.type, [value.type])
    function = cgutils.get_or_insert_function(builder.module, shape, f"llvm.{name}.{suffix}")
    return builder.call(function, [value])


def _define_arithmetic(instruction: str, *symbols: Any) -> None:
    def emit(builder: Any, left: Any, right: Any) -> Any:
        return getattr(builder, instruction)(left, right, flags=("contract",))

    def result(left: Any, right: Any) -> Any:
        return LANES if LANES in (left, right) else None

    _, generate = _lowering(emit, LANES)
    for symbol in symbols:
        type_callable(symbol)(lambda _: result)
        for kinds in (LANES, LANES), (LANES, types.Any), (types.Any, LANES):
            lower_builtin(symbol, *kinds)(generate)


_define_arithmetic("fadd", operator.add, operator.iadd)
_define_arithmetic("fsub", operator.sub, operator.isub)
_define_arithmetic("fmul", operator.mul, operator.imul)
_define_arithmetic("fdiv", operator.truediv)


@intrinsic
def larger(_: Any, floor: Any, value: Any) -> Any:
    """The larger of two numbers; NaN if `value` is."""
    return _lowering(lambda b, x, y: b.select(b.fcmp_ordered(">", x, y), x, y), floor, value)


@intrinsic
def smaller(_: Any, cap: Any, value: Any) -> Any:
    """The smaller of two numbers; NaN if `value` is."""
    return _lowering(lambda b, x, y: b.select(b.fcmp_ordered("<", x, y), x, y), cap, value)


@intrinsic
def if_positive(_: Any, test: Any, then: Any, otherwise: Any) -> Any:
    """`then` where `test` > 0 or `test` is None, else `otherwise`."""
    if test == types.none:
        return then(test, then, otherwise), lambda context, builder, signature, values: values[1]
    return _lowering(
        lambda b, t, x, y: b.select(b.fcmp_ordered(">", t, t.type(None)), x, y),
        test,
        then,
        otherwise,
    )


@intrinsic
def magnitude(_: Any, value: Any) -> Any:
    """The absolute value."""
    return _lowering(lambda builder, x: _call_llvm(builder, "fabs", x), value)


@intrinsic
def exp(_: Any, value: Any) -> Any:
    """The exponential."""
    return _lowering(lambda builder, x: _call_llvm(builder, "exp", x), value)


@intrinsic
def filled_like(_: Any, example: Any, value: Any) -> Any:
    """`value` as a number of the same kind as `example`."""
    return _lowering(lambda builder, _, x: x, example, value)


@intrinsic
def total(_: Any, value: Any) -> Any:
    """The sum across the lanes, as a float."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        (summed,) = values
        if value != LANES:
            return summed
        half = WIDTH // 2
        while half:
            order = ir.VectorType(_INDEX, WIDTH)([(i + half) % WIDTH for i in range(WIDTH)])
            summed = builder.fadd(summed, builder.shuffle_vector(summed, summed, order))
            half //= 2
        return builder.extract_element(summed, _INDEX(0))

    return types.float64(value), generate
