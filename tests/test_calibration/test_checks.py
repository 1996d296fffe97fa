"""Comparisons, and simulation-based calibration."""

from dataclasses import dataclass

import numpy as np
import pytest

import calib
from case_studies.studies._lookback_examples import EXAMPLE_2
from case_studies.studies._simulated_chain import as_quotes, simulated_chain
from tests.problems import lookback_problem


@dataclass(frozen=True)
class Broken(calib.Sampler):
    name = "broken"

    def run(self, job):
        raise RuntimeError("out of luck")


def test_comparison_ranks_only_what_converged():
    samplers = [calib.Metropolis(tune=100), Broken(), "laplace", "auto"]
    comparison = calib.compare(EXAMPLE_2.problem(), samplers, draws=500)
    table = comparison.table.set_index("sampler")
    assert list(table.index[:2]) == ["auto", "laplace"] and list(table["rank"][:2]) == [1, 2]
    assert table.loc["mh", "status"].startswith("not converged") and table.loc["mh", "r_hat"] > 1.5
    assert table.loc["broken", "status"] == "failed: out of luck"
    assert table["rank"][2:].isna().all() and np.isnan(table.loc["auto", "r_hat"])
    assert table.loc["auto", "distance"] < 0.1 < table.loc["mh", "distance"]
    assert table.loc["mh", "solves"] == pytest.approx(4 * 600, abs=40)
    assert "out of luck" in calib.comparison_report(comparison).html()


def test_loo_prefers_the_model_that_made_the_quotes():
    true = lookback_problem(count=16)
    constant = calib.Calibration("black-scholes", true.quotes, calib.Gaussian())
    assert list(calib.compare([constant, true], ["auto"]).models["model"]) == [
        "term-structure",
        "black-scholes",
    ]


def test_prior_predictive_spreads_as_the_prior_does():
    problem = lookback_problem()
    prior = problem.prior_predictive(300, seed=0)
    weights, prices = prior["prior"]["weights"][0], prior["prior_predictive"]["price"][0]
    assert np.log(weights).std("draw").to_numpy() == pytest.approx(0.3, rel=0.15)
    errors = prices - problem.unsized.operators[0].batch(weights)
    assert float(errors.std()) == pytest.approx(0.05, rel=0.1)


@pytest.mark.parametrize("datasets", [30, pytest.param(200, marks=pytest.mark.verify)])
def test_simulation_check_passes_auto_and_fails_a_wrong_likelihood(datasets):
    right, wrong = lookback_problem(noise=0.6), lookback_problem(noise=0.6, assumed=0.2)
    check = calib.simulation_check(right, datasets, draws=150)
    overconfident = calib.simulation_check(wrong, datasets, draws=150, simulated_by=right)
    print(check, overconfident, sep="\n")
    assert check.passed and not overconfident.passed
    assert "Not calibrated" in calib.simulation_report(overconfident).html()


@pytest.mark.verify
def test_auto_is_calibrated_on_the_papers_second_example():
    check = calib.simulation_check(EXAMPLE_2.problem(), 200)
    print(check, check.table, sep="\n")
    assert check.passed


@pytest.mark.verify
def test_importance_is_calibrated_on_mertons_curved_posteriors():
    table = simulated_chain([0.03, 2, 0.045, 0.7, -0.7], np.random.default_rng(0), days=(43, 169))
    noise = calib.Gaussian(sigma=0.01, units="implied-vol")
    problem = calib.Calibration("merton", as_quotes(table), noise)
    check = calib.simulation_check(problem, 40, "importance")
    print(check, check.table, sep="\n")
    assert check.passed
