"""Runs a formula's steps on `NODES` frequencies at once.

Register 0 holds the frequencies, and step i writes register i + 1.
"""

from .._native.compiling import compiled, fused
from .._native.elementary import exponential, logarithm, modulus, square_root
from .._native.strips import Record, Strip, as_floats, as_records
from .._native.tables import INDEX
from .formula import (
    ADD,
    CONSTANT,
    DIVIDE,
    EXP,
    EXPM1,
    FREQUENCY,
    LOG,
    LOG1P,
    MATURITY,
    MULTIPLY,
    SHORTFALL,
    SQRT,
    SUBTRACT,
)
from .layout import HALF, NODES, REGISTER, STEP
from .process import CONVEXITY_SLACK, POWERS

# The formula's stages and its outputs. Callers pass int(stage): Numba would compile `run` again
# for each literal.
SET_UP, VALUES, SET_UP_SLOPES, SLOPES = range(4)
LOG_PHI, HEADROOM, FIRST_SLOPE = range(3)


@fused
def multiply(a: Strip, b: Strip, out: Strip) -> None:
    """The product of two registers."""
    for i in range(HALF):
        x, y, p, q = a[i], a[HALF + i], b[i], b[HALF + i]
        out[i], out[HALF + i] = x * p - y * q, x * q + y * p


@compiled
def run(data: Strip, plan: Record, stage: int, theta: Strip, t: float, registers: Strip) -> None:
    """One stage of the formula."""
    steps, ends = as_records(data + plan.steps, STEP), as_records(data + plan.ends, INDEX)
    for position in range(ends[stage], ends[stage + 1]):
        step = steps[position]
        code, a, b = step.code, registers + step.left, registers + step.right
        out = registers + (position + 1) * REGISTER
        if code == MULTIPLY:
            multiply(a, b, out)
        elif code == ADD:
            for i in range(REGISTER):
                out[i] = a[i] + b[i]
        elif code == SUBTRACT:
            for i in range(REGISTER):
                out[i] = a[i] - b[i]
        elif code == DIVIDE:
            for i in range(HALF):
                x, y, p, q = a[i], a[HALF + i], b[i], b[HALF + i]
                inverse = 1.0 / (p * p + q * q)
                out[i], out[HALF + i] = (x * p + y * q) * inverse, (y * p - x * q) * inverse
        elif EXP <= code <= EXPM1:
            for i in range(HALF):
                out[i], out[HALF + i] = exponential(a[i], a[HALF + i], float(code - EXP))
        elif LOG <= code <= LOG1P:
            for i in range(HALF):
                out[i], out[HALF + i] = logarithm(a[i], a[HALF + i], float(code - LOG))
        elif code == SQRT:
            for i in range(HALF):
                out[i], out[HALF + i] = square_root(a[i], a[HALF + i])
        elif code == SHORTFALL:
            for i in range(HALF):
                out[i], out[HALF + i] = modulus(a[i], a[HALF + i]) - a[i], 0.0
        elif code == FREQUENCY:
            for i in range(REGISTER):
                out[i] = registers[i]
        else:
            real = step.real
            if code != CONSTANT:
                real = t if code == MATURITY else theta[int(real)]
            for i in range(HALF):
                out[i], out[HALF + i] = real, step.imaginary


@fused
def output(data: Strip, plan: Record, which: int, registers: Strip) -> Strip:
    """The register of one of the formula's outputs."""
    return registers + as_records(data + plan.outputs, INDEX)[which]


@compiled
def is_in_domain(data: Strip, plan: Record, theta: Strip, registers: Strip) -> bool:
    """`Process.check`, at the maturity that has been set up."""
    bounds, u = data + plan.bounds, as_floats(registers)
    for k in range(plan.n_inputs):
        if not bounds[2 * k] <= theta[k] <= bounds[2 * k + 1]:
            return False
    for j in range(NODES):
        u[j], u[NODES + j] = 0.0, -POWERS[j + 1]
    run(data, plan, int(VALUES), theta, 0.0, registers)
    moments = as_floats(output(data, plan, LOG_PHI, registers))
    for j in range(NODES):
        around = (moments[j - 1] if j else 0.0) + (moments[j + 1] if j + 1 < NODES else 0.0)
        bend, stray = around - 2 * moments[j], abs(moments[NODES + j])
        if not (bend >= -CONVEXITY_SLACK and stray <= CONVEXITY_SLACK):
            return False
    return True
