import subprocess
import sys

import numpy as np
import pytest
from scipy.optimize import approx_fprime
from sklearn.utils.estimator_checks import check_estimator

import portfolio
from calib.runtime import InputError
from portfolio import Constraints, PsoBpRegressor, RandomSearch, Swarm
from portfolio._allocator import Stage
from portfolio._network import Network, as_columns
from portfolio._regressor import SquaredError
from portfolio._solver import problem_of
from tests.test_portfolio import markets

UNTOUCHED = """
import logging, os, pickle
import numpy as np

logging.basicConfig(level=logging.ERROR)
np.random.seed(7)
np.random.normal()

def state():
    root = logging.getLogger()
    generator = pickle.dumps(np.random.get_state())
    return root.level, list(root.handlers), generator, os.getenv("LOG_CFG")

before = state()
from portfolio import Swarm

def fit(seed):
    return Swarm(10, 10).minimize(lambda x: (x**2).sum(axis=1), [-1, -1], [1, 1], seed).position

assert (fit(1) == fit(1)).all() and (fit(1) != fit(2)).any() and (fit(None) != fit(None)).any()
assert state() == before
"""


def test_the_swarm_leaves_no_trace_and_repeats_with_its_seed(tmp_path):
    done = subprocess.run([sys.executable, "-c", UNTOUCHED], cwd=tmp_path, capture_output=True)
    assert (done.returncode, done.stderr) == (0, b"")
    assert not list(tmp_path.iterdir())


def test_an_error_in_the_cost_restores_the_global_generator():
    before = np.random.get_state()[1].copy()  # noqa: NPY002
    with pytest.raises(ZeroDivisionError):
        Swarm().minimize(lambda x: 1 / 0, [0], [1])
    assert (np.random.get_state()[1] == before).all()  # noqa: NPY002


def test_an_explosive_inertia_stays_finite_and_in_bounds():
    seen = []

    def cost(x):
        seen.append(x.copy())
        return (x**2).sum(axis=1)

    Swarm(10, 2000, inertia=2.0).minimize(cost, [-1, 2, -5], [1, 3, 5], seed=0)
    points = np.concatenate(seen)
    assert len(points) == 20_000
    assert ((points >= [-1, 2, -5]) & (points <= [1, 3, 5])).all()


def test_a_cost_that_is_always_nan_is_an_error():
    with pytest.raises(InputError, match="NaN or infinite at all 50 points"):
        Swarm(5, 10).minimize(lambda x: np.full(len(x), np.nan), [0], [1])


def test_an_optimum_near_a_bound_is_found_past_a_region_of_nan():
    def cost(x):
        return np.where(x[:, 0] < 0.5, np.nan, ((x - 0.99) ** 2).sum(axis=1))

    found = Swarm().minimize(cost, -np.ones(6), np.ones(6), seed=0)
    assert found.position == pytest.approx(0.99, abs=1e-4)
    assert (np.diff(found.history[1:]) <= 0).all() and found.evaluations[-1] == 12_000


@pytest.mark.parametrize(
    "settings", [{"particles": 1}, {"steps": 0.5}, {"inertia": np.nan}, {"clamp": 0}]
)
def test_bad_settings_are_refused(settings):
    with pytest.raises(InputError, match=next(iter(settings))):
        Swarm(**settings)


def test_the_whole_swarm_at_once_matches_the_formula():
    rng = np.random.default_rng(0)
    network, x = Network(3, 5, 2), 4 * rng.normal(size=(40, 3))
    positions = rng.uniform(-3, 3, (7, network.size))
    outputs = network.forward_swarm(positions, as_columns(x).astype(np.float32))
    for position, output in zip(positions, outputs, strict=True):
        w, v = position[:20].reshape(5, 4), position[20:].reshape(2, 6)
        expected = 1 / (1 + np.exp(-x @ w[:, :3].T - w[:, 3])) @ v[:, :5].T + v[:, 5]
        assert pytest.approx(expected, abs=2e-5) == output.T


def _stage(objective, **limits):
    estimates = markets.annual(8, 130)
    problem = problem_of(estimates, objective, Constraints(**limits).on(estimates.assets))
    return Stage(problem, Network(6, 3), np.linspace(0, 1, 5))


def _squared_error():
    rng = np.random.default_rng(1)
    return SquaredError(Network(3, 4, 2), rng.normal(size=(30, 3)), rng.normal(size=(30, 2)), 0.01)


@pytest.mark.parametrize(
    "make",
    [
        _squared_error,
        lambda: _stage(portfolio.MeanVariance(), lower=-0.1, upper=0.16),
        lambda: _stage(portfolio.CVaR(), holdings=4, min_position=0.05),
    ],
)
def test_back_propagation_matches_finite_differences(make):
    loss = make()
    position = np.random.default_rng(2).uniform(-1, 1, loss.size)
    cost, gradient = loss.cost_and_gradient(position)
    numeric = approx_fprime(position, lambda x: loss.cost_and_gradient(x)[0], 1e-6)
    assert np.abs(gradient).max() > 1e-3
    assert gradient == pytest.approx(numeric, abs=1e-5)
    assert loss.costs(position[None]) == pytest.approx(cost, abs=1e-5)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
def test_the_regressor_passes_scikit_learns_checks():
    check_estimator(PsoBpRegressor(trainer=Swarm(20, 20), backprop_steps=30))


@pytest.mark.verify
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
@pytest.mark.parametrize("backprop_steps", [0, 200])
def test_the_default_regressor_passes_scikit_learns_checks(backprop_steps):
    check_estimator(PsoBpRegressor(backprop_steps=backprop_steps))


def test_the_regressor_learns_a_curve_and_each_stage_helps():
    x = np.random.default_rng(0).uniform(-2, 2, (400, 2))
    y = 1000 + 50 * (np.sin(1.5 * x[:, 0]) + x[:, 1] ** 2 / 2)

    def score(**settings):
        return (
            PsoBpRegressor(random_state=0, **settings).fit(x[:300], y[:300]).score(x[300:], y[300:])
        )

    blind, swarm = score(trainer=RandomSearch(), backprop_steps=0), score(backprop_steps=0)
    assert blind < 0.8 < swarm < 0.995 < score()
