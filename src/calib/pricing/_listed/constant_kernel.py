"""Contracts that share nothing but a schedule: each lane has its own grid and volatility."""

from .._native.compiling import compiled
from .._native.kernel import NOT_CONVERGED, SOLVED, Kernel
from .._native.pdas import FAILED
from .._native.strips import Strip, as_lanes, as_records
from .._native.tables import INDEX, ROOT, record
from . import steps

PLAN = record("n n_steps n_groups implicitness nodes stencils terms")
"""`terms` has four lanes a step: its length, the shift, and the slope and offset of g. An
implicitness of 0 marks a step that settles."""

WORK_ROWS = 6 + steps.STEP_ROWS


@compiled
def _forward(
    data: Strip, theta: Strip, given: Strip, out: Strip, tape: Strip, work: Strip, keep: int
) -> int:
    plan = as_records(data + as_records(data, INDEX)[ROOT], PLAN)[0]
    n, stride = plan.n, plan.n + 1
    sigma, rows, spare = as_lanes(work), as_lanes(work) + stride, as_lanes(work) + 6 * stride
    for group in range(plan.n_groups):
        nodes = as_lanes(data + plan.nodes) + group * n
        stencil = as_lanes(data + plan.stencils) + group * 2 * n
        old, new, edge = rows + 3 * stride, rows + 4 * stride, n
        for i in range(n):
            sigma[i], old[i] = as_lanes(theta)[group], 0.0
        for m in range(plan.n_steps):
            terms = as_lanes(data + plan.terms) + (group * plan.n_steps + m) * 4
            weight, g = data[plan.implicitness + m], (nodes, terms[2], terms[3])
            if weight == 0.0:
                steps.settle(g, old, n, new, spare)
            else:
                matrix = steps.assemble(nodes, stencil, sigma, terms[1], weight * terms[0], n, rows)
                edge = steps.diffuse_above(matrix, weight, g, old, n, edge, new, spare)
                if edge == FAILED:
                    return NOT_CONVERGED
            old, new = new, old
        as_lanes(out)[group] = old[n // 2]
    return SOLVED


KERNEL = Kernel(f"{__name__}:KERNEL", _forward)
