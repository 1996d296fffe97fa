"""A trained network and its derivatives, in Numba.

The inputs, some in logs, are whitened to x, which passes through the hidden layers to h. The
prices are ``mean + [h, x] @ basis``.
"""

import math

from calib.pricing.kernels import (
    INDEX,
    N_OUTPUTS,
    N_PARAMETERS,
    OUT_OF_RANGE,
    ROOT,
    SOLVED,
    Kernel,
    Record,
    Strip,
    as_records,
    compiled,
    compiled_sum,
    inlined,
    record,
)

PLAN = record(
    "n_inputs n_whitened width depth tanh fixed logged centre scale whitening spreads limits "
    "weights biases mean basis"
)
"""Matrices have one row for each of their inputs. The hidden layers' follow one another."""

OFF_SUBSPACE = 1e-6
"""The share of an input's squared length that may lie outside the training inputs' span."""


@inlined
def _sizes(data: Strip) -> tuple[Record, int, int]:
    sizes = as_records(data, INDEX)
    return as_records(data + sizes[ROOT], PLAN)[0], sizes[N_PARAMETERS], sizes[N_OUTPUTS]


@compiled
def _affine(x: Strip, n_in: int, matrix: Strip, bias: Strip | None, n_out: int, y: Strip) -> None:
    for j in range(n_out):
        y[j] = 0.0 if bias is None else bias[j]
    # Four rows at a time, or the loop would wait on its own stores.
    for i in range(0, n_in - 3, 4):
        row, a, b, c, d = matrix + i * n_out, x[i], x[i + 1], x[i + 2], x[i + 3]
        for j in range(n_out):
            y[j] += (
                a * row[j] + b * row[n_out + j] + c * row[2 * n_out + j] + d * row[3 * n_out + j]
            )
    for i in range(n_in - n_in % 4, n_in):
        row, a = matrix + i * n_out, x[i]
        for j in range(n_out):
            y[j] += a * row[j]


@compiled_sum
def _add_transposed(by_y: Strip, n_out: int, matrix: Strip, n_in: int, by_x: Strip) -> None:
    for i in range(n_in):
        total = 0.0
        for j in range(n_out):
            total += matrix[i * n_out + j] * by_y[j]
        by_x[i] += total


@compiled
def _layer(data: Strip, plan: Record, layer: int) -> tuple[Strip, int]:
    """A hidden layer's matrix, and its number of inputs."""
    skipped = (plan.n_whitened + (layer - 1) * plan.width) * plan.width if layer else 0
    return data + plan.weights + skipped, plan.width if layer else plan.n_whitened


@compiled
def _forward(
    data: Strip, theta: Strip, given: Strip, out: Strip, tape: Strip, work: Strip, keep: int
) -> int:
    """The tape gets the slope of each input's scaling, then of each hidden unit."""
    plan, n_parameters, n_outputs = _sizes(data)
    width, n = plan.width, plan.n_whitened
    hidden, x, sums = work, work + width, work + width + n
    scaled, length = sums + width, 0.0
    for i in range(plan.n_inputs):
        value = theta[i] if i < n_parameters else data[plan.fixed + i - n_parameters]
        tape[i] = 1.0 / data[plan.scale + i]
        if data[plan.logged + i]:
            tape[i], value = tape[i] / value, math.log(value)
        scaled[i] = (value - data[plan.centre + i]) / data[plan.scale + i]
        length += scaled[i] * scaled[i]
    _affine(scaled, plan.n_inputs, data + plan.whitening, None, n, x)
    outside = length
    for i in range(n):
        if not abs(x[i]) <= data[plan.limits + i]:
            return OUT_OF_RANGE
        outside -= (x[i] * data[plan.spreads + i]) ** 2
    if outside > OFF_SUBSPACE * (1.0 + length):
        return OUT_OF_RANGE

    for layer in range(plan.depth):
        matrix, n_in = _layer(data, plan, layer)
        _affine(
            hidden if layer else x, n_in, matrix, data + plan.biases + layer * width, width, sums
        )
        slopes = tape + plan.n_inputs + layer * width
        if plan.tanh:
            for j in range(width):
                hidden[j] = 1.0 - 2.0 / (math.exp(2.0 * sums[j]) + 1.0)
                slopes[j] = 1.0 - hidden[j] * hidden[j]
        else:
            for j in range(width):
                root = 1.0 / math.sqrt(1.0 + sums[j] * sums[j])
                hidden[j], slopes[j] = sums[j] * root, root * root * root
    _affine(hidden, width + n, data + plan.basis, data + plan.mean, n_outputs, out)
    return SOLVED


@compiled
def _tangent(
    data: Strip, theta: Strip, given: Strip, out: Strip, tape: Strip, work: Strip, count: int
) -> int:
    plan, n_parameters, n_outputs = _sizes(data)
    width, n = plan.width, plan.n_whitened
    hidden, x, sums = work, work + width, work + width + n
    scaled = sums + width
    for d in range(count):
        for i in range(n_parameters):
            scaled[i] = tape[i] * given[d * n_parameters + i]
        _affine(scaled, n_parameters, data + plan.whitening, None, n, x)
        for layer in range(plan.depth):
            matrix, n_in = _layer(data, plan, layer)
            _affine(hidden if layer else x, n_in, matrix, None, width, sums)
            for j in range(width):
                hidden[j] = sums[j] * tape[plan.n_inputs + layer * width + j]
        _affine(hidden, width + n, data + plan.basis, None, n_outputs, out + d * n_outputs)
    return SOLVED


@compiled
def _adjoint(
    data: Strip, theta: Strip, given: Strip, out: Strip, tape: Strip, work: Strip, count: int
) -> int:
    plan, n_parameters, n_outputs = _sizes(data)
    width, n = plan.width, plan.n_whitened
    by_hidden, by_x, by_sums = work, work + width, work + width + n
    for j in range(width + n):
        by_hidden[j] = 0.0
    _add_transposed(given, n_outputs, data + plan.basis, width + n, by_hidden)
    for layer in range(plan.depth - 1, -1, -1):
        for j in range(width):
            by_sums[j], by_hidden[j] = by_hidden[j] * tape[plan.n_inputs + layer * width + j], 0.0
        matrix, n_in = _layer(data, plan, layer)
        _add_transposed(by_sums, width, matrix, n_in, by_hidden if layer else by_x)
    for i in range(n_parameters):
        out[i] = 0.0
    _add_transposed(by_x, n, data + plan.whitening, n_parameters, out)
    for i in range(n_parameters):
        out[i] *= tape[i]
    return SOLVED


KERNEL = Kernel(f"{__name__}:KERNEL", _forward, _tangent, _adjoint, exact=False)
