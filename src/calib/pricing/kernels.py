"""The parts from which an operator's kernel is written. See `Kernel` for the routines."""

from ._native.compiling import compiled, compiled_sum, inlined
from ._native.kernel import OUT_OF_RANGE, SOLVED, Kernel
from ._native.strips import Record, Strip, as_records
from ._native.tables import INDEX, N_OUTPUTS, N_PARAMETERS, ROOT, Tables, record

__all__ = [
    "INDEX",
    "N_OUTPUTS",
    "N_PARAMETERS",
    "OUT_OF_RANGE",
    "ROOT",
    "SOLVED",
    "Kernel",
    "Record",
    "Strip",
    "Tables",
    "as_records",
    "compiled",
    "compiled_sum",
    "inlined",
    "record",
]
