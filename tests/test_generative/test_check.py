"""Posterior paths, and the predictive check."""

import subprocess
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import calib
import generative
from calib.reporting import Page
from generative._check_statistics import STATISTICS, joint_test
from tests.stand_in_fits import CENTRES, stand_in_fit

QUICK = {"generator": None, "reprice": 0, "paths": 199}


@pytest.fixture(scope="module")
def constant():
    return stand_in_fit("black-scholes")


def closes(volatility=0.2, days=750, drift=0.0, seed=0):
    moves = np.random.default_rng(seed).normal(drift / 252, volatility / 252**0.5, days + 1)
    return pd.Series(100 * np.exp(moves.cumsum()), pd.bdate_range("2015-01-01", periods=days + 1))


@pytest.mark.parametrize("name", CENTRES)
def test_posterior_paths_grow_at_the_forward_or_the_drift(name):
    fit = stand_in_fit(name)
    for drift, mean in ((None, fit.problem.data.market.forward(0.75)), (0.3, 5000 * np.exp(0.225))):
        paths = generative.PosteriorPaths(fit, drift, steps_a_year=12).paths(4000, 9, seed=0)
        last = paths.prices[:, -1]
        assert abs(last.mean() - mean) < 3.5 * last.std() / 4000**0.5
    assert paths.returns.shape == (4000, 9) and len(np.unique(paths.draws)) > 900


def test_volatility_stands_still_after_the_last_expiry():
    model = calib.TermStructure(calib.Polynomial(1))
    fit = stand_in_fit(model, centre={"weights": np.array([0.3, -0.4])}, spread=1e-4)
    returns = generative.PosteriorPaths(fit).sample(200, 504, seed=0)
    assert returns[:, 252:].std() * 252**0.5 == pytest.approx(0.3 - 0.4 * 169 / 365, rel=0.02)


STREAM = """
import resource, generative
from tests.stand_in_fits import stand_in_fit
source = generative.PosteriorPaths(stand_in_fit("heston"))
print(sum(map(len, source.blocks(100_000, 2520, seed=0, running_max=True, cores=64))))
print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024)
"""


@pytest.mark.verify
def test_100_000_paths_stream_in_under_2_gb(request):
    run = subprocess.run(
        [sys.executable, "-c", STREAM], capture_output=True, check=True, cwd=request.config.rootpath
    )
    count, peak = map(int, run.stdout.split())
    print(f"\npeak {peak / 1e9:.2f} GB")
    assert count == 100_000 and peak < 2e9


@pytest.mark.parametrize("correlation", [0.0, 0.9])
def test_the_joint_test_holds_its_level_however_statistics_depend(correlation):
    rng, rejected = np.random.default_rng(0), 0
    for _ in range(8):
        shared, own = rng.standard_normal((100, 1)), rng.standard_normal((100, len(STATISTICS)))
        pool = 9 + correlation**0.5 * shared + (1 - correlation) ** 0.5 * own
        for row in range(100):
            rejected += np.nanmin(joint_test(pool[row], np.delete(pool, row, 0))[0]) <= 0.05
    assert 8 * 3 <= rejected <= 8 * 5


@pytest.mark.verify
@pytest.mark.parametrize(
    ("name", "days"),
    [*((name, 252) for name in CENTRES), ("heston", 2520)],
)
def test_rejects_few_histories_of_the_fitted_model(name, days):
    fit = stand_in_fit(name)
    histories = generative.PosteriorPaths(fit).paths(200, days, seed=1).prices
    rejected = sum(
        generative.check(fit, history, **QUICK | {"paths": 99}, seed=seed).rejected
        for seed, history in enumerate(histories)
    )
    print(f"\n{name}, {days} days: {rejected} of 200")
    assert rejected <= 20


def test_rejects_constant_volatility_on_the_sp500(constant):
    from arch.data import sp500

    result = generative.check(constant, sp500.load()["Adj Close"], **QUICK)
    assert result.rejected and result.p_value == 2 / 200
    assert "Constant volatility cannot produce this clustering." in str(result.findings[0])
    assert set(result.table["verdict"][["tails", "clustering", "leverage"]]) == {"rejected"}


def test_premia_explain_a_lower_volatility_and_any_drift_but_no_more(constant):
    explained = generative.check(constant, closes(0.15, drift=0.5), **QUICK)
    assert not explained.rejected and "variance premium" in explained.table["reading"]["volatility"]
    assert set(explained.table["verdict"][["mean", "volatility"]]) == {"risk premium"}
    for volatility, word in ((0.27, "high"), (0.05, "low")):
        result = generative.check(constant, closes(volatility), **QUICK)
        assert result.rejected and f"a volatility this {word}." in str(result)


def test_the_length_of_a_step_comes_from_the_dates(constant):
    daily = closes(days=3000)
    for history, steps in ((daily[::5][::-1], 52.1), (daily.drop(daily.index[900:1200]), 252)):
        result = generative.check(constant, history, **QUICK | {"paths": 40}, length=5000)
        assert result.history.steps_a_year == pytest.approx(steps, abs=0.1)
        assert result.table["real"]["volatility"] == pytest.approx(0.2, rel=0.08)
    assert len(result.history.returns) == 2699


def test_a_wrong_operator_is_caught():
    class Rich(calib.BlackScholes):
        def operator(self, priced, market, *others):
            return super().operator(priced, replace(market, spot=1.005 * market.spot), *others)

    fit = stand_in_fit(Rich(), centre={"volatility": 0.2})
    result = generative.check(fit, closes(days=60), paths=40, reprice=4)
    assert "Monte Carlo and the operator disagree" in str(result) and result.generated is None


def test_sections_join_another_report(constant):
    history = closes(days=300)
    history[200:] /= 2
    result = generative.check(constant, history, generator="bootstrap", paths=40, reprice=6)
    page = Page("Study", findings=result.findings)
    page.section("Earlier work")
    result.add_to(page)
    html = page.html()
    assert html.index("Earlier work") < html.index("The operator against Monte Carlo")
    assert "If that is a split" in html and result.repriced["agrees"].all()
    assert (
        result.table["generator_q05"]["volatility"] > result.table["model_q05"]["volatility"] * 0.8
    )


@pytest.mark.parametrize(
    ("prices", "cause"),
    [
        (closes(days=30), "too short: it has 30 returns"),
        ([100.0], "too short"),
        ([], "too short"),
        (np.append(closes(), 0.0), "must be positive, not 0"),
        (np.diff(np.log(closes())), "Give prices, not returns"),
        (np.full(300, 100.0), "constant"),
        (np.ones((2, 300)), "one series"),
        (pd.concat([closes(), closes()]), "two prices"),
    ],
)
def test_bad_histories_are_refused(constant, prices, cause):
    with pytest.raises(calib.InputError, match=cause):
        generative.check(constant, prices)


def test_dates_as_text_are_put_in_order():
    dated = closes()
    found = generative.read_returns(dated.set_axis(dated.index.strftime("%Y-%m-%d"))[::-1])
    assert found.series.to_numpy() == pytest.approx(np.diff(np.log(closes())))


def test_a_generator_that_cannot_be_trained_does_not_cost_the_verdict(constant):
    result = generative.check(constant, closes(days=150).to_numpy().repeat(3), paths=99, reprice=0)
    assert result.rejected and "No generator is shown" in result.history.notes[-1]
