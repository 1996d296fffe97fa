"""A whole chain: European prices from Dupire's equation, plus early-exercise premia from PDAS.

A premium is an American lane less its European twin on the same grid, so most of that grid's
error cancels and it can be coarse.
"""

import math

from .._native.compiling import compiled, inlined
from .._native.kernel import INVALID_MARKET, SOLVED, Kernel
from .._native.lanes import WIDTH
from .._native.strips import Record, Strip, as_lanes, as_records
from .._native.tables import INDEX, N_OUTPUTS, N_PARAMETERS, ROOT
from .layout import BLOCK, CONTRACT, EXPIRY, PLAN, READING, SENSITIVITY, SPAN
from .march import level_size, march, may_exercise, step_adjoint, step_tangent
from .state import fill_state, loaded, pull_loaded, pull_state, push_state, shifts_of, state_size

N_DUPIRE = 2
_COARSE_SHARE = -1 / 3


@inlined
def _tables(data: Strip) -> tuple[Record, Record, Record, Record, int]:
    sizes = as_records(data, INDEX)
    plan = as_records(data + sizes[ROOT], PLAN)[0]
    return (
        plan,
        as_records(data + plan.blocks, BLOCK),
        as_records(data + plan.expiries, EXPIRY),
        as_records(data + plan.contracts, CONTRACT),
        sizes[N_OUTPUTS],
    )


def shared_work(n_state: int, n_market: int, n_contracts: int) -> int:
    """The floats of `work` that come before the blocks' own."""
    return (1 + WIDTH) * n_state + (n_market + 1) * n_market + n_contracts


@compiled
def _carve(plan: Record, n_contracts: int, work: Strip) -> tuple[Strip, Strip, Strip, Strip, Strip]:
    """Room for more states, the market's Jacobian, a float per contract, and a block's loops."""
    n_market = plan.n_carry + plan.n_dividends
    others = work + state_size(plan)
    jacobian = others + WIDTH * state_size(plan)
    premia = jacobian + (n_market + 1) * n_market
    return others, jacobian, premia, premia + n_contracts, work + plan.row_work


@compiled
def _spans(tape: Strip, plan: Record, contract: int, grid: int) -> Strip:
    """The tape opens with a flag for each block, whether it was solved; spans follow."""
    return tape + plan.n_blocks + (contract * N_DUPIRE + grid) * SPAN


@compiled
def _interpolate(
    nodes: Strip, n: int, level: Strip, k: float, first: int, share: float, span: Strip
) -> tuple[float, float, int]:
    """`share` times the cubic through `level` at `k`, and its slope. `first` is a guess."""
    while first > 0 and nodes[first + 1] > k:
        first -= 1
    while first < n - 4 and nodes[first + 2] <= k:
        first += 1
    span[0] = first
    x = nodes + first
    value = slope = 0.0
    for j in range(4):
        a, b, c = x[(j + 1) % 4], x[(j + 2) % 4], x[(j + 3) % 4]
        scale = share / ((x[j] - a) * (x[j] - b) * (x[j] - c))
        span[1 + j] = scale * (k - a) * (k - b) * (k - c)
        value += span[1 + j] * level[first + j]
        slope += scale * ((k - a) * (k - b) + (k - c) * (2.0 * k - a - b)) * level[first + j]
    return value, slope, first


@compiled
def _price_expiry(
    data: Strip, e: int, state: Strip, premia: Strip, tape: Strip, out: Strip
) -> None:
    plan, blocks, expiries, contracts, _ = _tables(data)
    expiry, sensitivities = expiries[e], as_records(tape + plan.sensitivities, SENSITIVITY)
    loadings = data + plan.expiry_loadings + e * plan.n_carry
    scale = math.exp(expiry.log_scale + loaded(plan, loadings, state))
    shift, spot = shifts_of(plan, state)[expiry.paid], math.exp(state[plan.n_weights])
    nodes, first = data + blocks[0].nodes, 0
    for c in range(expiry.first, expiry.stop):
        contract, by = contracts[c], sensitivities[c]
        k = contract.strike * expiry.discount / scale + shift
        put = put_slope = 0.0
        for grid in range(N_DUPIRE):
            block = blocks[grid]
            level = tape + block.tape + as_records(data + block.stops, INDEX)[e] * (block.n + 1)
            share, span = (
                _COARSE_SHARE + grid * (1 - 2 * _COARSE_SHARE),
                _spans(tape, plan, c, grid),
            )
            guess = first * 2 if grid else first
            value, slope, found = _interpolate(
                data + block.nodes, block.n, level, k, guess, share, span
            )
            put, put_slope, first = put + value, put_slope + slope, first if grid else found
        by.by_put = scale
        if put <= max(k - 1.0, 0.0) or not nodes[0] < k < nodes[blocks[0].n - 1]:
            put, put_slope, by.by_put = max(k - 1.0, 0.0), 1.0 if k > 1.0 else 0.0, 0.0
        parity = 1.0 if contract.sign > 0.0 else 0.0
        price = scale * (put - parity * (k - 1.0))
        by.by_shift = scale * (put_slope - parity)
        by.by_log_scale = price - by.by_shift * (k - shift)
        by.by_premium, by.by_log_spot = 1.0 if premia[c] > 0.0 else 0.0, 0.0
        price += by.by_premium * premia[c]
        if contract.american and price < contract.sign * (spot - contract.strike):
            price = contract.sign * (spot - contract.strike)
            by.by_put = by.by_premium = by.by_shift = by.by_log_scale = 0.0
            by.by_log_spot = contract.sign * spot
        out[contract.output] = plan.spot * price


@compiled
def _forward(
    data: Strip, theta: Strip, given: Strip, out: Strip, tape: Strip, work: Strip, keep: int
) -> int:
    plan, blocks, _, _, n_contracts = _tables(data)
    _, jacobian, premia, rows, rest = _carve(plan, n_contracts, work)
    state = work
    if not fill_state(data, plan, theta, state, jacobian):
        return INVALID_MARKET
    for c in range(n_contracts):
        premia[c] = 0.0
    for b in range(plan.n_blocks):
        block = blocks[b]
        tape[b] = b < N_DUPIRE or may_exercise(data, plan, block, state)
        if not tape[b]:
            continue
        # Without derivatives to come, two levels in the cache do for every premium block.
        depth = block.n_steps + 1 if keep or b < N_DUPIRE else 2
        levels = tape + blocks[b if keep else min(b, N_DUPIRE)].tape
        if block.width == 1:
            status = march(data, plan, block, state, levels, depth, rows, rest)
        else:
            status = march(data, plan, block, state, as_lanes(levels), depth, rows, as_lanes(rest))
        last = levels + (block.n_steps % depth) * level_size(block) * block.width
        readings = as_records(data + block.readings, READING)
        for r in range(block.n_readings):
            premia[readings[r].contract] += readings[r].weight * last[readings[r].entry]
        if status != SOLVED:
            return status
    for e in range(plan.n_expiries):
        _price_expiry(data, e, state, premia, tape, out)
    return SOLVED


@compiled
def _tangent(
    data: Strip, theta: Strip, given: Strip, out: Strip, tape: Strip, work: Strip, count: int
) -> int:
    plan, blocks, expiries, contracts, n_contracts = _tables(data)
    d_states, jacobian, _, rows, rest = _carve(plan, n_contracts, work)
    state, by = work, as_records(tape + plan.sensitivities, SENSITIVITY)
    fill_state(data, plan, theta, state, jacobian)
    for d in range(count):
        d_state = d_states + d * state_size(plan)
        push_state(data, plan, jacobian, given + d * as_records(data, INDEX)[N_PARAMETERS], d_state)
        for e in range(plan.n_expiries):
            d_log_scale = loaded(plan, data + plan.expiry_loadings + e * plan.n_carry, d_state)
            for c in range(expiries[e].first, expiries[e].stop):
                out[d * n_contracts + contracts[c].output] = plan.spot * (
                    by[c].by_log_scale * d_log_scale
                    + by[c].by_shift * shifts_of(plan, d_state)[expiries[e].paid]
                    + by[c].by_log_spot * d_state[plan.n_weights]
                )

    for b in range(plan.n_blocks):
        block = blocks[b]
        size = level_size(block) * block.width
        levels, d_levels, spare = tape + block.tape, rest, rest + count * size
        for i in range(count * size if tape[b] else 0):
            d_levels[i] = 0.0
        if b < N_DUPIRE:
            stops = as_records(data + block.stops, INDEX)
            for e in range(plan.n_expiries):
                for m in range(stops[e - 1] if e else 0, stops[e]):
                    step_tangent(
                        data, plan, block, m, state, d_states, count, levels, d_levels, rows, spare
                    )
                for d in range(count):
                    for c in range(expiries[e].first, expiries[e].stop):
                        span, d_put = _spans(tape, plan, c, b), 0.0
                        for j in range(4):
                            d_put += span[1 + j] * d_levels[d * size + int(span[0]) + j]
                        out[d * n_contracts + contracts[c].output] += (
                            plan.spot * by[c].by_put * d_put
                        )
        elif tape[b]:
            for m in range(block.n_steps):
                step = data, plan, block, m, state, d_states, count
                if block.width == 1:
                    step_tangent(*step, levels, d_levels, rows, spare)
                else:
                    step_tangent(*step, as_lanes(levels), as_lanes(d_levels), rows, as_lanes(spare))
            readings = as_records(data + block.readings, READING)
            for d in range(count):
                for r in range(block.n_readings):
                    c = readings[r].contract
                    d_premium = readings[r].weight * d_levels[d * size + readings[r].entry]
                    out[d * n_contracts + contracts[c].output] += (
                        plan.spot * by[c].by_premium * d_premium
                    )
    return SOLVED


@compiled
def _adjoint(
    data: Strip, theta: Strip, given: Strip, out: Strip, tape: Strip, work: Strip, count: int
) -> int:
    plan, blocks, expiries, contracts, n_contracts = _tables(data)
    by_state, jacobian, by_price, rows, rest = _carve(plan, n_contracts, work)
    state, by = work, as_records(tape + plan.sensitivities, SENSITIVITY)
    fill_state(data, plan, theta, state, jacobian)
    for k in range(state_size(plan)):
        by_state[k] = 0.0
    for e in range(plan.n_expiries):
        by_log_scale = by_shift = by_log_spot = 0.0
        for c in range(expiries[e].first, expiries[e].stop):
            by_price[c] = plan.spot * given[contracts[c].output]
            by_log_scale += by_price[c] * by[c].by_log_scale
            by_shift += by_price[c] * by[c].by_shift
            by_log_spot += by_price[c] * by[c].by_log_spot
        pull_loaded(plan, data + plan.expiry_loadings + e * plan.n_carry, by_log_scale, by_state)
        shifts_of(plan, by_state)[expiries[e].paid] += by_shift
        by_state[plan.n_weights] += by_log_spot

    for b in range(plan.n_blocks):
        block = blocks[b]
        size = level_size(block) * block.width
        levels, seeds, spare = tape + block.tape, rest, rest + size
        for i in range(size if tape[b] else 0):
            seeds[i] = 0.0
        if b < N_DUPIRE:
            stops = as_records(data + block.stops, INDEX)
            for e in range(plan.n_expiries - 1, -1, -1):
                for c in range(expiries[e].first, expiries[e].stop):
                    span = _spans(tape, plan, c, b)
                    for j in range(4):
                        seeds[int(span[0]) + j] += span[1 + j] * by[c].by_put * by_price[c]
                for m in range(stops[e] - 1, stops[e - 1] - 1 if e else 0, -1):
                    step_adjoint(data, plan, block, m, state, by_state, levels, seeds, rows, spare)
        elif tape[b]:
            readings = as_records(data + block.readings, READING)
            for r in range(block.n_readings):
                c = readings[r].contract
                seeds[readings[r].entry] += readings[r].weight * by[c].by_premium * by_price[c]
            for m in range(block.n_steps - 1, -1, -1):
                step = data, plan, block, m, state, by_state
                if block.width == 1:
                    step_adjoint(*step, levels, seeds, rows, spare)
                else:
                    step_adjoint(*step, as_lanes(levels), as_lanes(seeds), rows, as_lanes(spare))
    pull_state(data, plan, jacobian, by_state, out)
    return SOLVED


KERNEL = Kernel(f"{__name__}:KERNEL", _forward, _tangent, _adjoint)
