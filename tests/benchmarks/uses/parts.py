"""The small public functions that reports and commands are made of."""

import numpy as np

from tests.benchmarks.uses import use
from tests.benchmarks.uses.generative import PATHS, RETURNS, paths, price_file, returns
from tests.benchmarks.uses.portfolio import estimates, prices


@use("calib.showing_progress, calib.solve_counts, generative.named_method", "All three")
def settings(large, folder):
    import calib
    import generative

    def call():
        with calib.showing_progress():
            return calib.solve_counts(), generative.named_method("garch")

    return call


@use("generative.jumps, generative.period", *RETURNS)
def describe_returns(large, folder):
    import generative

    series = generative.read_returns(price_file(folder, returns(25_001 if large else 501))).series
    return lambda: (generative.jumps(series), generative.period(series))


@use("generative.adversarial_loss", "24 outputs", "1,000,000")
def adversarial_loss(large, folder):
    import torch

    import generative

    real, fake = torch.randn(2, 1_000_000 if large else 24)
    return lambda: generative.adversarial_loss("rasgan", real, fake)


@use(
    "generative.add_paths, generative.add_distances, generative.add_training, "
    "generative.facts_figure",
    *PATHS,
)
def generator_page(large, folder):
    import generative
    from calib.reporting import Page

    generated, real = paths(large), returns(5000)
    scored, trained = generative.score(generated, real), generative.train(real, "bootstrap")

    def call():
        page = Page("")
        generative.add_paths(page, generated, real)
        generative.add_distances(page, {"bootstrap": scored.row()})
        generative.add_training(page, trained)
        page.figure(generative.facts_figure(scored.real, {"bootstrap": scored.generated}), "")

    return call


@use(
    "portfolio.frontier_figure, portfolio.convergence_figure, portfolio.weights_figure, "
    "portfolio.backtest_figure",
    "20 assets",
    "200 assets",
)
def portfolio_figures(large, folder):
    import portfolio
    from calib.reporting import Page

    assets = 200 if large else 20
    given = estimates(assets)
    best, swarm = portfolio.frontier(given), portfolio.frontier(given, method="swarm")
    weights = portfolio.allocate(given).weights
    tested = portfolio.backtest(prices(assets), {"rule": portfolio.Rule(inputs="ledoit-wolf")})

    def call():
        page = Page("")
        page.figure(portfolio.frontier_figure(best, {"swarm": swarm}, given), "")
        page.figure(portfolio.convergence_figure(best, swarm), "")
        page.figure(portfolio.weights_figure(weights), "")
        page.figure(portfolio.backtest_figure(tested), "")

    return call


@use("portfolio.percentage_errors", "50 portfolios", "100,000")
def percentage_errors(large, folder):
    import portfolio

    risks, own = np.linspace(0.1, 0.4, 2000), np.linspace(0.11, 0.39, 100_000 if large else 50)
    return lambda: portfolio.percentage_errors(0.29 * own**0.5, own, 0.3 * risks**0.5, risks)
