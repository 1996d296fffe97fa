"""The contract that every sampler keeps, and what `auto` does with hard posteriors."""

import json
import os
import signal
import threading

import arviz as az
import numpy as np
import pymc as pm
import pytest

import calib
from calib.sampling import SAMPLERS, Target
from tests.problems import assert_agrees, exact_moments, lookback_problem

NAMES = [sampler.name for sampler in SAMPLERS if sampler.name != "delayed-acceptance"]


@pytest.fixture(scope="module")
def problem():
    return lookback_problem(noise=0.5)


@pytest.fixture(scope="module")
def moments(problem):
    return exact_moments(problem)


@pytest.mark.parametrize(
    ("sampler", "draws"),
    [
        ("auto", None),
        ("importance", None),
        ("nuts", None),
        ("smc", 300),
        ("demetropolis", 2500),
        ("slice", 300),
        ("mh-whitened", 2500),
        (calib.Metropolis(proposal_variance=2e-3, tune=500), 5000),
    ],
)
def test_exact_samplers_agree_with_quadrature(problem, moments, sampler, draws):
    fit = problem.fit(sampler, draws=draws, seed=1)
    assert fit.diagnostics.ess_bulk > 150
    assert_agrees(fit.summary, *moments)


@pytest.mark.parametrize("sampler", ["laplace", "advi"])
def test_approximations_are_labelled_and_judged_by_their_weights(problem, moments, sampler):
    fit = problem.fit(sampler, seed=1)
    assert not fit.diagnostics.exact and fit.diagnostics.weighted_ess > 1000
    assert "approximation" in fit.findings[0].headline
    assert fit.summary["sd"].to_numpy() == pytest.approx(moments[1], rel=0.15)


@pytest.mark.parametrize("name", NAMES)
def test_groups_have_the_asked_shape_and_do_not_depend_on_cores(problem, name):
    tuned = {"mh": calib.Metropolis(tune=50), "demetropolis": calib.DEMetropolis(tune=100)}
    sampler = tuned.get(name, calib.ADVI(iterations=100) if name == "advi" else name)
    one, two = (problem.fit(sampler, draws=100, chains=2, cores=n, seed=3).idata for n in (1, 2))
    assert np.array_equal(one.posterior["weights"], two.posterior["weights"])
    for group in "posterior_predictive", "log_likelihood":
        assert one[group]["price"].shape == (2, 100, 5)
    assert name == "auto" or one.posterior.attrs["sampler"] == name

    assert np.isfinite(az.loo(one).elpd)


def test_target_is_the_models_log_probability(problem):
    model = problem.to_pymc()
    target, point = Target(model), np.log([0.28, 0.23])
    logp, gradient = model.logp_dlogp_function(
        ravel_inputs=True, mode="FAST_COMPILE"
    )._pytensor_function(point)
    assert target.logp_and_gradient(point)[1] == pytest.approx(gradient)
    assert [target.logp(point), *target.logp_batch(np.tile(point, (9, 1)))] == pytest.approx(
        [float(logp)] * 10
    )


def test_curvature_is_that_of_gauss_newton(problem):
    target, weights = problem.setup.target, np.array([0.28, 0.23])
    jacobian = problem.setup.operators[0].jacobian(weights) * weights / 0.5
    expected = jacobian.T @ jacobian + np.eye(2) / 0.3**2
    assert target.linearise(np.log(weights), np.ones(2)).precision == pytest.approx(
        expected, rel=1e-4
    )


def test_another_days_quotes_compile_nothing(problem, monkeypatch):
    import numba
    import pytensor

    problem.fit(seed=0)
    other = lookback_problem(noise=0.3, count=9, seed=5)
    for owner, name in (pytensor, "function"), (numba.core.dispatcher.Dispatcher, "compile"):
        monkeypatch.setattr(owner, name, lambda *_, **__: pytest.fail("something was compiled"))
    assert other.fit(seed=0).idata.log_likelihood["price"].shape[-1] == 9


def test_resampled_draws_do_not_pass_for_independent_ones():
    with pm.Model() as model:
        pm.StudentT("x", nu=2.5, shape=8)
    idata = calib.sample(model, calib.Importance(rounds=0, least_efficiency=0.9), seed=0)
    distinct = len(np.unique(idata.posterior["x"][..., 0]))
    assert calib.diagnose(idata).ess_bulk <= min(distinct, idata.posterior.attrs["weighted_ess"])
    assert float(az.ess(idata)["x"].min()) < distinct


@pytest.mark.parametrize("seed", [2, 4])
def test_auto_follows_a_bent_posterior(seed):
    with pm.Model() as model:
        x = pm.Normal("x")
        pm.Normal("y", x**2, 0.3)
    idata = calib.sample(model, seed=seed)
    assert "mixture" in json.loads(idata.posterior.attrs["steps"])[-1]
    assert_agrees(calib.summarise(idata).loc[["x"]], 0.0, 1.0)
    tails = [float((idata.posterior["y"] > edge).mean()) for edge in (2.7, 6.6)]
    assert tails[0] == pytest.approx(0.104, abs=0.025) and 0.004 < tails[1] < 0.018


def test_auto_reaches_the_neck_of_a_funnel():
    with pm.Model() as model:
        pm.Normal("x", 0, np.exp(0.5 * pm.Normal("v", 0, 2)), shape=3)
    idata = calib.sample(model, seed=0)
    assert idata.posterior.attrs["sampler"] == "importance"
    assert_agrees(calib.summarise(idata).loc[["v"]], 0.0, 2.0)


@pytest.mark.parametrize(("power", "sampler"), [(1, "nuts"), (2, "smc")])
def test_auto_falls_back_when_the_weights_fail(monkeypatch, power, sampler):
    monkeypatch.setattr(calib.Importance, "passes", lambda *_: False)
    monkeypatch.setattr(calib.Importance, "_improved", lambda _, job, *failed: failed)
    with pm.Model() as model:
        x = pm.Normal("x", 0.3, 1.0)
        pm.Normal("y", x**power, 0.1, observed=1.5)
    facts = calib.sample(model, seed=0, draws=100, chains=2, cores=1).posterior.attrs
    assert facts["sampler"] == sampler and "set aside" in facts["steps"]


def test_auto_weighs_two_modes():
    with pm.Model() as model:
        x = pm.Normal("x", 0.3, 1.0)
        pm.Normal("y", x**2, 0.1, observed=1.5)
    grid = np.linspace(-3, 3, 20001)
    density = np.exp(-0.5 * (grid - 0.3) ** 2 - 0.5 * ((grid**2 - 1.5) / 0.1) ** 2)
    idata = calib.sample(model, seed=0)
    assert all(words in idata.posterior.attrs["steps"] for words in ("2 modes", "mixture"))
    expected = density[grid > 0].sum() / density.sum()
    assert float((idata.posterior["x"] > 0).mean()) == pytest.approx(expected, abs=0.04)


def test_bounded_priors_are_sampled_correctly():
    with pm.Model() as model:
        pm.Beta("share", 30, 10)
        pm.Gamma("rate", 40, 10)
        pm.TruncatedNormal("capped", 0, 0.2, upper=1)
    for sampler in "importance", "nuts":
        summary = calib.summarise(calib.sample(model, sampler, seed=0))
        assert_agrees(summary, [0.75, 4, 0], np.array([(0.1875 / 41) ** 0.5, 0.4**0.5, 0.2]))


@pytest.mark.parametrize("sampler", ["nuts", "slice", "mh", "importance"])
@pytest.mark.parametrize("cores", [1, 2])
def test_ctrl_c_stops_and_returns_nothing(problem, sampler, cores):
    target, started = problem.setup.target, calib.solve_counts()

    def interrupt():
        while (calib.solve_counts() - started).values < 2000:
            if finished.wait(0.01):
                return
        os.kill(os.getpid(), signal.SIGINT)

    # A process that was started in the background ignores SIGINT.
    handler, finished = signal.signal(signal.SIGINT, signal.default_int_handler), threading.Event()
    threading.Thread(target=interrupt).start()
    try:
        with pytest.raises(KeyboardInterrupt):
            calib.sample(target, sampler, draws=50_000, chains=2, cores=cores, seed=0)
    finally:
        finished.set()
        signal.signal(signal.SIGINT, handler)
    assert (calib.solve_counts() - started).values < 30_000


def test_refusals_name_the_way_out(problem):
    with pytest.raises(calib.InputError, match="Did you mean 'nuts'"):
        problem.fit("nut")
    with pytest.raises(
        calib.InputError, match=r"NUTS has no parameter 'tuen'. Did you mean 'tune'"
    ):
        calib.NUTS(tuen=3)
    for refused, cause in (
        (lambda: problem.fit(seed=-1), "seed cannot be negative"),
        (lambda: problem.fit(seed=0).price(calib.LookbackContracts(1, 1, 1), draws=1), "2 draws"),
        (lambda: problem.prior_predictive(0), "one draw"),
        (lambda: calib.Auto(starts=0), "one start"),
        (lambda: calib.compare([]), "one problem"),
        (lambda: calib.StudentT(freedom=0), "freedom must be positive"),
    ):
        with pytest.raises(calib.InputError, match=cause):
            refused()
    with pm.Model(), pytest.raises(calib.InputError, match="continuous"):
        pm.Poisson("count", 3)
        calib.sample()


def test_a_large_model_gets_a_second_proposal_and_is_still_judged():
    with pm.Model() as model:
        pm.StudentT("x", nu=2.5, shape=24)
    idata = calib.sample(model, calib.Importance(least_efficiency=0.5), seed=0)
    assert "was improved" in idata.posterior.attrs["steps"]
    assert not calib.diagnose(idata).converged


def test_prior_draws_have_one_entry_for_each_coordinate():
    with pm.Model() as model:
        pm.StickBreakingWeights("shares", alpha=2.0, K=3)
    assert Target(model).prior_draws(5, np.random.default_rng(0)).shape == (5, 3)


def test_screening_makes_most_solves_count_on_a_skewed_posterior():
    with pm.Model() as model:
        shapes = np.array([3.0, 4.0, 6.0])
        pm.Gumbel("location", 0, 1)
        pm.Gamma("rates", shapes, 1)
    idata = calib.sample(model, "importance", draws=1000, seed=0)
    facts = idata.posterior.attrs
    assert "screened" in facts["steps"] and facts["weighted_ess"] > 2800
    drawn = int(facts["steps"].split("turned ")[1].split()[0].replace(",", ""))
    assert facts["weighted_ess"] > 0.75 * drawn
    deviations = np.append(np.pi / 6**0.5, shapes**0.5)
    assert_agrees(calib.summarise(idata), [np.euler_gamma, *shapes], deviations)


def test_models_share_graphs_only_if_they_differ_in_data_alone():
    def target(centre=0.0, scale=1.0, start=None, **more):
        with pm.Model() as model:
            x = pm.LogNormal("x", pm.Data("centre", centre), scale, initval=start, **more)
            pm.Normal("y", x, 1.0, observed=pm.Data("seen", [1.0, 2.0]))
        return Target(model), model.compile_logp(mode="FAST_COMPILE")

    first, _ = target()
    cases = {"centre": 0.5}, {"scale": 2.0}, {"start": 3.0}, {"default_transform": None}
    for case in cases:
        other, logp = target(**case)
        assert (other.graphs is first.graphs) == ("centre" in case)
        expected = logp({other.model.value_vars[0].name: 0.7})
        assert other.logp(np.array([0.7])) == pytest.approx(float(expected))
