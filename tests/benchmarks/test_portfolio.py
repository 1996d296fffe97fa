"""Speed and memory of `portfolio`, as CPU time against peers in the same run."""

import subprocess
import sys
from time import process_time

import numpy as np
import pytest
from skfolio.optimization import MeanRisk

import portfolio
from portfolio._allocator import Stage
from portfolio._network import Network
from portfolio._solver import problem_of
from tests.test_portfolio import markets

pytestmark = pytest.mark.bench

# A child's ru_maxrss can start at its parent's size; VmHWM starts afresh.
PEAK_MEMORY = """
from pathlib import Path
from case_studies.cli import main
try:
    main()
finally:
    print(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])
"""


def _seconds(work, repeats):
    times = []
    for _ in range(repeats + 1):
        started = process_time()
        work()
        times.append(process_time() - started)
    return min(times[1:])


def test_a_convex_frontier_against_skfolio(capsys):
    daily = markets.returns(200, 1260)

    def ours():
        estimates = portfolio.Estimates.from_scenarios(daily)
        return portfolio.frontier(estimates)

    def theirs():
        return MeanRisk(efficient_frontier_size=50).fit(daily)

    lowest = (daily @ theirs().weights_[0]).std(ddof=1)
    assert ours().table["volatility"].min() == pytest.approx(lowest, rel=1e-4)
    mine, peer = _seconds(ours, 5), _seconds(theirs, 2)
    with capsys.disabled():
        print(f"\n50 points, 200 assets: {mine:.3f} s, skfolio {peer:.2f} s, {peer / mine:.0f}×")


def _one_particle(stage, estimates, levels):
    """The same loss in plain NumPy, for one particle and all the levels at once."""
    inputs, base = np.ascontiguousarray(stage._columns), stage._base

    def cost(position):
        first, second = position[:28].reshape(4, 7), position[28:]
        scores = base + (second[:4] @ (1 / (1 + np.exp(-first @ inputs)))).reshape(base.shape)
        shares = np.exp(scores - scores.max(axis=1, keepdims=True))
        weights = shares / shares.sum(axis=1, keepdims=True)
        variances = ((weights @ estimates.covariance) * weights).sum(axis=1)
        return (levels * variances - (1 - levels) * (weights @ estimates.mean)).mean() / stage.unit

    return cost


def _looping_swarm(cost, particles, steps, size):
    rng = np.random.default_rng(0)
    x, v = rng.uniform(-1, 1, (particles, size)), np.zeros((particles, size))
    own, own_cost, best, best_cost = x.copy(), np.full(particles, np.inf), x[0].copy(), np.inf
    for inertia in np.linspace(0.9, 0.1, steps):
        for i in range(particles):
            found = cost(x[i])
            if found < own_cost[i]:
                own[i], own_cost[i] = x[i], found
            if found < best_cost:
                best, best_cost = x[i].copy(), found
            pull = 2 * rng.random(size) * (own[i] - x[i]) + 2 * rng.random(size) * (best - x[i])
            v[i] = np.clip(inertia * v[i] + pull, -2, 2)
            x[i] = np.clip(x[i] + v[i], -10, 10)


@pytest.mark.parametrize("particles", [40, 100])
@pytest.mark.parametrize(("assets", "count"), [(20, 1), (20, 11), (20, 50), (200, 20)])
def test_a_swarm_step_against_a_loop_over_particles(capsys, assets, count, particles):
    estimates, levels, steps = markets.annual(assets), np.linspace(0.75, 0, count), 100
    limits = portfolio.Constraints().on(estimates.assets)
    stage = Stage(problem_of(estimates, portfolio.MeanVariance(), limits), Network(6, 4), levels)
    cost, rng = _one_particle(stage, estimates, levels), np.random.default_rng(0)
    positions = rng.uniform(-1, 1, (5, stage.size))
    assert stage.costs(positions) == pytest.approx([cost(each) for each in positions], abs=1e-5)
    mine = _seconds(lambda: portfolio.Swarm(particles, steps).train(stage, rng), 3) / steps
    loop = _seconds(lambda: _looping_swarm(cost, particles, steps, stage.size), 1) / steps
    with capsys.disabled():
        print(
            f"\nSwarm step, {particles} particles, {assets} assets, {count} levels: "
            f"{1e3 * mine:.2f} ms, loop {1e3 * loop:.2f} ms, {loop / mine:.1f}×"
        )


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_the_memory_of_the_whole_command_on_1000_assets(capsys, tmp_path):
    markets.prices(1000, 1260).rename_axis("Date").to_csv(tmp_path / "prices.csv")
    command = [sys.executable, "-c", PEAK_MEMORY, "allocate", "prices.csv", "--out", "out"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, encoding="utf-8")
    assert done.returncode == 0, done.stderr
    with capsys.disabled():
        print(f"\ncalib allocate, 1,000 assets: {int(done.stdout.split()[-1]) / 2**20:.2f} GiB")
