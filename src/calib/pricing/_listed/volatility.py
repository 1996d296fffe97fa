"""A step's volatility at every node, which is linear in the weights, and its transpose."""

from .._native.compiling import compiled
from .._native.strips import Record, Strip


@compiled
def fill_volatility(
    data: Strip, plan: Record, block: Record, m: int, weights: Strip, sigma: Strip, work: Strip
) -> float:
    """Fill `sigma`, and return a lower bound on it. `work` holds ``5 * n_across`` floats."""
    size, basis = plan.n_across, data + block.basis + m * plan.n_time
    across, cubics = work, work + size
    for j in range(size):
        across[j] = 0.0
    for k in range(plan.n_time):
        if basis[k] != 0.0:
            for j in range(size):
                across[j] += basis[k] * weights[k * size + j]
    if size == 1:
        for i in range(block.n):
            sigma[i] = across[0]
        return across[0]
    for j in range(size - 3):
        a, b, c, d = across[j], across[j + 1], across[j + 2], across[j + 3]
        cubics[4 * j] = (a + 4.0 * b + c) * (1 / 6)
        cubics[4 * j + 1] = (c - a) * 0.5
        cubics[4 * j + 2] = (a + c) * 0.5 - b
        cubics[4 * j + 3] = (d - a) * (1 / 6) + (b - c) * 0.5
    places = data + block.places + m * block.n
    for i in range(block.n):
        piece = int(places[i])
        along, cubic = places[i] - piece, cubics + 4 * piece
        sigma[i] = cubic[0] + along * (cubic[1] + along * (cubic[2] + along * cubic[3]))
    lowest = across[0]
    for j in range(size):
        lowest = min(lowest, across[j])
    return lowest


@compiled
def pull_volatility(
    data: Strip,
    plan: Record,
    block: Record,
    m: int,
    by_sigma: Strip,
    by_weights: Strip,
    work: Strip,
) -> None:
    """Add the weights' share of the cotangent `by_sigma` to `by_weights`."""
    size, n, across = plan.n_across, block.n, work
    for j in range(size):
        across[j] = 0.0
    places, i = data + block.places + m * n, 0
    while size == 1 and i < n:
        across[0] += by_sigma[i]
        i += 1
    while i < n:
        piece = int(places[i])
        s0 = s1 = s2 = s3 = 0.0
        while i < n and int(places[i]) == piece:
            along, term = places[i] - piece, by_sigma[i]
            s0 += term
            s1 += term * along
            s2 += term * along * along
            s3 += term * along * along * along
            i += 1
        across[piece] += (s0 - s3) * (1 / 6) + (s2 - s1) * 0.5
        across[piece + 1] += s0 * (2 / 3) - s2 + s3 * 0.5
        across[piece + 2] += s0 * (1 / 6) + (s1 + s2 - s3) * 0.5
        across[piece + 3] += s3 * (1 / 6)
    basis = data + block.basis + m * plan.n_time
    for k in range(plan.n_time):
        if basis[k] != 0.0:
            for j in range(size):
                by_weights[k * size + j] += basis[k] * across[j]
