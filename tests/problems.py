"""Small simulated problems that know their true parameters, and direct quadrature."""

import numpy as np
import pandas as pd

import calib

LOOKBACK_TRUTH = np.array([0.3, 0.2])


def lookback_table(noise=0.05, seed=0, count=5):
    """Lookback quotes under a volatility of 0.3 up to half a year, then 0.2."""
    maturity = np.resize([0.5, 1.0], count)
    contracts = calib.LookbackContracts(100.0, np.linspace(100, 112, count), maturity)
    surface = calib.Surface(calib.Piecewise([0.5]))
    prices = calib.price(contracts, calib.Market(100, 0.03, 0.01), LOOKBACK_TRUTH, surface)
    return pd.DataFrame(
        {
            "type": "lookback_put",
            "spot": 100.0,
            "running_max": contracts.running_max,
            "maturity": maturity,
            "price": prices + np.random.default_rng(seed).normal(0, noise, count),
        }
    )


def lookback_problem(noise=0.05, assumed=None, **table):
    quotes = calib.read_quotes(lookback_table(noise, **table), rate=0.03, dividend_yield=0.01)
    model = calib.TermStructure(weights=calib.Prior("LogNormal", mu=-1.4, sigma=0.3))
    return calib.Calibration(model, quotes, calib.Gaussian(sigma=assumed or noise))


SMILE = calib.Surface(calib.Piecewise([0.3]), calib.Moneyness(0.25, 0.1, size=6))
SMILE_WEIGHTS = np.outer([1.0, 0.9], [0.55, 0.42, 0.3, 0.23, 0.24, 0.3]).ravel()


def chain_table(surface=SMILE, weights=SMILE_WEIGHTS, strikes=17, market=None, seed=0):
    """An American chain of 2025-01-02 with a bid and an ask around each model price."""
    market = market or calib.Market(100.0, 0.04, 0.01)
    days, strike, kind = (
        column.ravel()
        for column in np.meshgrid([36, 106, 197], np.linspace(80, 120, strikes), ["call", "put"])
    )
    prices = calib.price(
        calib.Contracts(kind, strike, days / 365, "american"), market, weights, surface
    )
    half_spread = 0.01 + 0.005 * prices
    mid = prices + half_spread * np.random.default_rng(seed).normal(0, 0.4, len(prices))
    return pd.DataFrame(
        {
            "date": "2025-01-02",
            "expiry": pd.Timestamp("2025-01-02") + pd.to_timedelta(days, "D"),
            "type": kind,
            "exercise": "american",
            "strike": strike,
            "spot": market.spot,
            "bid": np.maximum(mid - half_spread, 0.0),
            "ask": mid + half_spread,
        }
    )


def quadrature(operator, observed, noise, log_prior, centre, covariance, points=21):
    """The posterior's mean and deviations, by the midpoint rule over ±6 of `covariance`."""
    axes = np.meshgrid(*[np.linspace(-6, 6, points)] * len(centre))
    grid = centre + np.column_stack([a.ravel() for a in axes]) @ np.linalg.cholesky(covariance).T
    grid = grid[(grid > 0).all(axis=1)]
    squares = np.concatenate(
        [
            ((operator.batch(rows) - observed) ** 2).sum(axis=1)
            for rows in np.array_split(grid, 1 + len(grid) // 200)
        ]
    )
    log_density = log_prior(grid).sum(axis=1) - 0.5 * squares / noise**2
    weights = np.exp(log_density - log_density.max())
    mean = np.average(grid, axis=0, weights=weights)
    return mean, np.sqrt(np.average((grid - mean) ** 2, axis=0, weights=weights))


def exact_moments(problem):
    """Quadrature for a term structure under a log-normal prior and a fixed Gaussian noise."""
    from scipy import optimize, stats

    operator, noise = problem.setup.operators[0], problem.noise.sigma
    prior = dict(problem.model.weights.settings)
    start = np.full(operator.n_parameters, np.exp(prior["mu"]))

    def residuals(w):
        misfit = (operator(w) - problem.data.quoted) / noise
        return np.append(misfit, (np.log(w) - prior["mu"]) / prior["sigma"])

    peak = optimize.least_squares(residuals, start, bounds=(1e-3, 2), diff_step=1e-6, xtol=1e-12)
    log_prior = stats.lognorm(prior["sigma"], scale=np.exp(prior["mu"])).logpdf
    covariance = np.linalg.inv(peak.jac.T @ peak.jac)
    return quadrature(operator, problem.data.quoted, noise, log_prior, peak.x, covariance)


def assert_agrees(summary, mean, deviation):
    """Within four Monte Carlo standard errors."""
    error = 1 / np.sqrt(summary["ess_bulk"].to_numpy())
    assert np.all(np.abs(summary["mean"] - mean) < 4 * error * deviation), (summary, mean)
    error = 1 / np.sqrt(2 * summary[["ess_bulk", "ess_tail"]].min(axis=1).to_numpy())
    assert np.all(np.abs(summary["sd"] / deviation - 1) < 4.5 * error), (summary, deviation)


def real_chain(folder, name, noise=None):
    """Local volatility on NVDA, or on SPY's monthly expiries with cash dividends."""
    chains = folder / "data/chains"
    if name == "nvda":
        quotes = calib.read_quotes(chains / "cboe_nvda_2025-01-06.csv", rate=0.043)
    else:
        facts = {"rate": 0.053, "dividends": chains / "spy_dividends.csv", "expiries": "monthly"}
        quotes = calib.read_quotes(chains / "cboe_spy_2023-09-14.csv", **facts)
    return calib.Calibration("local-vol", quotes, noise)
