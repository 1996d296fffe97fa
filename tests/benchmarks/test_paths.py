"""Heston paths and least-squares Monte Carlo against QuantLib."""

import numpy as np
import pytest
import QuantLib as ql

import calib
import generative
from calib import pricing
from tests.benchmarks.timing import one_core, seconds, show
from tests.stand_in_fits import HESTON, stand_in_fit

pytestmark = pytest.mark.bench

DAYS = 252


def quantlib_process(spot, rate, dividend_yield):
    today = ql.Settings.instance().evaluationDate
    curves = (
        ql.YieldTermStructureHandle(ql.FlatForward(today, each, ql.Actual365Fixed()))
        for each in (rate, dividend_yield)
    )
    return ql.HestonProcess(*curves, ql.QuoteHandle(ql.SimpleQuote(spot)), *HESTON.values())


def test_heston_paths_against_quantlib():
    source = generative.PosteriorPaths(stand_in_fit("heston"))
    uniforms = ql.UniformRandomSequenceGenerator(2 * DAYS, ql.UniformRandomGenerator(1))
    peer = ql.GaussianMultiPathGenerator(
        quantlib_process(5000, 0.04, 0.015),
        list(ql.TimeGrid(1, DAYS)),
        ql.GaussianRandomSequenceGenerator(uniforms),
        False,
    )

    def read():
        path = peer.next().value()[0]
        return np.array([path[day] for day in range(DAYS + 1)])

    with one_core():
        ours = seconds(lambda: source.paths(20_000, DAYS, seed=0)) / 20_000
        theirs, unread = seconds(read), seconds(peer.next)
    show("Heston paths of 252 days into an array: QuantLib ÷ ours", theirs / ours, ">= 10")
    show("The same, if QuantLib's paths are never read", unread / ours)
    show("A Heston path of 252 days, one posterior draw each, µs", 1e6 * ours)
    assert np.mean([read()[-1] for _ in range(2000)]) == pytest.approx(
        source.paths(20_000, DAYS, seed=0).prices[:, -1].mean(), rel=0.02
    )


def test_least_squares_against_quantlib():
    """Both take 125 exercise dates. Work is time × variance, which does not depend on the paths."""
    market, put = calib.Market(100, 0.05, 0.01), calib.Contracts("put", 100, 1, "american")
    simulation, today = pricing.Simulation(calib.Surface(), [0.2], market), ql.Date.todaysDate()
    ql.Settings.instance().evaluationDate = today
    heston = quantlib_process(100, 0.05, 0.01)
    flat = ql.BlackConstantVol(today, ql.NullCalendar(), 0.2, ql.Actual365Fixed())
    process = ql.BlackScholesMertonProcess(
        heston.s0(),
        heston.dividendYield(),
        heston.riskFreeRate(),
        ql.BlackVolTermStructureHandle(flat),
    )
    payoff = ql.PlainVanillaPayoff(ql.Option.Put, 100)
    option = ql.VanillaOption(payoff, ql.AmericanExercise(today, today + 365))

    def peer():
        settings = {"timeSteps": 125, "requiredSamples": 16_384, "antitheticVariate": True}
        option.setPricingEngine(ql.MCAmericanEngine(process, "pseudorandom", seed=1, **settings))
        return option.NPV()

    with one_core():
        ours, theirs = (
            seconds(lambda: pricing.monte_carlo_price(put, simulation), 2),
            seconds(peer, 1),
        )
    found, true = pricing.monte_carlo_price(put, simulation), calib.price(put, market, 0.2)[0]
    ratio = theirs * option.errorEstimate() ** 2 / (ours * found.standard_error[0] ** 2)
    errors = f"errors {found.price[0] - true:.4f} and {option.NPV() - true:.4f}"
    show("Least-squares Monte Carlo, work for one error: QuantLib ÷ ours", ratio, ">= 2", errors)
    assert found.price[0] == pytest.approx(true, abs=0.02)
