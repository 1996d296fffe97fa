"""What `Fit.price` simulates, for want of an operator."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest

import calib
from calib import pricing
from tests import problems
from tests.stand_in_fits import HESTON, index_quotes, stand_in_fit

SPOT = 5000.0
STILL = {"jump_rate": 0.0, "jump_mean": 0.0, "jump_sd": 0.1}
CONTRACTS = pd.DataFrame(
    {
        "type": ["lookback_put", "put", "call", "lookback_put", "put"],
        "exercise": ["american", "american", "european", "european", "american"],
        "strike": [None, 5200, 5000, None, 9000],
        "running_max": [5000, None, None, 5400, None],
        "maturity": 0.25,
    }
)


def test_merton_without_jumps_has_the_solvers_prices_intervals_and_greeks():
    simulated, solved = (
        stand_in_fit(name, centre={"volatility": 0.2} | more).price(
            CONTRACTS, greeks=True, paths=8192
        )
        for name, more in (("merton", STILL), ("black-scholes", {}))
    )
    errors = simulated.pop("standard_error")
    assert list(simulated) == list(solved) and list(errors[:4] > 0) == [True, True, False, True]
    for column in ("price", "model_price"):
        assert np.all(np.abs(simulated[column] - solved[column]) < 3.5 * errors + 1e-4 * SPOT)
    widths = [each["model_price_q95"] - each["model_price_q05"] for each in (simulated, solved)]
    assert widths[0].to_numpy() == pytest.approx(widths[1].to_numpy(), rel=0.25, abs=0.01)
    for greek in ("gamma", "theta"):
        assert simulated[greek][:4].to_numpy() == pytest.approx(solved[greek][:4], rel=0.15)
    # At its maximum a lookback is proportional to the spot.
    assert simulated["delta"][0] == pytest.approx(solved["model_price"][0] / SPOT, abs=0.015)
    assert simulated["delta"][3] == pytest.approx(solved["delta"][3], abs=0.015)


def test_a_ladder_of_strikes_meets_each_strike_alone():
    fit, strikes = stand_in_fit("heston"), np.linspace(4600, 5600, 101)
    ladder = fit.price(calib.Contracts("put", strikes, 0.3, "american"), paths=8192)
    simulation, rows = fit.simulation(), [13, 47, 71, 88]
    european = fit.price(calib.Contracts("put", strikes[rows], 0.3, "european"))
    alone = pricing.monte_carlo_price(
        calib.Contracts("put", strikes[rows], 0.3, "american"),
        simulation,
        paths=8192,
        european=european["model_price"],
    )
    assert ladder["model_price"][rows].to_numpy() == pytest.approx(alone.price, abs=1e-4 * SPOT)
    assert "standard_error" not in european and np.all(np.diff(ladder["price"]) > 0)


def test_local_volatility_prices_a_lookback_with_an_inferred_spot():
    quotes = calib.read_quotes(problems.chain_table(strikes=7), rate=0.04, dividend_yield=0.01)
    carry = calib.Carry(spot=calib.Prior("Normal", mu=100, sigma=1), borrow=0.0)
    size = calib.Calibration("local-vol", quotes).model.surface.size
    flat = {"local_vol": np.full(size, 0.25), "spot": 101.0, "borrow": np.zeros(1)}
    contract = calib.LookbackContracts(100, 104, 0.2)
    fit = stand_in_fit("local-vol", quotes, flat, 1e-3, carry)
    priced, true = (
        fit.price(contract, draws=8, paths=8192),
        calib.price(contract, quotes.market, 0.25),
    )
    assert abs(priced["price"][0] - true[0]) < 3.5 * priced["standard_error"][0] + 0.01


def test_cash_dividends_send_a_lookback_to_monte_carlo():
    market = calib.Market(100.0, 0.04, 0.0, calib.Dividends([60 / 365], [3.0]))
    table = problems.chain_table(calib.Surface(), [0.25], strikes=5, market=market)
    dividends = pd.DataFrame({"ex_date": ["2025-03-03"], "amount": [3.0]})
    quotes = calib.read_quotes(table, rate=0.04, dividend_yield=0, dividends=dividends)
    fit = stand_in_fit("black-scholes", quotes, {"volatility": 0.25}, 1e-4)
    # So far below its maximum, a European lookback is a forward sale.
    priced = fit.price(
        calib.LookbackContracts(100, 200, [0.1, 0.3], "european"), draws=8, paths=4096
    )
    sale = quotes.market.discount([0.1, 0.3]) * (200 - quotes.market.forward([0.1, 0.3]))
    assert priced["price"].to_numpy() == pytest.approx(sale, abs=0.01)
    assert priced["standard_error"][0] == 0 < priced["standard_error"][1]


@dataclass(frozen=True)
class Own(calib.Heston):
    name = "own"
    process = calib.Process.of(lambda u, t, v0, kappa, theta, xi, rho: -0.5 * v0 * t * u**2, "own")


@dataclass(frozen=True)
class OwnWithSteps(Own):
    def dynamics(self):
        return Steps()


class Steps(pricing.Dynamics):
    def step(self, walk, drift):
        return walk.brownian(self.variance(walk) * walk.length, drift)

    def variance(self, walk):
        return walk.parameters[0]


def test_a_users_characteristic_function_needs_a_time_step():
    market, volatility = index_quotes().market, HESTON["v0"] ** 0.5
    put, lookback = calib.Contracts("put", 5200, 0.3, True), calib.LookbackContracts(1, 1, 0.3)
    fit = stand_in_fit(Own(), centre=HESTON, spread=1e-4)
    priced = fit.price(put)
    assert "standard_error" not in priced
    assert priced["price"][0] == pytest.approx(calib.price(put, market, volatility)[0], rel=1e-3)
    with pytest.raises(calib.InputError, match=r"own model has no time step.*`dynamics`"):
        fit.price(lookback)
    priced = stand_in_fit(OwnWithSteps(), centre=HESTON).price(lookback, draws=64, paths=8192)
    assert priced["price"][0] == pytest.approx(
        calib.price(lookback, market, volatility)[0], rel=0.01
    )
