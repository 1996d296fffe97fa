"""Bare pointers for compiled kernels, whose caller owns all memory.

A strip points at floats or at lanes: ``strip[i]`` reads and writes, ``strip + k`` moves along.
Array views would do, but their reference counts and index checks cost more than a time step.
"""

import operator
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from .lanes import LANES, VECTOR, WIDTH, convert

type Strip = Any
"""In compiled code: a pointer to floats or to lanes."""

type Record = Any
"""In compiled code: one entry of a packed table, or a pointer to several."""

RUN = 4
_DOUBLE = ir.DoubleType()


class _StripType(types.Type):
    def __init__(self, item: Any) -> None:
        self.item = item
        self.width = WIDTH if item == LANES else 1
        super().__init__(f"Strip({item})")


FLOAT_STRIP, _LANE_STRIP = _StripType(types.float64), _StripType(LANES)


@register_model(_StripType)
class _StripModel(models.PrimitiveModel):
    def __init__(self, manager: Any, strip: Any) -> None:
        super().__init__(manager, strip, _DOUBLE.as_pointer())


class _TableType(types.Type):
    def __init__(self, item: Any) -> None:
        self.item = item
        super().__init__(f"Table({item})")


@register_model(_TableType)
class _TableModel(models.PrimitiveModel):
    def __init__(self, manager: Any, table: Any) -> None:
        super().__init__(manager, table, manager.lookup(table.item).get_data_type().as_pointer())


def _moved(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    index = context.cast(builder, values[1], signature.args[1], types.intp)
    distance = builder.mul(index, index.type(signature.args[0].width), flags=("nsw",))
    return builder.gep(values[0], [distance], inbounds=True)


def _address(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    item = VECTOR if signature.args[0].item == LANES else _DOUBLE
    return builder.bitcast(_moved(context, builder, signature, values), item.as_pointer())


@type_callable(operator.add)
def _type_move(_: Any) -> Any:
    return lambda strip, count: strip if isinstance(strip, _StripType) else None


@type_callable(operator.getitem)
def _type_read(_: Any) -> Any:
    return lambda strip, index: strip.item if isinstance(strip, _StripType | _TableType) else None


@type_callable(operator.setitem)
def _type_write(_: Any) -> Any:
    def typer(strip: Any, index: Any, value: Any) -> Any:
        fits = isinstance(strip, _StripType) and (value != LANES or strip.item == LANES)
        return types.none if fits else None

    return typer


lower_builtin(operator.add, _StripType, types.Integer)(_moved)


@lower_builtin(operator.getitem, _StripType, types.Integer)
def _read(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    return builder.load(_address(context, builder, signature, values), align=8)


@lower_builtin(operator.getitem, _TableType, types.Integer)
def _read_table(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    return context.unpack_value(builder, signature.return_type, builder.gep(values[0], values[1:]))


@lower_builtin(operator.setitem, _StripType, types.Integer, types.Any)
def _write(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    value = convert(context, builder, values[2], signature.args[2], signature.args[0].item)
    builder.store(value, _address(context, builder, signature, values), align=8)
    return context.get_dummy_value()


def _first_as(result: Any, *kinds: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.bitcast(values[0], context.get_value_type(result))

    return result(*kinds), generate


@intrinsic
def at(_: Any, strip: Any, index: Any) -> Any:
    """``strip[index]`` for a strip; a plain number, or None, stands for every entry."""
    if isinstance(strip, _StripType):
        return strip.item(strip, index), _read
    return _first_as(strip, strip, index)


@intrinsic
def shifted(_: Any, strip: Any, count: Any) -> Any:
    """``strip + count`` for a strip; a plain number stays as it is."""
    if isinstance(strip, _StripType):
        return strip(strip, count), _moved
    return _first_as(strip, strip, count)


@intrinsic
def as_floats(_: Any, pointer: Any) -> Any:
    """The same memory as a strip of floats."""
    return _first_as(FLOAT_STRIP, pointer)


@intrinsic
def as_lanes(_: Any, pointer: Any) -> Any:
    """The same memory as a strip of lanes."""
    return _first_as(_LANE_STRIP, pointer)


@intrinsic
def as_kind_of(_: Any, pointer: Any, example: Any) -> Any:
    """The same memory as a strip of the same kind as `example`."""
    return _first_as(example, pointer, example)


@intrinsic
def as_records(_: Any, pointer: Any, dtype: Any) -> Any:
    """The same memory as a table with a NumPy `dtype`."""
    return _first_as(_TableType(dtype.dtype), pointer, dtype)


@intrinsic
def lane_count(_: Any, strip: Any) -> Any:
    """How many floats each entry of the strip holds."""
    return types.intp(strip), lambda context, *_: context.get_constant(types.intp, strip.width)


@intrinsic
def scatter(_: Any, source: Any, rows: Any, stride: Any) -> Any:
    """Copy `RUN` entries of `source` into `rows`, which has one row of `stride` for each lane."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        width = source.width
        tile_type, run_type = ir.VectorType(_DOUBLE, RUN * width), ir.VectorType(_DOUBLE, RUN)
        tile = builder.load(builder.bitcast(values[0], tile_type.as_pointer()), align=8)
        for lane in range(width):
            order = ir.VectorType(ir.IntType(32), RUN)([i * width + lane for i in range(RUN)])
            row = builder.gep(values[1], [builder.mul(values[2], values[2].type(lane))])
            run = builder.shuffle_vector(tile, tile, order)
            builder.store(run, builder.bitcast(row, run_type.as_pointer()), align=8)

    return types.none(source, rows, types.intp), generate
