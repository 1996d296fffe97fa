import numpy as np
import pandas as pd
import pytest
from sklearn.covariance import LedoitWolf

from calib.runtime import InputError
from portfolio import allocate, ledoit_wolf_estimates, sample_estimates
from tests.test_portfolio import markets


def _noted(estimates, words):
    return any(words in note for note in estimates.notes)


def test_moments_match_pandas_and_scikit_learn():
    prices = markets.prices(6, 200)
    returns = prices.pct_change().dropna()
    sample, shrunk = sample_estimates(prices[::-1]), ledoit_wolf_estimates(prices)
    assert sample.mean == pytest.approx(252 * returns.mean().to_numpy())
    assert sample.covariance == pytest.approx(252 * returns.cov().to_numpy())
    assert shrunk.covariance == pytest.approx(252 * LedoitWolf().fit(returns).covariance_)
    assert not sample.notes


def test_a_market_column_gives_betas_and_is_no_asset():
    prices = markets.prices(4, 200)
    returns, estimates = prices.pct_change().dropna(), sample_estimates(prices, market="S0")
    assert list(estimates.assets) == ["S1", "S2", "S3"]
    assert estimates.beta == pytest.approx(np.polyfit(returns["S0"], returns.iloc[:, 1:], 1)[0])


@pytest.mark.parametrize(
    ("frequency", "periods"), [("B", 252), ("D", 365), ("W", 52), ("ME", 12), ("QE", 4)]
)
def test_the_dates_set_the_length_of_a_year(frequency, periods):
    prices = markets.prices(3, 40)
    prices.index = pd.date_range("2000-01-03", periods=41, freq=frequency)
    assert sample_estimates(prices).mean == pytest.approx(
        periods * prices.pct_change().mean().values
    )


@pytest.mark.parametrize("estimate", [sample_estimates, ledoit_wolf_estimates])
def test_duplicates_change_nothing_and_are_named(estimate):
    prices = markets.prices(5, 100)
    copies = prices.assign(twin=3 * prices["S1"], late=prices["S2"].iloc[50:])
    estimates = estimate(copies)
    assert _noted(estimates, "twin (as S1), late (as S2)")
    pd.testing.assert_series_equal(allocate(estimates).weights, allocate(estimate(prices)).weights)


@pytest.mark.parametrize("estimate", [sample_estimates, ledoit_wolf_estimates])
def test_more_assets_than_days(estimate):
    estimates = estimate(markets.prices(50, 20))
    weights = allocate(estimates).weights
    assert _noted(estimates, "50 assets and only 20 returns")
    assert weights.sum() == pytest.approx(1) and weights.min() >= 0


def test_an_asset_listed_halfway_keeps_its_risk_and_costs_the_others_no_data():
    whole = markets.prices(8, 2000)
    prices = whole.assign(S0=whole["S0"].iloc[1000:])
    late, full = sample_estimates(prices), sample_estimates(whole)
    assert _noted(late, "Listed after the first date: S0")
    assert late.covariance[1:, 1:] == pytest.approx(full.covariance[1:, 1:])
    assert late.covariance[0, 0] == pytest.approx(full.covariance[0, 0], rel=0.15)
    assert late.covariance[0, 1:].mean() == pytest.approx(full.covariance[0, 1:].mean(), rel=0.2)


def test_gaps_delistings_new_listings_and_splits_are_stated():
    prices = markets.prices(5, 200)
    prices.iloc[50:52, 0] = prices.iloc[150:, 1] = prices.iloc[:190, 2] = np.nan
    prices.iloc[100:, 3] /= 2.1
    estimates = sample_estimates(prices)
    assert list(estimates.assets) == ["S0", "S3", "S4"]
    for words in ("2 gaps, in S0", "no recent price: S1", "prices: S2", "one step for S3"):
        assert _noted(estimates, words)
    growth = prices["S0"].iloc[-1] / prices["S0"].iloc[0]
    assert np.prod(1 + estimates.scenarios[:, 0]) == pytest.approx(growth)


def test_shrinkage_leaves_cash_riskless():
    estimates = ledoit_wolf_estimates(markets.prices(5, 50).assign(cash=1.0))
    assert not estimates.covariance[-1].any()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda p: p.pct_change(), "Are these returns"),
        (lambda p: p.iloc[:3], "at least 5 rows"),
        (lambda p: p.reset_index(), "Dates belong in the index"),
        (lambda p: pd.concat([p, p.iloc[:1]]), "different dates"),
        (lambda p: p.set_axis(list("aab"), axis=1), "Two columns are named 'a'"),
        (lambda p: p.set_axis(p.index.strftime("%d/%m/%y")), "must hold dates"),
        (lambda p: p * 0 + 1, "never moves"),
    ],
)
def test_a_table_that_cannot_be_used_is_refused(change, message):
    with pytest.raises(InputError, match=message):
        sample_estimates(change(markets.prices(3, 30)))
