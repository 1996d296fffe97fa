import numpy as np
import pandas as pd
import pytest
from skfolio import RiskMeasure
from skfolio.optimization import MeanRisk, ObjectiveFunction

from calib.runtime import InputError
from portfolio import (
    Capm,
    Constraints,
    CVaR,
    Estimates,
    MeanVariance,
    PsoBp,
    Swarm,
    TargetVolatility,
    allocate,
    frontier,
)
from tests.test_portfolio import markets

BOXES = [(0, 1), (0.01, 0.15), (-0.2, 0.5)]
TIGHT = {"tol_gap_abs": 1e-11, "tol_gap_rel": 1e-11, "tol_feas": 1e-11}


@pytest.mark.filterwarnings("ignore:Solution may be inaccurate")
@pytest.mark.parametrize(("lower", "upper"), BOXES)
@pytest.mark.parametrize("objective", [MeanVariance(0.8), CVaR(0.05, 0.9), TargetVolatility(0.011)])
def test_the_default_matches_skfolio(objective, lower, upper):
    daily = markets.returns(40, 305)
    ours = allocate(
        Estimates.from_scenarios(daily), objective, Constraints(lower=lower, upper=upper)
    )
    if isinstance(objective, TargetVolatility):
        goal = {
            "objective_function": ObjectiveFunction.MAXIMIZE_RETURN,
            "max_standard_deviation": objective.level,
        }
    else:
        goal = {
            "objective_function": ObjectiveFunction.MAXIMIZE_UTILITY,
            "risk_aversion": objective.level / (1 - objective.level),
            "risk_measure": RiskMeasure.CVAR
            if isinstance(objective, CVaR)
            else RiskMeasure.VARIANCE,
            "cvar_beta": 0.9,
        }
    peer = MeanRisk(min_weights=lower, max_weights=upper, solver_params=TIGHT, **goal).fit(daily)
    theirs = peer.predict(daily)
    theirs.cvar_beta = 0.9
    share = 0 if isinstance(objective, TargetVolatility) else objective.level
    risk = theirs.cvar if isinstance(objective, CVaR) else theirs.variance
    assert ours.cost == pytest.approx(share * risk - (1 - share) * theirs.mean, rel=1e-6)
    assert ours.weights.to_numpy() == pytest.approx(peer.weights_, abs=1e-3)
    assert (ours.method, ours.gap) == ("exact", 0)


@pytest.mark.parametrize("scale", [1e-4, 1, 1e3])
@pytest.mark.parametrize(("lower", "upper"), BOXES)
def test_a_singular_frontier_meets_the_optimality_conditions_in_any_units(lower, upper, scale):
    daily = scale * markets.returns(60, 25)
    estimates = Estimates.from_scenarios(np.hstack([daily, daily[:, :5]]))
    found = frontier(estimates, None, Constraints(lower=lower, upper=upper), 9)
    for level, row in found.weights.iterrows():
        w = row.to_numpy()
        slopes = 2 * level * estimates.covariance @ w - (1 - level) * estimates.mean
        size = level * estimates.covariance.max() + (1 - level) * np.abs(estimates.mean).max()
        assert slopes[w > lower].max() - slopes[w < upper].min() < 1e-10 * size
        assert w.sum() == pytest.approx(1, abs=1e-12) and lower <= w.min() <= w.max() <= upper


def test_a_cvar_frontier_matches_a_plain_linear_program():
    estimates = markets.annual(70, 210)
    found = frontier(estimates, CVaR(), Constraints(upper=0.3, budget=0.9), [0, 0.6, 0.95, 1])
    for level, cost in found.table["cost"].items():
        least = markets.least_cvar(estimates, range(70), [(0, 0.3)] * 70, level, 0.9)
        assert cost == pytest.approx(least, rel=1e-8)


@pytest.mark.parametrize("seed", range(4))
def test_cvar_with_wide_short_bounds_and_few_scenarios(seed):
    estimates = Estimates.from_scenarios(markets.returns(30, 40, seed))
    found = frontier(estimates, CVaR(), Constraints(lower=-3, upper=4), [1e-6, 0.3, 0.999, 1])
    for level, cost in found.table["cost"].items():
        least = markets.least_cvar(estimates, range(30), [(-3, 4)] * 30, level)
        assert cost == pytest.approx(least, rel=1e-7)


def test_the_highest_return_at_a_target_with_a_riskless_asset():
    estimates = Estimates([0, 0.06, 0.10], np.diag([0, 0.08, 0.15]) ** 2)
    found = allocate(estimates, TargetVolatility(0.0363))
    assert found.weights.to_numpy() == pytest.approx([0.500, 0.339, 0.161], abs=0.001)
    assert found.volatility == pytest.approx(0.0363, rel=1e-9)
    assert allocate(estimates, TargetVolatility(0)).weights[0] == pytest.approx(1, abs=1e-8)
    assert list(allocate(estimates, TargetVolatility(0.5)).weights) == [0, 0, 1]


def test_a_target_that_is_too_low_names_the_lowest():
    with pytest.raises(InputError, match=r"0\.1 is below the lowest .* 0\.141421"):
        allocate(Estimates([0.1, 0.2], 0.04 * np.eye(2)), TargetVolatility(0.1))


def test_the_papers_objective_against_a_scan():
    alpha, beta = np.array([0.01, 0.032]), np.array([0.6, 1.3])
    found = frontier(Estimates.capm(alpha, beta), Capm(), levels=21)
    mixes = np.linspace([0, 1], [1, 0], 100_001)
    for mu, cost in found.table["cost"].items():
        utility = mu * mixes @ (alpha - 0.0263 * beta) - (1 - mu) * 0.0026 * (mixes @ beta) ** 2
        assert -cost == pytest.approx(utility.max(), abs=1e-12)
    assert found.weights[0].between(0.01, 0.99).any()


def _capm():
    rng = np.random.default_rng(0)
    return Estimates.capm(rng.normal(0.02, 0.01, 12), rng.uniform(0.4, 1.6, 12))


@pytest.mark.parametrize(
    ("estimates", "objective", "constraints"),
    [
        (_capm(), Capm(), Constraints()),
        (markets.annual(20), MeanVariance(), Constraints()),
        (markets.annual(20), MeanVariance(), Constraints(lower=-0.1, upper=0.3)),
        (markets.annual(20), TargetVolatility(0.2), Constraints()),
        (markets.annual(12, 120), CVaR(), Constraints(upper=0.4)),
    ],
)
def test_the_swarm_alone_is_within_one_percent_of_the_range(estimates, objective, constraints):
    exact = frontier(estimates, objective, constraints, 25).table["cost"]
    swarm = frontier(estimates, objective, constraints, 25, method="swarm")
    excess = swarm.table["cost"] - exact
    assert excess.min() > -1e-9 and excess.max() < 0.01 * np.ptp(exact)
    if isinstance(objective, TargetVolatility):
        assert (swarm.table["volatility"] <= swarm.table.index * (1 + 1e-9)).all()


@pytest.mark.verify
@pytest.mark.parametrize("objective", [MeanVariance(), TargetVolatility(0.2), CVaR()])
@pytest.mark.parametrize("assets", [50, 200])
def test_the_swarm_alone_on_larger_markets(objective, assets):
    for seed in range(3):
        estimates = markets.annual(assets, 750, seed)
        assert frontier(estimates, objective, method="swarm", seed=seed).gaps.max() < 0.01


def test_the_swarm_holds_no_dust():
    found = allocate(markets.annual(15), MeanVariance(0), method="swarm")
    held = found.weights[found.weights != 0]
    assert found.holdings == len(held) < 15 and held.min() >= 1e-7
    assert held.sum() == pytest.approx(1, abs=1e-14)


def test_back_propagation_improves_a_short_swarm():
    def gap(steps):
        network = PsoBp(passes=1, trainer=Swarm(10, 5), backprop_steps=steps)
        return frontier(markets.annual(15), levels=9, method="swarm", network=network).gaps.mean()

    assert gap(100) < gap(0) / 3


def test_labelled_inputs_are_matched_by_name():
    covariance = pd.DataFrame(np.diag([0.01, 0.04]), ["b", "a"], ["b", "a"])
    estimates = Estimates(pd.Series({"a": 0.1, "b": 0.1}), covariance)
    assert allocate(estimates).weights.to_dict() == pytest.approx({"a": 0.2, "b": 0.8})
    assert allocate(estimates, None, Constraints(upper={"b": 0.5})).weights["a"] == 0.5


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Estimates([0, 0], [[1, 2], [2, 1]]), "negative variance"),
        (lambda: Estimates([0, 0], [[1, 0.5], [0, 1]]), "not symmetric"),
        (lambda: Estimates([0, np.nan], np.eye(2)), "must be finite"),
        (lambda: Estimates([0, 0], np.eye(3)), "does not fit 2 assets"),
        (lambda: Estimates(np.zeros(6000), [[1]]), "limit is 5,000"),
        (lambda: MeanVariance(3), "between 0 and 1"),
        (lambda: CVaR(confidence=95), "like 0.95"),
        (lambda: allocate(Estimates([0], [[1]]), CVaR()), "needs estimates with scenarios"),
        (lambda: allocate(Estimates([0], [[1]]), Capm()), "needs estimates with beta"),
        (lambda: allocate(Estimates([0], [[1]]), method="swam"), "Did you mean 'swarm'"),
        (lambda: frontier(Estimates([0], [[1]]), levels=10**9), "from 1 to 2,000"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(InputError, match=message):
        call()
