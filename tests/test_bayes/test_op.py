import pickle
import subprocess
import sys
import warnings

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from pytensor.gradient import NullTypeGradError, pushforward
from pytensor.graph import vectorize_graph
from scipy import stats

import calib
from calib.bayes import Solve

WEIGHTS = np.array([0.3, -0.1])


def put(count=3):
    contracts = calib.LookbackContracts(100, np.linspace(100, 115, count), 1)
    surface = calib.Surface(calib.Polynomial(1))
    return calib.AmericanLookbackPut(contracts, surface, 0.03, around=WEIGHTS, resolution=0.4)


def test_values_and_derivatives_are_the_operators_and_compile_natively():
    operator, theta, direction = put(), pt.dvector(), np.array([1.0, 2.0])
    prices = operator(theta)
    outputs = [
        prices,
        pt.grad((prices**2).sum(), theta),
        pushforward(prices, theta, pt.as_tensor(direction), use_op_pushforward=True),
    ]
    with warnings.catch_warnings():
        warnings.simplefilter("error")  # object mode would warn
        function = pytensor.function([theta], outputs, mode="NUMBA")
    assert sum(isinstance(node.op, Solve) for node in function.maker.fgraph.apply_nodes) == 1
    values, jacobian = operator(WEIGHTS), operator.jacobian(WEIGHTS)
    for compiled in function, pickle.loads(pickle.dumps(function)):
        found = compiled(WEIGHTS)
        assert found[0] == pytest.approx(values)
        assert found[1] == pytest.approx(2 * values @ jacobian)
        assert found[2] == pytest.approx(jacobian @ direction)
    with pytest.raises(ValueError, match="wrong number of parameters"):
        function(np.ones(3))


def test_vectorises_with_its_gradient():
    operator, theta, rows = put(), pt.dvector(), pt.dmatrix()
    prices = vectorize_graph(operator(theta), {theta: rows})
    function = pytensor.function([rows], [prices, pt.grad(prices.sum(), rows), operator(rows)])
    values = np.array([WEIGHTS, 1.2 * WEIGHTS])
    found = function(values)
    assert found[0] == pytest.approx(operator.batch(values)) and found[2] == pytest.approx(found[0])
    assert found[1][1] == pytest.approx(operator.jacobian(values[1]).sum(axis=0))


def test_second_derivative_raises_instead_of_being_wrong():
    theta = pt.dvector()
    with pytest.raises(NullTypeGradError):
        pt.grad(pt.grad(put()(theta).sum(), theta)[0], theta)


def test_inside_a_users_model_a_failed_solve_is_minus_infinity_and_counted():
    operator = put()
    observed = operator(WEIGHTS) + 0.1
    with pm.Model() as model:
        level, slope = pm.Flat("level"), pm.Flat("slope")
        pm.Normal("price", operator([level, slope]), 0.2, observed=observed)
    logp = model.compile_logp()
    assert logp({"level": 0.3, "slope": -0.1}) == pytest.approx(3 * stats.norm.logpdf(0.1, 0, 0.2))
    before = calib.solve_counts()
    assert logp({"level": 0.1, "slope": -0.5}) == -np.inf
    assert (calib.solve_counts() - before).failures == 1


@pytest.mark.parametrize("context", ["fork", "spawn"])
def test_pymc_samples_it_on_two_cores(context):
    operator = put()
    with pm.Model():
        level = pm.LogNormal("level", -1.2, 0.2)
        pm.Normal("price", operator([level, -0.1]), 0.2, observed=operator(WEIGHTS))
        idata = pm.sample(
            150,
            tune=150,
            step=pm.Slice(),
            chains=2,
            cores=2,
            mp_ctx=context,
            random_seed=1,
            quiet=True,
        )
    assert float(idata.posterior["level"].mean()) == pytest.approx(0.3, abs=1e-3)


def test_pricing_loads_neither_pymc_nor_torch():
    program = (
        "import sys, calib, case_studies._price_table;"
        "calib.price(calib.Contracts('put', 1, 1, 'american'), calib.Market(1, 0.05), 0.2);"
        "calib.TermStructure(calib.Polynomial(1));"
        "sys.exit(len({'pymc', 'pytensor', 'torch'} & set(sys.modules)))"
    )
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0
