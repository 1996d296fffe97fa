"""Prices, tangents and adjoints from the integrals. One kernel serves every process.

The tape holds each contract's time value before it is clipped, and after a failure the index of
a strike that has no price.
"""

from .._native.kernel import NOT_FINITE, SOLVED, Kernel
from .._native.lanes import compiled, inlined
from .._native.strips import Record, Strip, as_lanes, as_records
from .._native.tables import INDEX, N_OUTPUTS, ROOT
from .layout import PLAN, QUOTE, SLICE
from .machine import SET_UP, SET_UP_SLOPES, is_in_domain, run
from .quadrature import integrate


@inlined
def _tables(data: Strip) -> tuple[Record, Record, int]:
    sizes = as_records(data, INDEX)
    plan = as_records(data + sizes[ROOT], PLAN)[0]
    return plan, as_records(data + plan.quotes, QUOTE), sizes[N_OUTPUTS]


@compiled
def _integrals(data: Strip, plan: Record, theta: Strip, slopes: int, work: Strip) -> int:
    """J, or `slopes` rows of its derivatives, into the sums. Returns a failed strike, or −1."""
    sums, registers = work + plan.sums, as_lanes(work)
    for i in range(max(1, slopes) * plan.n_strikes):
        sums[i] = 0.0
    for s in range(plan.n_slices):
        part = as_records(data + plan.slices, SLICE)[s]
        values = theta + part.theta
        run(data, plan, int(SET_UP), values, part.maturity, registers)
        if part.is_longest and not is_in_domain(data, plan, values, registers):
            return part.first
        if slopes:
            run(data, plan, int(SET_UP_SLOPES), values, part.maturity, registers)
        if not integrate(data, plan, part, slopes, sums + part.first, work):
            return part.first
    return -1


@compiled
def _forward(
    data: Strip, theta: Strip, given: Strip, out: Strip, tape: Strip, work: Strip, keep: int
) -> int:
    plan, quotes, n = _tables(data)
    failed = _integrals(data, plan, theta, 0 * keep, work)
    for i in range(n if failed < 0 else 0):
        quote = quotes[i]
        value = quote.cap - quote.scale * work[plan.sums + quote.strike]
        if not -quote.slack <= value <= quote.cap + quote.slack:
            failed = quote.strike
        tape[i] = value
        out[i] = quote.intrinsic + min(max(value, 0.0), quote.cap)
    tape[n] = failed
    return SOLVED if failed < 0 else NOT_FINITE


@compiled
def _jacobian(data: Strip, theta: Strip, tape: Strip, work: Strip) -> Strip:
    """The prices' derivatives, a row for each parameter."""
    plan, quotes, n = _tables(data)
    _integrals(data, plan, theta, plan.n_inputs, work)
    sums = work + plan.sums
    rows = sums + plan.n_inputs * plan.n_strikes
    for i in range(n):
        quote = quotes[i]
        scale = -quote.scale if 0.0 < tape[i] < quote.cap else 0.0
        for k in range(plan.n_inputs):
            rows[k * n + i] = scale * sums[k * plan.n_strikes + quote.strike]
    return rows


@compiled
def _tangent(
    data: Strip, theta: Strip, given: Strip, out: Strip, tape: Strip, work: Strip, count: int
) -> int:
    plan, _, n = _tables(data)
    rows = _jacobian(data, theta, tape, work)
    for d in range(count):
        for i in range(n):
            slope = 0.0
            for k in range(plan.n_inputs):
                slope += given[d * plan.n_inputs + k] * rows[k * n + i]
            out[d * n + i] = slope
    return SOLVED


@compiled
def _adjoint(
    data: Strip, theta: Strip, given: Strip, out: Strip, tape: Strip, work: Strip, count: int
) -> int:
    plan, _, n = _tables(data)
    rows = _jacobian(data, theta, tape, work)
    for k in range(plan.n_inputs):
        slope = 0.0
        for i in range(n):
            slope += given[i] * rows[k * n + i]
        out[k] = slope
    return SOLVED


KERNEL = Kernel(f"{__name__}:KERNEL", _forward, _tangent, _adjoint)
