import numpy as np
import pandas as pd
import pytest

from calib.runtime import InputError
from portfolio import Constraints, CVaR, MarketModel, allocate, sample_estimates
from tests.test_portfolio import markets


def simulate(assets, periods, seed):
    """Prices from the model itself, with the market as the last column."""
    rng = np.random.default_rng(seed)
    truth = {
        "alpha": rng.normal(0, 1.5e-4, assets),
        "beta": rng.normal(1, 0.25, assets),
        "sigma": rng.uniform(0.01, 0.03, assets),
    }
    market = rng.normal(2e-4, 0.01, (periods, 1))
    noise = truth["sigma"] * rng.normal(size=(periods, assets))
    simple = np.hstack([truth["alpha"] + truth["beta"] * market + noise, market])
    return markets.prices_of(simple).rename(columns={f"S{assets}": "index"}), truth


@pytest.fixture(scope="module")
def fitted():
    prices, truth = simulate(24, 150, seed=0)
    return prices, truth, MarketModel(prices, "index").fit()


def test_alpha_and_beta_match_a_dense_regression_given_the_other_parameters(fitted):
    prices, _, posterior = fitted
    draws = posterior.idata["posterior"].to_dataset().stack(sample=("chain", "draw"))
    returns = prices.pct_change().dropna()
    x, y = np.column_stack([np.ones(150), returns["index"]]), returns["S3"].to_numpy()
    one = draws.sel(asset="S3")
    prior_mean = np.column_stack([one["alpha_mean"], one["beta_mean"]])
    prior = np.column_stack([one["alpha_spread"], one["beta_spread"]]) ** -2.0
    noise = one["sigma"].to_numpy() ** -2.0
    precision = noise[:, None, None] * (x.T @ x) + prior[:, None] * np.eye(2)
    pull = noise[:, None] * (x.T @ y) + prior * prior_mean
    miss = np.column_stack([one["alpha"], one["beta"]])
    miss -= np.linalg.solve(precision, pull[..., None])[..., 0]
    white = np.einsum("dij,di->dj", np.linalg.cholesky(precision), miss)
    assert white.mean(axis=0) == pytest.approx(0, abs=0.1)
    assert np.cov(white.T) == pytest.approx(np.eye(2), abs=0.12)


def test_shrinkage_beats_least_squares(fitted):
    prices, truth, posterior = fitted
    assert posterior.verdict().level == "good"
    returns = prices.pct_change().dropna()
    beta, alpha = np.polyfit(returns["index"], returns.iloc[:, :-1], 1)
    for name, plain, factor in (("alpha", alpha, 0.3), ("beta", beta, 1)):
        shrunk = posterior.idata["posterior"][name].mean(("chain", "draw")).to_numpy()
        assert np.std(shrunk - truth[name]) < factor * np.std(plain - truth[name])


def test_the_predictive_scenarios_and_moments_agree_with_the_data(fitted):
    prices, _, posterior = fitted
    predicted, sample = posterior.estimates(), sample_estimates(prices, "index")
    variances = np.diag(predicted.covariance)
    assert variances == pytest.approx(np.diag(sample.covariance), rel=0.35)
    assert 252 * predicted.scenarios.var(axis=0) == pytest.approx(variances, rel=0.2)
    assert predicted.mean.std() < sample.mean.std() / 4


@pytest.mark.parametrize(
    ("objective", "rules"), [(None, None), (CVaR(), Constraints(max_holdings=4, upper=0.4))]
)
def test_intervals_cover_the_true_risk_and_follow_the_constraints(fitted, objective, rules):
    _, truth, posterior = fitted
    chosen = allocate(posterior.estimates(), patience=0, constraints=rules)
    found, w = posterior.intervals(chosen.weights, objective, rules, 4), chosen.weights.to_numpy()
    volatility = np.sqrt(252 * ((0.01 * truth["beta"] @ w) ** 2 + truth["sigma"] ** 2 @ w**2))
    low, high = found.figures.loc["volatility", ["q05", "q95"]]
    assert 0.9 * low < volatility < 1.1 * high < 1.5 * low
    low, high = found.figures.loc["expected_return", ["q05", "q95"]]
    assert low < chosen.expected_return < high
    assert (found.weights["q05"] < found.weights["q95"]).any()
    if rules:
        assert found.weights["held"].sum() <= 4 and found.weights["q95"].max() <= 0.4
        assert 0.01 < found.figures.loc["cvar", "median"] < 0.06


def test_market_paths_drive_the_scenarios(fitted):
    posterior = fitted[2]
    crash = posterior.scenarios(np.full((4000, 5), np.log(0.98)))
    assert crash.scenarios.shape == (4000, 24)
    assert crash.mean == pytest.approx((1 - 0.02 * crash.beta) ** 5 - 1, abs=0.006)
    with pytest.raises(InputError, match="log returns as decimals"):
        posterior.scenarios(np.full((10, 5), 100.0))


def test_awkward_tables_give_valid_portfolios_and_the_same_seed_the_same_draws():
    prices = markets.prices(20, 12).assign(cash=1.0)
    prices = prices.assign(S0=prices["S0"].iloc[6:], twin=prices["S1"])
    first, second = (MarketModel(prices).fit(draws=300, seed=4).estimates() for _ in range(2))
    assert (first.covariance == second.covariance).all()
    weights = allocate(first).weights
    assert weights.sum() == pytest.approx(1) and weights.min() >= 0 and len(first.notes) == 3


def test_the_pymc_model_has_the_tables_own_size():
    model = MarketModel(markets.prices(3, 30)).to_pymc()
    assert list(model.coords["asset"]) == [0, 1, 2]
    assert {"alpha", "beta", "sigma"} <= {each.name for each in model.deterministics}


def test_the_sampled_density_is_the_pymc_models():
    from portfolio._market_model import _SAMPLED, _compiled, _statistics

    market_model = MarketModel(markets.prices(3, 30))
    model, data = market_model.to_pymc(), _statistics(market_model.returns)
    theirs = model.compile_logp(mode="FAST_COMPILE")
    names, differences = [model.rvs_to_values[model[name]].name for name in _SAMPLED], []
    for point in np.random.default_rng(0).normal(size=(3, 9)):
        values = dict(zip(names, point, strict=False)) | {"sigma_offset": point[6:]}
        values |= {"alpha_offset": np.zeros(3), "beta_offset": np.zeros(3)}
        differences.append(_compiled()[0](point, *data)[0] - theirs(values))
    assert differences == pytest.approx([3 * np.log(2 * np.pi)] * 3)


def test_an_interrupted_sampler_gives_no_posterior(fitted, monkeypatch):
    import nutpie

    whole = nutpie.sample
    monkeypatch.setattr(nutpie, "sample", lambda model, **kw: whole(model, **kw | {"draws": 20}))
    with pytest.raises(KeyboardInterrupt):
        MarketModel(fitted[0], "index").fit()


@pytest.mark.verify
def test_intervals_are_calibrated():
    covered = []
    for seed in range(40):
        prices, truth = simulate(24, 250, seed)
        draws = MarketModel(prices, "index").fit(draws=400, seed=seed).idata["posterior"]
        ends = {
            name: draws[name].quantile([0.05, 0.95], ("chain", "draw")).values for name in truth
        }
        covered.append({k: np.mean((a < truth[k]) & (truth[k] < b)) for k, (a, b) in ends.items()})
    share = pd.DataFrame(covered).mean()
    assert share[["beta", "sigma"]].to_numpy() == pytest.approx(0.9, abs=0.04)
    assert share["alpha"] > 0.85


@pytest.mark.verify
def test_the_marginal_model_matches_the_plain_one(fitted):
    import pymc as pm

    prices, _, posterior = fitted
    returns = prices.pct_change().dropna().to_numpy()
    unit = np.median(returns[:, :-1].std(axis=0)) / 252**0.5
    with pm.Model():
        level, width = pm.Normal("level", 0, 0.1), pm.LogNormal("width", np.log(0.1), 1)
        centre, spread = (
            pm.Normal("beta_mean", 1, 0.5),
            pm.LogNormal("beta_spread", np.log(0.4), 0.7),
        )
        alpha = pm.Deterministic("alpha", unit * (level + width * pm.Normal("a", shape=24)))
        beta = pm.Deterministic("beta", centre + spread * pm.Normal("b", shape=24))
        sigma = pm.Deterministic("sigma", 0.02 * pm.math.exp(pm.Flat("s", shape=24)))
        pm.Normal("r", alpha + beta * returns[:, -1:], sigma, observed=returns[:, :-1])
        plain = pm.sample(2000, chains=2, nuts_sampler="nutpie", random_seed=0, progressbar=False)
    for name in ("alpha", "beta", "sigma", "beta_mean", "beta_spread"):
        ours, theirs = (each["posterior"][name].to_numpy() for each in (posterior.idata, plain))
        deviation = theirs.std(axis=(0, 1))
        assert (np.abs(ours.mean(axis=(0, 1)) - theirs.mean(axis=(0, 1))) < 0.2 * deviation).all()
        assert ours.std(axis=(0, 1)) == pytest.approx(deviation, rel=0.35)
