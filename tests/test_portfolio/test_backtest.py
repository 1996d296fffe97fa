import numpy as np
import pandas as pd
import pytest

from calib.runtime import InputError
from portfolio import Constraints, Rule, TargetVolatility, backtest
from tests.test_portfolio import markets


def test_wealth_matches_a_ledger_of_shares():
    prices, wanted = markets.prices(3, 60), pd.Series({"S2": 0.7, "S0": 0.4, "S1": -0.2})
    result = backtest(prices, {"fixed": lambda past: wanted}, cost=0.01, rebalance=7, warmup=10)
    shares, cash, ledger = 0 * wanted, 1.0, []
    for day in range(10, 61):
        today = prices.iloc[day]
        value = cash + (shares * today).sum()
        ledger.append(value)
        if (day - 10) % 7 == 0:
            value -= 0.01 * (wanted * value - shares * today).abs().sum()
            shares, cash = wanted * value / today, value * (1 - wanted.sum())
    assert result.wealth["fixed"].to_numpy() == pytest.approx(ledger)
    summary = result.summary().loc["fixed"]
    assert summary["growth"] == pytest.approx(ledger[-1] ** (252 / 50) - 1)
    assert summary["max_drawdown"] == pytest.approx(max(1 - ledger / np.maximum.accumulate(ledger)))
    assert list(result.wealth) == ["fixed", "equal weights", "minimum variance"]


@pytest.mark.parametrize("inputs", ["ledoit-wolf", "bayes"])
def test_the_future_changes_no_decision(inputs):
    prices = markets.prices(5, 150)
    prices.iloc[:40, 0] = prices.iloc[89:92, 1] = np.nan
    altered = prices.copy()
    altered.iloc[91:] = markets.prices(5, 150, seed=9).iloc[91:]
    altered.iloc[91:, 2] = np.nan
    first, second = (
        backtest(each, {"rule": Rule(inputs=inputs)}, warmup=60, rebalance=30)
        for each in (prices, altered)
    )
    pd.testing.assert_frame_equal(first.wealth.iloc[:31], second.wealth.iloc[:31])
    for name, weights in first.weights.items():
        pd.testing.assert_frame_equal(weights.iloc[:2], second.weights[name].iloc[:2])
        assert not weights.iloc[2].equals(second.weights[name].iloc[2])
        assert second.weights[name]["S2"].iloc[2] == 0


def test_a_strategy_sees_its_window_and_cannot_spoil_the_prices():
    prices, seen = markets.prices(3, 50), []

    def vandal(past):
        seen.append((len(past), past.index[-1]))
        past.iloc[:] = 1.0
        return pd.Series({"S0": 1.0})

    result = backtest(prices, {"vandal": vandal}, window=20, rebalance=10, cost=0)
    assert seen == [(21, prices.index[row]) for row in (20, 30, 40)]
    assert result.wealth["vandal"].iloc[-1] == pytest.approx(
        prices.iloc[50, 0] / prices.iloc[20, 0]
    )


def test_a_rule_waits_until_enough_assets_are_listed():
    prices = markets.prices(4, 200)
    prices.iloc[:100, 2:] = np.nan
    rule = Rule(constraints=Constraints(upper=0.3), inputs="sample")
    result = backtest(prices, {"capped": rule}, warmup=50, rebalance=50)
    assert list(result.weights["capped"].sum(axis=1).round(9)) == [0, 0, 1]
    assert "At 2 of 3 rebalancings" in result.notes[0] and "upper bounds" in result.notes[0]


def test_an_unreachable_target_falls_back_on_the_least_variance():
    rule = Rule(TargetVolatility(0.001), inputs="ledoit-wolf")
    weights = backtest(markets.prices(4, 100), {"rule": rule}, rebalance=25).weights
    pd.testing.assert_frame_equal(weights["rule"], weights["minimum variance"])


def test_a_ruined_account_stays_ruined():
    prices = markets.prices(2, 40)
    prices.iloc[25, 0] /= 1.5
    wealth = backtest(prices, {"geared": lambda past: pd.Series({"S0": 5.0})}, rebalance=9).wealth
    assert wealth["geared"].iloc[4] > 0 and not wealth["geared"].iloc[5:].any()


@pytest.mark.parametrize(
    ("weights", "options", "message"),
    [
        ({"S0": 1}, {"cost": 10}, "like 0.001"),
        ({"S0": 1}, {"warmup": 40}, "needs 43 rows"),
        ({"S0": 1}, {"rebalance": 0}, "rebalance must be"),
        ({"S0": 1}, {"market": "S0"}, "to 'S0'"),
        ({"S0": np.nan}, {}, "weight nan"),
    ],
)
def test_bad_input_is_named(weights, options, message):
    with pytest.raises(InputError, match=message):
        backtest(markets.prices(3, 30), {"mine": lambda past: pd.Series(weights)}, **options)
