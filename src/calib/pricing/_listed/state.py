"""From an operator's parameters to the kernel's state (see `layout`), with its derivatives.

The parameters are the weights, then those of spot, borrow rates and dividends that are free.
"""

import math

from .._native.compiling import compiled
from .._native.strips import Record, Strip, as_records
from .._native.tables import INDEX, N_PARAMETERS


@compiled
def state_size(plan: Record) -> int:
    return plan.n_weights + plan.n_carry + plan.n_dividends + 1


@compiled
def loaded(plan: Record, loadings: Strip, state: Strip) -> float:
    """The change in a log scale that the carry makes."""
    result = 0.0
    for c in range(plan.n_carry):
        result += loadings[c] * state[plan.n_weights + c]
    return result


@compiled
def pull_loaded(plan: Record, loadings: Strip, cotangent: float, by_state: Strip) -> None:
    for c in range(plan.n_carry):
        by_state[plan.n_weights + c] += loadings[c] * cotangent


@compiled
def shifts_of(plan: Record, state: Strip) -> Strip:
    return state + plan.n_weights + plan.n_carry


@compiled
def fill_state(data: Strip, plan: Record, theta: Strip, state: Strip, jacobian: Strip) -> bool:
    """Fill `state`, and the `jacobian` of its market part. False if the market is impossible."""
    n_weights, n_carry = plan.n_weights, plan.n_carry
    columns = n_carry + plan.n_dividends
    for k in range(n_weights):
        state[k] = theta[k]
    market, free = state + n_weights, as_records(data + plan.free, INDEX)
    for c in range(columns):
        market[c + (c >= n_carry)] = data[plan.defaults + c]
    for k in range(as_records(data, INDEX)[N_PARAMETERS] - n_weights):
        market[free[k] + (free[k] >= n_carry)] = theta[n_weights + k]
    spot = market[0]
    for i in range((columns + 1) * columns):
        jacobian[i] = 0.0
    for c in range(n_carry):
        jacobian[c * columns + c] = 1.0 if c else 1.0 / spot
    market[0] = math.log(spot / plan.spot)
    shifts = shifts_of(plan, state)
    shifts[0] = 0.0
    valid = spot > 0.0
    for d in range(plan.n_dividends):
        loadings = data + plan.dividend_loadings + d * n_carry
        share = math.exp(-data[plan.dividends + d] - loaded(plan, loadings, state)) / plan.spot
        rise = share * shifts[d + 1]
        shifts[d + 1] = shifts[d] + rise
        valid = valid and rise >= 0.0 and shifts[d + 1] < 1.0
        row = jacobian + (n_carry + d + 1) * columns
        for c in range(columns):
            row[c] = row[c - columns]
        for c in range(n_carry):
            row[c] -= rise * loadings[c] * jacobian[c * columns + c]
        row[n_carry + d] = share
    return valid


@compiled
def push_state(data: Strip, plan: Record, jacobian: Strip, d_theta: Strip, d_state: Strip) -> None:
    n_weights, columns = plan.n_weights, plan.n_carry + plan.n_dividends
    free = as_records(data + plan.free, INDEX)
    for k in range(state_size(plan)):
        d_state[k] = d_theta[k] if k < n_weights else 0.0
    for k in range(as_records(data, INDEX)[N_PARAMETERS] - n_weights):
        for row in range(columns + 1):
            d_state[n_weights + row] += jacobian[row * columns + free[k]] * d_theta[n_weights + k]


@compiled
def pull_state(
    data: Strip, plan: Record, jacobian: Strip, by_state: Strip, by_theta: Strip
) -> None:
    n_weights, columns = plan.n_weights, plan.n_carry + plan.n_dividends
    free = as_records(data + plan.free, INDEX)
    for k in range(n_weights):
        by_theta[k] = by_state[k]
    for k in range(as_records(data, INDEX)[N_PARAMETERS] - n_weights):
        by_theta[n_weights + k] = 0.0
        for row in range(columns + 1):
            by_theta[n_weights + k] += jacobian[row * columns + free[k]] * by_state[n_weights + row]
