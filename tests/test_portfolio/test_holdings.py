from itertools import product

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import portfolio
from calib.runtime import InputError
from portfolio import Constraints, CVaR, MeanVariance, PsoBp, Swarm, TargetVolatility
from tests.test_portfolio import markets

TEN = Constraints(holdings=10, min_position=0.01)
SHORT_SWARM = PsoBp(passes=1, trainer=Swarm(6, 3))


@pytest.mark.parametrize(
    ("objective", "least", "assets"),
    [
        (MeanVariance(0.9), markets.least_mean_variance, 6),
        (TargetVolatility(0.24), markets.least_at_target, 6),
        (CVaR(0.97), markets.least_cvar, 6),
    ],
)
@pytest.mark.parametrize(
    ("constraints", "sizes", "sides"),
    [
        (Constraints(holdings=3, min_position=0.2), [3], [(0.2, 1)]),
        (Constraints(max_holdings=2), [1, 2], [(0, 1)]),
        (Constraints(min_position=0.3, upper=0.6), [2, 3], [(0.3, 0.6)]),
        (
            Constraints(lower=-0.5, upper=0.8, max_holdings=3, min_position=0.15),
            [2, 3],
            [(0.15, 0.8), (-0.5, -0.15)],
        ),
    ],
)
def test_the_finish_matches_enumeration(objective, least, assets, constraints, sizes, sides):
    estimates = markets.annual(assets, 60, seed=3)
    best = markets.by_enumeration(least, estimates, objective.level, sizes, sides)
    found = portfolio.allocate(estimates, objective, constraints, network=SHORT_SWARM)
    assert found.cost == pytest.approx(best, abs=1e-7)
    assert found.bound - 1e-10 <= found.cost <= found.swarm_cost + 1e-10
    assert found.gap == pytest.approx(found.cost - found.bound, abs=1e-10)


def _can_be_met(lower, upper, budget, fewest, most, smallest):
    choices = [
        [
            (held, low, high)
            for held, low, high in [(0, max(a, 0), min(b, 0))]
            + ([(1, max(a, smallest), b), (1, a, min(b, -smallest))] if smallest else [(1, a, b)])
            if low <= high
        ]
        for a, b in zip(lower, upper, strict=True)
    ]
    totals = (np.sum(choice, axis=0) for choice in product(*choices))
    return any(
        fewest <= n <= most and low - 1e-9 <= budget <= high + 1e-9 for n, low, high in totals
    )


@settings(max_examples=80)
@given(
    lower=st.lists(st.sampled_from([0, 0, 0, -0.3, 0.1]), min_size=5, max_size=5),
    upper=st.lists(st.sampled_from([1, 0.6, 0.35, 0.25, 0.1]), min_size=5, max_size=5),
    budget=st.sampled_from([1, 1, 0.5]),
    counts=st.tuples(st.integers(1, 5), st.integers(1, 5)).map(sorted),
    smallest=st.sampled_from([0, 0.05, 0.2, 0.25]),
    objective=st.sampled_from([MeanVariance(), CVaR(), TargetVolatility(1)]),
    method=st.sampled_from(["swarm", "finished"]),
)
def test_weights_always_follow_the_rules(lower, upper, budget, counts, smallest, objective, method):
    fewest, most = counts[0] if smallest else 1, counts[1]
    rules = Constraints(
        budget=budget,
        lower=lower,
        upper=upper,
        min_holdings=fewest,
        max_holdings=most,
        min_position=smallest,
    )

    def solve():
        options = {"method": method, "network": SHORT_SWARM, "patience": 2}
        return portfolio.frontier(markets.annual(5, 40), objective, rules, 3, **options)

    if not _can_be_met(lower, upper, budget, fewest, most, smallest):
        with pytest.raises(InputError):
            solve()
        return
    found = solve()
    for w in found.weights.to_numpy():
        assert w.sum() == pytest.approx(budget, abs=1e-11)
        assert (w >= lower).all() and (w <= upper).all()
        assert fewest <= np.count_nonzero(w) <= most and (np.abs(w[w != 0]) >= smallest).all()
    if isinstance(objective, TargetVolatility):
        assert (found.table["volatility"] <= found.table.index * (1 + 1e-9)).all()


@pytest.mark.parametrize(
    ("rules", "message"),
    [
        ({"upper": 0.1}, "upper bounds of the 6 assets add up to 0.6"),
        ({"lower": 0.2}, "lower bounds add up to 1.2"),
        ({"lower": {2: 0.5}, "upper": 0.4}, "lower bound of 2, 0.5, is above"),
        ({"holdings": 7, "min_position": 0.01}, "only 6 assets"),
        ({"holdings": 4, "min_position": 0.3}, "4 holdings, and .* 0.3 they add up to 1.2"),
        ({"max_holdings": 3, "upper": 0.25}, "3 holdings at their upper bounds add up to 0.75"),
        ({"upper": 0.45, "min_position": 0.4}, "3 holdings to reach the budget"),
        ({"upper": 0.3, "min_position": 0.4}, "smallest position, 0.4, does not fit"),
        ({"lower": 0.01, "max_holdings": 3}, "require 6 assets to be held"),
        ({"holdings": 3}, "needs a smallest position"),
        ({"min_holdings": 4, "max_holdings": 3}, "at least 4 and at most 3"),
        ({"upper": [1, 1]}, "2 upper bounds for 6 assets"),
        ({"upper": {"XOM": 0.1}}, "unknown asset 'XOM'"),
    ],
)
def test_a_conflict_is_named(rules, message):
    with pytest.raises(InputError, match=message):
        portfolio.allocate(markets.annual(6), None, Constraints(**rules))


def test_there_is_no_exact_method_under_rules_on_holdings():
    with pytest.raises(InputError, match="not convex"):
        portfolio.allocate(markets.annual(12), None, TEN, method="exact")


# The best mean errors of Chang, Meade, Beasley and Sharaiha (2000).
@pytest.mark.parametrize(
    ("number", "published"),
    [
        (1, 1.0957),
        pytest.param(2, 2.5424, marks=pytest.mark.verify),
        pytest.param(3, 1.1076, marks=pytest.mark.verify),
    ],
)
def test_or_library(real_data, number, published):
    folder = real_data / "data" / "orlib"
    known = pd.read_csv(real_data / "reference" / "cardinality_best_known.csv")
    known = known[known["set"] == f"port{number}"]["objective"].to_numpy()
    table = portfolio.frontier(portfolio.read_orlib(folder / f"port{number}.txt"), None, TEN).table
    assert (table["cost"] <= known + 1e-10).all()
    means, variances = np.loadtxt(folder / f"portef{number}.txt").T
    ours = table["expected_return"].to_numpy(), table["volatility"].to_numpy()
    assert portfolio.percentage_errors(*ours, means, variances**0.5).mean() < published


@pytest.mark.verify
def test_seeds_agree_on_a_set_as_large_as_the_nikkei():
    estimates = markets.annual(225, 290)
    weekly = portfolio.Estimates(estimates.mean / 52, estimates.covariance / 52)
    costs = [portfolio.frontier(weekly, None, TEN, seed=seed).table["cost"] for seed in range(3)]
    assert np.ptp(costs, axis=0).max() < 1e-7


def test_percentage_errors_take_the_smaller_distance():
    line = np.array([1.0, 2.0]), np.array([1.0, 3.0])
    errors = portfolio.percentage_errors(np.array([1.5, 0.9]), np.array([2.2, 1.0]), *line)
    assert errors == pytest.approx([100 * 0.1 / 1.6, 10])


def test_an_or_library_file_is_read_however_it_was_saved(tmp_path):
    estimates, path = markets.annual(4), tmp_path / "port.txt"
    text = markets.orlib_text(estimates).replace("\n", "\r\n\r\n").replace(" ", "\t")
    path.write_bytes(text.encode("utf-8-sig"))
    read = portfolio.read_orlib(path)
    assert read.mean == pytest.approx(estimates.mean)
    assert read.covariance == pytest.approx(estimates.covariance)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "must begin with the number of assets"),
        ("2\n.1 .2\n.1 x", "row 3: 'x' is not a number"),
        ("2\n.1 .2\n.1 .2\n1 1 1\n2 2 1", "assets 1 and 2 is missing"),
        ("2\n.1 .2\n.1 .2\n1 3 .5", "row 4: 3 does not fit"),
        ("2\n.1 .2\n.1 -.2\n1 2 .5", "row 3: -0.2 does not fit"),
        ("2\n.1 .2\n.1 .2\n1 2 .5\n2 1 .6", "row 4: This correlation contradicts"),
        ("2\n.1 .2\n.1 .2\n1 2", "do not make"),
        ("99999999", "limit is 5,000"),
    ],
)
def test_a_broken_or_library_file_is_refused(tmp_path, text, message):
    (tmp_path / "port.txt").write_text(text)
    with pytest.raises(InputError, match=message):
        portfolio.read_orlib(tmp_path / "port.txt")
