"""Prices, tangents and adjoints from the integrals. One kernel serves every process.

The tape holds each contract's time value before it is clipped, and then what each slice cost,
which is 0 for one that failed.
"""

from typing import Any

from .._native.compiling import compiled, inlined
from .._native.kernel import NOT_FINITE, SOLVED, Kernel
from .._native.strips import Record, Strip, as_lanes, as_records
from .._native.tables import INDEX, N_OUTPUTS, ROOT
from . import carr_madan
from .layout import ADJOINT, JACOBIAN, PLAN, PRICES, QUOTE, SLICE
from .machine import SET_UP, SET_UP_SLOPES, is_in_domain, run
from .quadrature import integrate


@inlined
def _tables(data: Strip) -> tuple[Record, Record, int]:
    sizes = as_records(data, INDEX)
    plan = as_records(data + sizes[ROOT], PLAN)[0]
    return plan, as_records(data + plan.quotes, QUOTE), sizes[N_OUTPUTS]


@compiled
def _clear(strip: Strip, n: int) -> None:
    for i in range(n):
        strip[i] = 0.0


@compiled
def _sensitivity(quote: Record, time_value: float) -> float:
    """A price's derivative in its integral."""
    return -quote.scale if 0.0 < time_value < quote.cap else 0.0


@compiled
def _no_transform(data: Strip, plan: Record, part: Record, mode: int, work: Strip) -> bool:
    return False


def _kernel(name: str, transform: Any) -> Kernel:
    """The FFT is in a kernel of its own, so that only those who ask for it compile it."""

    @compiled
    def sweep(
        data: Strip, plan: Record, theta: Strip, mode: int, costs: Strip, work: Strip
    ) -> bool:
        """Run the engines over the slices, longest first, until one fails."""
        registers = as_lanes(work)
        for s in range(plan.n_slices - 1, -1, -1):
            part = as_records(data + plan.slices, SLICE)[s]
            values, cost = theta + part.theta, 0
            run(data, plan, int(SET_UP), values, part.maturity, registers)
            if mode != PRICES:
                run(data, plan, int(SET_UP_SLOPES), values, part.maturity, registers)
            if not part.is_longest or is_in_domain(data, plan, values, registers):
                by_fft_alone = part.fft_size and mode != PRICES
                cost = 1 if by_fft_alone else integrate(data, plan, part, mode, work)
            if cost and part.fft_size and not transform(data, plan, part, mode, work):
                cost = 0
            if mode == PRICES:
                costs[s] = cost
            if not cost:
                return False
        return True

    @compiled
    def forward(
        data: Strip, theta: Strip, given: Strip, out: Strip, tape: Strip, work: Strip, keep: int
    ) -> int:
        plan, quotes, n = _tables(data)
        sums = work + plan.sums
        _clear(sums, plan.n_strikes)
        if not sweep(data, plan, theta, int(PRICES), tape + n, work):
            return NOT_FINITE
        for i in range(n):
            quote = quotes[i]
            tape[i] = value = quote.cap - quote.scale * sums[quote.strike]
            clipped = min(max(value, 0.0), quote.cap)
            out[i] = quote.intrinsic + clipped
            if not abs(value - clipped) <= quote.slack:
                slices, s = as_records(data + plan.slices, SLICE), plan.n_slices - 1
                while slices[s].first > quote.strike:
                    s -= 1
                tape[n + s] = 0.0
                return NOT_FINITE
        return SOLVED

    @compiled
    def tangent(
        data: Strip, theta: Strip, given: Strip, out: Strip, tape: Strip, work: Strip, count: int
    ) -> int:
        plan, quotes, n = _tables(data)
        _clear(work + plan.sums, plan.n_inputs * plan.n_strikes)
        sweep(data, plan, theta, int(JACOBIAN), tape, work)
        _clear(out, count * n)
        for d in range(count):
            for k in range(plan.n_inputs):
                amount, row = given[d * plan.n_inputs + k], work + (plan.sums + k * plan.n_strikes)
                for i in range(n if amount else 0):
                    out[d * n + i] += (
                        amount * _sensitivity(quotes[i], tape[i]) * row[quotes[i].strike]
                    )
        return SOLVED

    @compiled
    def adjoint(
        data: Strip, theta: Strip, given: Strip, out: Strip, tape: Strip, work: Strip, count: int
    ) -> int:
        plan, quotes, n = _tables(data)
        _clear(work + plan.sums, plan.n_strikes)
        _clear(work + plan.gradient, plan.n_inputs)
        for i in range(n):
            work[plan.sums + quotes[i].strike] += given[i] * _sensitivity(quotes[i], tape[i])
        sweep(data, plan, theta, int(ADJOINT), tape, work)
        for k in range(plan.n_inputs):
            out[k] = work[plan.gradient + k]
        return SOLVED

    return Kernel(f"{__name__}:{name}", forward, tangent, adjoint)


KERNEL, FFT_KERNEL = _kernel("KERNEL", _no_transform), _kernel("FFT_KERNEL", carr_madan.transform)
