"""Graphs as Numba functions.

PyTensor keeps compiled code on disk, but finds it only after rewriting the graph, which takes
longer than a fit does. So the rewritten graph is kept beside that code.
"""

import hashlib
import io
import pickle
from collections.abc import Callable
from types import FunctionType
from typing import Any

import pymc
import pytensor
from pytensor.compile.ops import FromFunctionOp
from pytensor.graph import Variable
from pytensor.graph.traversal import toposort

from calib.pricing import N_OUTPUTS, N_PARAMETERS, TAPE_SIZE
from calib.runtime import whole_file

_REWRITE = "local_check_parameter_to_ninf_switch"
# What a rewritten graph depends on, besides the graph itself.
_SETTING = pytensor.__version__, pymc.__version__, _REWRITE, N_OUTPUTS, N_PARAMETERS, TAPE_SIZE
_LIBRARIES = {
    "builtins",
    "calib",
    "collections",
    "copyreg",
    "functools",
    "numpy",
    "pymc",
    "pytensor",
}


def jitted(inputs: list[Any], outputs: list[Any]) -> Callable[..., Any]:
    """The compiled function, without PyTensor's checks of its arguments."""
    try:
        path = pytensor.config.compiledir / "bayescalib" / _key(inputs, outputs)
    except (pickle.PicklingError, AttributeError, TypeError):
        return _function(inputs, outputs).vm.jit_fn
    if not path.exists():
        function = _function(inputs, outputs)
        try:
            stored = pickle.dumps(function)
        except RecursionError:  # a very deep graph
            return function.vm.jit_fn
        with whole_file(path) as scratch:
            scratch.write_bytes(stored)
    # The first process also runs the stored copy, so that all ask for the same compiled code.
    return pickle.loads(path.read_bytes()).vm.jit_fn


def _function(inputs: list[Any], outputs: list[Any]) -> Any:
    mode = pytensor.compile.get_mode("NUMBA").including(_REWRITE)
    return pytensor.function(inputs, outputs, mode, on_unused_input="ignore")


def _key(inputs: list[Any], outputs: list[Any]) -> str:
    """A hash of every Op, edge, type and constant, and of the libraries that rewrite them."""
    names: dict[Variable, Any] = {variable: i for i, variable in enumerate(inputs)}

    def described(variable: Any) -> Any:
        own = names[variable] if variable in names else pickle.dumps(variable.data)
        return own, repr(variable.type)

    parts: list[Any] = [_SETTING, *map(described, inputs)]
    for i, node in enumerate(toposort(outputs, inputs)):
        parts.append((_pickled(node.op), *map(described, node.inputs)))
        names |= {output: (i, j) for j, output in enumerate(node.outputs)}
    return hashlib.sha256(repr([*parts, *map(described, outputs)]).encode()).hexdigest()


class _LibraryPickler(pickle.Pickler):
    """Refuses a user's code. It may change under the same name, and rewriting may have run it."""

    def reducer_override(self, value: Any) -> Any:
        is_code = isinstance(value, type | FunctionType)
        foreign = is_code and value.__module__.partition(".")[0] not in _LIBRARIES
        if foreign or isinstance(value, FromFunctionOp):
            raise pickle.PicklingError
        return NotImplemented


def _pickled(op: Any) -> bytes:
    buffer = io.BytesIO()
    _LibraryPickler(buffer).dump(op)
    return buffer.getvalue()
