"""The parts of importance sampling, against closed forms."""

import pickle
import subprocess
import sys
import warnings

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from pytensor.graph import Op
from scipy import stats

from calib.sampling import Target, find_modes
from calib.sampling._bent import Bent
from calib.sampling._frame import Frame
from calib.sampling._jit import _key
from calib.sampling._pareto import smoothed
from calib.sampling._student import matched


@pytest.mark.parametrize("shape", [0.2, 0.9])
def test_pareto_k_is_the_shape_of_the_weights_tail(shape):
    logs = -shape * np.log(np.linspace(0.5, 99_999.5, 100_000) / 100_000)
    weights, pareto_k = smoothed(np.append(logs, -np.inf))
    assert pareto_k == pytest.approx(shape, abs=0.02)
    assert weights.sum() == pytest.approx(1) and weights[-1] == 0


def test_weights_that_underflow_or_tie_get_a_verdict_and_no_warning():
    rng = np.random.default_rng(0)
    with warnings.catch_warnings(action="error"):
        assert smoothed(2000 * rng.standard_normal(500))[1] > 0.7
        assert np.isfinite(smoothed(np.repeat(4 * rng.standard_normal(40), 50))[1])
        assert smoothed(np.minimum(rng.standard_normal(500), 0.0))[1] < 0


def test_a_bent_component_follows_a_parabola_and_has_the_density_of_its_draws():
    rng = np.random.default_rng(0)
    z = rng.standard_normal((20_000, 3)) * [3.0, 1.0, 0.05]
    z[:, 2] += 0.02 * z[:, 0] ** 2 + 0.05 * z[:, 0] * z[:, 1]
    bent = Bent.straight(np.zeros(3), np.eye(3)).fitted(z, np.full(len(z), 1 / len(z)))
    assert np.exp(bent.log_volume) == pytest.approx(3 * 0.05, rel=0.05)
    standard = np.array([1.5, -0.7, 2.0])
    point = bent.points(standard[None])
    assert bent.squares(point) == pytest.approx(standard @ standard)
    jacobian = (bent.points(standard + 1e-6 * np.eye(3)) - point) / 1e-6
    assert np.linalg.slogdet(jacobian)[1] == pytest.approx(bent.log_volume, abs=1e-4)


def test_gradients_move_a_gaussian_to_the_mean_of_a_skewed_posterior():
    with pm.Model() as model:
        pm.Gamma("rates", 12, 1, shape=30)
    target, rng = Target(model), np.random.default_rng(0)
    frame = matched(target, Frame.at(target, find_modes(target, rng)[0]), rng, 1)
    mean, variance = stats.loggamma(12).stats()
    assert abs(np.log(12) - mean) > 0.04 and frame.centre == pytest.approx(mean, abs=0.015)
    assert (frame.root**2).sum(axis=1) == pytest.approx(variance, rel=0.15)


def test_stored_graphs_are_told_apart_by_ops_constants_types_and_order():
    def key(function, shape=(None,)):
        x, y = pt.tensor(shape=shape), pt.tensor(shape=shape)
        return _key([x, y], [function(x, y)])

    functions = [
        lambda x, y: x - y,
        lambda x, y: y - x,
        lambda x, y: x + y,
        lambda x, y: x + np.append(np.zeros(2000), 1.0),
        lambda x, y: x + np.append(np.zeros(2000), 1.0 + 1e-15),
    ]
    keys = [*map(key, functions), key(functions[0], (1,))]
    assert len(set(keys)) == len(keys) and key(functions[0]) == keys[0]


class Doubling(Op):
    __props__ = ()
    itypes = otypes = (pt.dvector,)

    def perform(self, node, inputs, outputs):
        outputs[0][0] = 2 * inputs[0]


def test_a_graph_with_a_users_op_is_not_stored():
    x = pt.dvector()
    with pytest.raises(pickle.PicklingError):
        _key([x], [Doubling()(x)])


@pytest.mark.verify
def test_a_second_process_rewrites_no_graph_and_loads_no_slow_library():
    script = """
import sys, calib
from calib.sampling import _jit
if sys.argv[1] == "second":
    del _jit._function
fit = calib.Calibration("heston", calib.read_quotes("examples/simulated_index.csv")).fit(seed=0)
print(fit, fit.summary.to_csv(), {"nutpie", "torch"} & set(sys.modules))
"""
    first, second = (
        subprocess.check_output([sys.executable, "-c", script, turn], text=True)
        for turn in ("first", "second")
    )
    assert first == second and first.endswith("set()\n")
