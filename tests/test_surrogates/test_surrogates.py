import json
from dataclasses import replace
from pathlib import Path

import arviz as az
import numpy as np
import pymc as pm
import pytest
from safetensors.numpy import load_file, save_file
from scipy import stats

import calib
import surrogates
from calib.sampling import SAMPLERS, Target, reduced
from case_studies.studies._lookback_examples import EXAMPLE_2, NOISES
from surrogates import PaperNetwork, ReducedBasis
from tests import problems

SMALL = ReducedBasis(solves=256, width=12, steps=50)


@pytest.fixture(scope="module")
def problem():
    return problems.lookback_problem(noise=0.3)


@pytest.fixture(scope="module")
def trained(problem):
    return SMALL.train(problem.operator, problem.prior_design, seed=0)


@pytest.fixture(scope="module")
def example():
    problem = EXAMPLE_2.problem()
    return ReducedBasis().train(problem.operator, problem.prior_design, seed=0)


def test_default_is_accurate_over_the_prior(example):
    rows = np.exp(np.random.default_rng(5).normal(-1.8, 0.1**0.5, (200, 3)))
    stand_in = example.stand_in_for(EXAMPLE_2.operator)
    rows = rows[stand_in.covers(rows)]
    errors = stand_in.batch(rows) - EXAMPLE_2.operator.batch(rows)
    assert (
        len(rows) >= 198
        and np.sqrt((errors**2).mean()) < 1e-4
        and example.training.test_rmse < 1e-4
    )


def test_prior_design_is_more_even_than_chance(problem):
    logs = np.log(problem.prior_design(256, np.random.default_rng(0)))
    assert logs.mean(axis=0) == pytest.approx(-1.4, abs=0.002)
    assert logs.std(axis=0) == pytest.approx(0.3, rel=0.02)


@pytest.mark.parametrize(
    "recipe", [SMALL, PaperNetwork(solves=256, depth=3, width=9, steps=400, learning_rate=0.1)]
)
def test_kernel_is_the_network_and_has_its_derivatives(problem, recipe):
    surrogate = recipe.train(problem.operator, problem.prior_design, seed=0)
    operator, theta, net = (
        surrogate.stand_in_for(problem.operator),
        np.array([0.27, 0.22]),
        surrogate.network,
    )
    hidden = x = surrogate.inputs(theta)
    for matrix, bias in zip(
        np.split(net.weights, np.arange(2, len(net.weights), recipe.width)), net.biases, strict=True
    ):
        sums = hidden @ matrix + bias
        hidden = np.tanh(sums) if net.tanh else sums / np.sqrt(1 + sums**2)
    assert operator(theta) == pytest.approx(net.mean + np.append(hidden, x) @ net.basis)
    assert operator(theta) == pytest.approx(problem.operator(theta), rel=0.1)
    differences = np.array(
        [(operator(theta + h) - operator(theta - h)) / 2e-5 for h in 1e-5 * np.eye(2)]
    )
    assert operator.jacobian(theta) == pytest.approx(differences.T, abs=1e-3)
    assert operator.adjoint(theta, np.arange(5.0)) == pytest.approx(
        differences @ np.arange(5.0), abs=1e-2
    )


def test_in_many_dimensions_few_solves_give_the_bend_in_each_input():
    maturities = np.arange(1, 31) / 15
    puts = calib.Contracts("put", 100, maturities, "european")
    surface = calib.Surface(calib.Piecewise(maturities[:-1]))
    exact = calib.ListedOptions(puts, calib.Market(100, 0.0), surface, around=np.full(30, 0.3))

    def design(count, rng):
        return 0.3 + 0.02 * rng.standard_normal((count, 30)) * (np.arange(30) > 3)

    trained = ReducedBasis(solves=200, steps=25).train(exact, design, seed=0)
    rows = 0.15 + 0.5 * design(50, np.random.default_rng(1))
    black = 100 * (2 * stats.norm.cdf(np.sqrt(np.cumsum(rows**2, axis=1) / 15) / 2) - 1)
    assert trained.stand_in_for(exact).batch(rows) == pytest.approx(black, abs=5e-3)
    rows = design(400, np.random.default_rng(2))
    squares = np.linalg.lstsq(np.column_stack([rows[:, 4:], rows[:, 0]]), exact.batch(rows))[1]
    assert trained.training.test_rmse < 0.4 * np.sqrt(squares.mean() / len(rows))


def test_never_extrapolates(problem, trained):
    operator = trained.stand_in_for(problem.operator)
    assert operator.covers(np.array([[0.25, 0.25], [1.5, 0.25]])).tolist() == [True, False]
    with pytest.raises(calib.SolveError, match="not trained for"):
        operator([1.5, 0.25])


def test_reduced_likelihood_is_the_models_own(problem, trained):
    operator, ratios = trained.stand_in_for(problem.operator), np.linspace(1, 3, 5)
    for deviation, applies in (lambda s: s * ratios, True), (lambda s: s + ratios, False):
        with pm.Model() as model:
            weights, scale = pm.LogNormal("weights", -1.4, 0.3, shape=2), pm.HalfNormal("scale")
            pm.Normal("price", operator(weights), deviation(scale), observed=problem.data.quoted)
        target, point = Target(model), np.log([0.27, 0.22, 0.4])
        assert (reduced(target) is not target) == applies
        values = {"weights_log__": point[:2], "scale_log__": point[2]}
        logp, gradient = reduced(target).logp_and_gradient(point)
        assert logp == pytest.approx(float(model.compile_logp(mode="FAST_COMPILE")(values)))
        assert gradient == pytest.approx(target.logp_and_gradient(point)[1])


def assert_same_posterior(found, exact):
    """With 4,000 effective draws on each side."""
    assert min(found.diagnostics.ess_bulk, exact.diagnostics.ess_bulk) >= 4000
    assert found.diagnostics.converged and found.diagnostics.exact
    assert np.all(np.abs(found.summary["mean"] - exact.summary["mean"]) < 0.1 * exact.summary["sd"])
    assert np.all(np.abs(found.summary["sd"] / exact.summary["sd"] - 1) < 0.1)


@pytest.mark.parametrize("noise", NOISES)
@pytest.mark.parametrize("kind", ["trained", "undertrained", "truth outside"])
def test_corrected_posterior_is_the_exact_one(example, kind, noise):
    problem = EXAMPLE_2.problem(noise)
    if kind == "undertrained":
        example = PaperNetwork(solves=200, steps=20).train(
            problem.operator, problem.prior_design, seed=0
        )
    if kind == "truth outside":
        example = SMALL.train(
            problem.operator, lambda n, rng: rng.uniform(0.25, 0.3, (n, 3)), seed=0
        )
    fit = problem.fit(surrogate=example, draws=2500, seed=0)
    assert_same_posterior(fit, problem.fit(draws=2500, seed=2))
    account = json.loads(fit.idata.posterior.attrs["surrogate"])
    assert "given_up" not in account and (kind == "trained" or len(account["trainings"]) > 1)


def test_correction_removes_a_bias_that_the_uncorrected_fit_keeps(problem, trained):
    biased = replace(trained, network=replace(trained.network, mean=trained.network.mean + 0.05))
    mean, deviation = problems.exact_moments(problem)
    raw = problem.fit(surrogate=biased, corrected=False, seed=0)
    assert np.abs((raw.summary["mean"] - mean) / deviation).max() > 0.2
    assert not raw.diagnostics.exact and "Uncorrected surrogate" in calib.fit_report(raw).html()
    for sampler in "auto", "nuts", "delayed-acceptance":
        fit = problem.fit(sampler, surrogate=biased, seed=0)
        assert fit.diagnostics.converged and fit.stand_ins[0].surrogate is biased
        problems.assert_agrees(fit.summary, mean, deviation)


def test_uncorrected_fit_outside_the_training_range_is_refused(problem):
    elsewhere = SMALL.train(problem.operator, lambda n, rng: rng.uniform(0.4, 0.5, (n, 2)), seed=0)
    with pytest.raises(calib.InputError, match="outside its training range"):
        problem.fit(surrogate=elsewhere, corrected=False)


@pytest.mark.parametrize("name", [sampler.name for sampler in SAMPLERS])
def test_every_sampler_runs_through_a_surrogate_after_torch_has_trained(problem, trained, name):
    quick = {
        "mh": calib.Metropolis(proposal_variance=1e-3, tune=300),
        "advi": calib.ADVI(iterations=100),
    }
    idata = problem.fit(
        quick.get(name, name), draws=100, chains=2, cores=2, surrogate=trained, seed=0
    ).idata
    assert (
        idata.posterior_predictive["price"].shape
        == idata.log_likelihood["price"].shape
        == (2, 100, 5)
    )
    assert np.isfinite(az.loo(idata).elpd) and name in ("auto", idata.posterior.attrs["sampler"])


@pytest.mark.verify
@pytest.mark.parametrize("context", ["fork", "spawn"])
def test_pymc_samples_a_surrogate_on_two_cores(problem, trained, context):
    with pm.Model():
        weights = pm.LogNormal("weights", -1.4, 0.3, shape=2)
        pm.Normal(
            "price",
            trained.stand_in_for(problem.operator)(weights),
            0.3,
            observed=problem.data.quoted,
        )
        idata = pm.sample(
            300, step=pm.Slice(), chains=2, cores=2, mp_ctx=context, random_seed=0, quiet=True
        )
    assert idata.posterior["weights"].mean(("chain", "draw")).data == pytest.approx(
        problems.exact_moments(problem)[0], abs=3e-3
    )


def test_delayed_acceptance_without_a_surrogate_is_refused(problem):
    with pytest.raises(calib.InputError, match=r"needs a surrogate.*auto or nuts"):
        problem.fit("delayed-acceptance")


def test_one_surrogate_serves_other_markets_within_its_ranges(tmp_path):
    contracts = calib.Contracts("put", [90, 100, 105], 0.5, "american")

    def exact(spot=100.0, rate=0.04, dividend_yield=0.01, priced=contracts):
        market = calib.Market(spot, rate, dividend_yield)
        return calib.ListedOptions(priced, market, calib.Surface(), around=[0.3], resolution=0.5)

    recipe = ReducedBasis(solves=512, width=24, steps=200, market={"spot": 0.03, "rate": 0.01})
    recipe.train(exact(), lambda n, rng: rng.uniform(0.2, 0.4, (n, 1)), seed=0).save(tmp_path / "s")
    loaded, today = surrogates.load(tmp_path / "s"), exact(101.7, 0.034)
    assert loaded.stand_in_for(today)([0.26]) == pytest.approx(today([0.26]), abs=0.01)
    others = {
        "another spot": exact(110),
        "another dividend yield": exact(dividend_yield=0.02),
        "other curves": exact(rate=calib.Curve([0.2, 1], [0.04, 0.05])),
        "other contracts": exact(priced=contracts[::-1]),
    }
    for cause, other in others.items():
        with pytest.raises(calib.InputError, match=cause):
            loaded.stand_in_for(other)


def test_refuses_another_grid_or_basis(example):
    grid = calib.LookbackGrid(scheme="paper", width=1.5)
    with pytest.raises(calib.InputError, match="another grid"):
        example.stand_in_for(calib.AmericanLookbackPut(grid, EXAMPLE_2.model, 0.03, 0.01))
    other = calib.Surface(calib.Polynomial(2))
    with pytest.raises(calib.InputError, match="another model"):
        example.stand_in_for(
            calib.AmericanLookbackPut(EXAMPLE_2.operator.priced, other, 0.03, 0.01)
        )


def test_stopped_training_resumes_without_solving_again(problem, tmp_path):
    recipe = ReducedBasis(solves=1100, width=4, steps=0, folder=str(tmp_path))
    first = recipe.train(problem.operator, problem.prior_design, seed=0)
    min(tmp_path.iterdir(), key=lambda path: path.stat().st_size).unlink()
    before = calib.solve_counts()
    again = recipe.train(problem.operator, problem.prior_design, seed=0)
    assert (calib.solve_counts() - before).values == 1100 - 2 * 512
    assert np.array_equal(first.network.basis, again.network.basis)


def test_bad_files_get_a_clear_error(trained, tmp_path):
    trained.save(tmp_path / "good")
    content = (tmp_path / "good").read_bytes()
    (tmp_path / "cut").write_bytes(content[:-100])
    (tmp_path / "text").write_text("not a network")
    save_file({"weight": np.ones(3)}, tmp_path / "foreign")
    metadata = json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")])["__metadata__"]
    save_file(load_file(tmp_path / "good") | {"basis": np.ones((2, 5))}, tmp_path / "odd", metadata)
    causes = {
        "cut": "not a whole",
        "text": "not a whole",
        "foreign": "not a surrogate",
        "odd": "damaged",
    }
    for name, cause in causes.items():
        with pytest.raises(calib.InputError, match=cause):
            surrogates.load(tmp_path / name)


def test_a_stored_surrogate_of_format_1_opens_and_prices(problem):
    stored = surrogates.load(Path(__file__).with_name("format_1.safetensors"))
    theta = problems.LOOKBACK_TRUTH
    assert stored.stand_in_for(problem.operator)(theta) == pytest.approx(
        problem.operator(theta), abs=0.02
    )
