import numpy as np
import pandas as pd

import portfolio
from tests.benchmarks.uses import use

SIZES = "20 assets", "1,000 assets"
FEWER = "20 assets", "100 assets"


def prices(assets, days=1260):
    """Daily prices with a market, three further factors and fat tails."""
    rng = np.random.default_rng(1)
    loadings = np.vstack([rng.normal(1, 0.3, assets), rng.normal(0, 0.6, (3, assets))])
    moves = rng.standard_t(5, (days, 4)) * [0.008, 0.004, 0.003, 0.003] @ loadings
    moves += rng.normal(3e-4, rng.uniform(0.007, 0.025, assets), (days, assets))
    dates = pd.bdate_range("2015-01-05", periods=days, name="date")
    return pd.DataFrame(100 * np.exp(moves.cumsum(axis=0)), dates).add_prefix("S")


def estimates(assets):
    daily = prices(assets).pct_change().iloc[1:]
    return portfolio.Estimates(252 * daily.mean(), 252 * daily.cov(), scenarios=daily)


def posterior(assets):
    return portfolio.MarketModel(prices(assets)).fit()


def ten_holdings():
    return portfolio.Constraints(holdings=10, min_position=0.01)


@use("portfolio.sample_estimates", *SIZES)
def sample_estimates(large, folder):
    table = prices(1000 if large else 20)
    return lambda: portfolio.sample_estimates(table)


@use("portfolio.ledoit_wolf_estimates", *SIZES)
def ledoit_wolf_estimates(large, folder):
    table = prices(1000 if large else 20)
    return lambda: portfolio.ledoit_wolf_estimates(table)


@use("portfolio.allocate", *SIZES)
def allocate(large, folder):
    given = estimates(1000 if large else 20)
    return lambda: portfolio.allocate(given)


@use("portfolio.allocate", "10 holdings of 20 assets", "of 1,000")
def allocate_holdings(large, folder):
    given = estimates(1000 if large else 20)
    return lambda: portfolio.allocate(given, constraints=ten_holdings())


@use("portfolio.frontier", "50 levels, 20 assets", "1,000 assets")
def frontier(large, folder):
    given = estimates(1000 if large else 20)
    return lambda: portfolio.frontier(given)


@use("portfolio.frontier", "CVaR, 50 levels, 20 assets", "200 assets")
def frontier_cvar(large, folder):
    given = estimates(200 if large else 20)
    return lambda: portfolio.frontier(given, portfolio.CVaR())


@use("portfolio.frontier", "10 holdings of 20 assets, 10 levels", "of 200")
def frontier_holdings(large, folder):
    given = estimates(200 if large else 20)
    return lambda: portfolio.frontier(given, constraints=ten_holdings(), levels=10)


@use("portfolio.MarketModel.fit", *SIZES)
def fit_market_model(large, folder):
    table = prices(1000 if large else 20)
    return lambda: portfolio.MarketModel(table).fit()


@use("portfolio.MarketPosterior.intervals", *FEWER)
def posterior_intervals(large, folder):
    fitted = posterior(100 if large else 20)
    weights = portfolio.allocate(fitted.estimates()).weights
    return lambda: fitted.intervals(weights)


@use("portfolio.MarketPosterior.scenarios", "20 assets, 1,000 paths of 21 days", "100; 252 days")
def posterior_scenarios(large, folder):
    fitted = posterior(100 if large else 20)
    paths = np.random.default_rng(0).normal(0, 0.01, (1000, 252 if large else 21))
    return lambda: fitted.scenarios(paths)


@use("portfolio.MarketPosterior.verdict", *FEWER)
def posterior_verdict(large, folder):
    return posterior(100 if large else 20).verdict


@use("portfolio.backtest", "Ledoit-Wolf, 20 assets, 5 years", "200 assets, 10 years")
def backtest(large, folder):
    table = prices(200, 2520) if large else prices(20)
    return lambda: portfolio.backtest(table, {"rule": portfolio.Rule(inputs="ledoit-wolf")})


@use("portfolio.Proposal.report", *SIZES)
def report(large, folder):
    given = estimates(1000 if large else 20)
    swarm = portfolio.frontier(given, method="swarm", network=portfolio.PsoBp(passes=1))
    parts = given, portfolio.allocate(given), portfolio.frontier(given), swarm
    return lambda: portfolio.Proposal(*parts).report("", [], {}).html()


@use("portfolio.PsoBpRegressor.fit", "200 cases of 3 inputs", "10,000 of 10")
def fit_regressor(large, folder):
    inputs = np.random.default_rng(0).normal(size=(10_000, 10) if large else (200, 3))
    targets = np.sin(inputs[:, 0]) + inputs[:, 1] * inputs[:, 2]
    return lambda: portfolio.PsoBpRegressor(random_state=0).fit(inputs, targets)


@use("portfolio.Swarm.minimize", "10 dimensions", "1,000")
def minimize(large, folder):
    reach = np.full(1000 if large else 10, 5.0)
    return lambda: portfolio.Swarm().minimize(lambda x: (x * x).sum(axis=1), -reach, reach, 0)


@use("portfolio.read_orlib", "31 assets", "500 assets")
def read_orlib(large, folder):
    count = 500 if large else 31
    daily = prices(count).pct_change().iloc[1:]
    correlation, (i, j) = np.corrcoef(daily.T), np.triu_indices(count)
    with (folder / "port.txt").open("w") as file:
        print(count, file=file)
        np.savetxt(file, np.column_stack([daily.mean(), daily.std()]), "%.6f")
        np.savetxt(file, np.column_stack([i + 1, j + 1, correlation[i, j]]), "%d %d %.6f")
    return lambda: portfolio.read_orlib(folder / "port.txt")


@use("calib allocate", "20 assets, 5 years", "200 assets")
def allocate_command(large, folder):
    path = folder / f"prices-{large}.csv"
    prices(200 if large else 20).round(3).to_csv(path)
    return ["allocate", path, "--out", "out"]


@use("calib study portfolio --quick", "its own data")
def portfolio_study(large, folder):
    return ["study", "portfolio", "--quick", "--out", "out"]


@use("calib study cardinality --quick", "its own data")
def cardinality_study(large, folder):
    return ["study", "cardinality", "--quick", "--out", "out"]
