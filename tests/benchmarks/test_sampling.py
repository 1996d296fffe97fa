"""Samplers and surrogates. Times leave out compiling; only convergence is asserted."""

import json
import resource
import time

import arviz as az
import emcee
import numpy as np
import pytest

import calib
import surrogates
from calib.sampling import reduced
from case_studies.studies._lookback_examples import EXAMPLE_2
from tests.benchmarks.timing import seconds, show
from tests.problems import real_chain

pytestmark = pytest.mark.bench


def run(target, sampler="auto", **sizes):
    idata = calib.sample(target, sampler, seed=0, predictive=False, **sizes)
    return calib.diagnose(idata), idata.posterior.attrs


def test_auto_against_emcee(pinned):
    problem = EXAMPLE_2.problem()
    checks, facts = run(problem.unsized.target)
    assert checks.converged
    put, observed = problem.operator, problem.data.quoted

    # emcee gets our batched solves, the better coordinates, and a start at the answer.
    def log_density(rows):
        logs = np.log(np.maximum(rows, 1e-300))
        errors = put.batch(rows) - observed
        squares = np.einsum("ij,ij->i", errors, errors)
        return -0.5 * squares / 0.012**2 - (logs + 5 * (logs + 1.8) ** 2).sum(axis=1)

    moves = [(emcee.moves.DEMove(), 0.8), (emcee.moves.DESnookerMove(), 0.2)]
    start = problem.fit(seed=1).values(32)["weights"]
    rates = []
    for chosen in moves, emcee.moves.DEMove():
        ensemble = emcee.EnsembleSampler(32, 3, log_density, moves=chosen, vectorize=True)
        began = time.perf_counter()
        ensemble.run_mcmc(start, 1000, skip_initial_state_check=True)
        elapsed = time.perf_counter() - began
        draws = az.from_dict({"posterior": {"w": ensemble.get_chain().swapaxes(0, 1)}})
        rates.append(float(az.ess(draws)["w"].min()) / elapsed)
    show("example 2: auto's effective draws a solve", checks.ess_bulk / facts["solves"], ">= 0.5")
    rate = checks.ess_bulk / facts["seconds"]
    show(
        "its effective draws a second, over emcee's",
        rate / max(rates),
        ">= 5",
        f"{rate:,.0f} a second",
    )


def nuts_seconds_for_1000(target):
    """Whitened NUTS on two chains: warm-up, and as many draws as 1,000 effective ones take."""
    idata = calib.sample(target, "nuts", draws=300, chains=2, seed=0, predictive=False)
    seconds, ess = idata.posterior.attrs["seconds"], calib.diagnose(idata).ess_bulk
    per_step = seconds / (2 * 500 * float(idata.sample_stats["n_steps"].mean()))
    drawing = per_step * float(idata.sample_stats["n_steps"].sum())
    return seconds + drawing * (1000 / ess - 1)


def test_auto_against_nuts_on_nvda(real_data, pinned):
    target = real_chain(real_data, "nvda", calib.Gaussian(units="spread")).setup.target
    checks, facts = run(target, draws=360)
    assert checks.converged and checks.ess_bulk >= 1000
    ratio = nuts_seconds_for_1000(target) / facts["seconds"]
    show(
        "NVDA: 1,000 effective draws, NUTS's time over auto's",
        ratio,
        ">= 3",
        f"{facts['seconds']:.1f} s",
    )


def test_surrogate_on_example_2(pinned):
    problem = EXAMPLE_2.problem()
    default, paper = (
        recipe.train(problem.operator, problem.prior_design, seed=0)
        for recipe in (surrogates.ReducedBasis(), surrogates.PaperNetwork())
    )
    assert default.training.test_rmse <= 1e-4
    show(
        "example 2: the default surrogate's test RMSE",
        default.training.test_rmse,
        "<= 1e-4",
        f"paper's: {paper.training.test_rmse:.1e}",
    )
    ratio = paper.training.train_seconds / default.training.train_seconds
    show(
        "the paper's training time over its",
        ratio,
        ">= 10",
        f"{default.training.train_seconds:.1f} s",
    )
    exact, fast, point = (
        problem.setup.target,
        reduced(problem.target_with(default)),
        np.log(EXAMPLE_2.truth),
    )
    slow, quick = (
        seconds(lambda target=target: target.logp_and_gradient(point)) for target in (exact, fast)
    )
    show(
        "log-likelihood with gradient, exact over surrogate",
        slow / quick,
        ">= 20",
        f"{quick * 1e6:.1f} µs",
    )


def test_surrogate_on_spy(real_data):
    """On all cores, since the exact NUTS run is long."""
    noise = calib.Gaussian(units="spread")
    problem = real_chain(real_data, "spy", noise)
    exact, recipe = problem.setup.target, surrogates.ReducedBasis()
    reduced(problem.target_with(surrogates.ReducedBasis(solves=32, steps=0), seed=0)).compile()
    began = time.perf_counter()
    checks, facts = run(problem.target_with(recipe, seed=0), draws=360)
    total = time.perf_counter() - began
    assert checks.converged and checks.ess_bulk >= 1000, checks
    account = json.loads(facts["surrogate"])
    assert "given_up" not in account
    detail = f"{account['offline_seconds']:.0f} s offline, efficiency {account['efficiency']:.0%}"
    show("SPY: seconds for 1,000 effective draws through a surrogate", total, "", detail)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    show("GB at the process's peak", peak, "< 4")
    show("NUTS's time over the surrogate's", nuts_seconds_for_1000(exact) / total, ">= 6")
    checks, auto = run(exact, draws=360)
    detail = f"{auto['sampler']}, ESS {checks.ess_bulk:.0f}"
    show("auto's time over the surrogate's", auto["seconds"] / total, "", detail)
