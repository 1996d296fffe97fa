"""The benchmark of Chang, Meade, Beasley and Sharaiha (2000): 10 holdings of at least 1% each."""

from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import portfolio
from calib.market import write_csv
from calib.pricing import Floats
from calib.reporting import Page
from calib.runtime import Finding, progress
from portfolio import Estimates, Frontier, PsoBp

from . import Outcome

_HOLDINGS, _SMALLEST, _LEVELS = 10, 0.01, 50
# The local search's patience, and the seeds over which the swarm and its rivals are compared.
_QUICK, _FULL = (50, 2), (150, 5)
# OR-Library's sets by their sizes, with the best mean error in percent of that paper's methods.
_PUBLISHED = {
    31: ("Hang Seng", 1.0957),
    85: ("DAX", 2.5424),
    89: ("FTSE", 1.1076),
    98: ("S&P", 1.9328),
    225: ("Nikkei", 0.6732),
}
_FINISHED, _SWARM = "Swarm and finish", "Swarm alone"
_RANDOM = "Random networks", "Random portfolios"


def run(data: Path | None, quick: bool, seed: int) -> Outcome:
    """Trace the frontier of an OR-Library file, or of a simulated set."""
    estimates = portfolio.read_orlib(data) if data else _simulated(30 if quick else 80, seed)
    constraints = portfolio.Constraints(holdings=_HOLDINGS, min_position=_SMALLEST)
    trace = partial(portfolio.frontier, estimates, None, constraints, _LEVELS)
    patience, repeats = _QUICK if quick else _FULL
    finished, seeds = trace(patience=patience, seed=seed), range(seed, seed + repeats)
    default = PsoBp().trainer
    assert isinstance(default, portfolio.Swarm)
    blind = PsoBp(trainer=portfolio.RandomSearch(default.particles, default.steps))
    evaluations = blind.passes * default.particles * default.steps
    with progress("Comparing with random search"):
        swarms = [trace(method="swarm", seed=each) for each in seeds]
        runs = {
            _FINISHED: [finished.weights],
            _SWARM: [swarm.weights for swarm in swarms],
            _RANDOM[0]: [trace(method="swarm", network=blind, seed=each).weights for each in seeds],
            _RANDOM[1]: [_random_portfolios(estimates, finished, evaluations, s) for s in seeds],
        }
    # The frontier bends most where risk counts most.
    free = portfolio.frontier(estimates, levels=1 - np.linspace(0, 1, 500 if quick else 2000) ** 2)
    table = _scores(estimates, runs, finished, free)

    source = data.name if data else "A simulated set; --data takes an OR-Library file"
    page = Page(
        "Portfolios with a limit on holdings",
        f"{source}. {len(estimates.assets):,} assets.",
        _findings(table, len(estimates.assets) if data else None, evaluations),
    )
    _describe(page, table, finished, swarms, free)
    summary = {
        "data": data.name if data else "simulated",
        "assets": len(estimates.assets),
        "evaluations": evaluations,
        "seeds": len(seeds),
        "methods": table.to_dict("index"),
        "objective": finished.table["cost"].to_numpy(),
        "convex_bound": finished.table["bound"].to_numpy(),
    }
    return Outcome(
        page, summary, {"frontier.csv": partial(write_csv, finished.weights, index=True)}
    )


def _simulated(count: int, seed: int) -> Estimates:
    """Weekly moments from a market factor and five sectors, at the scale of the real sets."""
    rng = np.random.default_rng(seed)
    sectors = 0.012 * np.eye(5)[rng.integers(5, size=count)]
    loadings = np.column_stack([0.018 * rng.normal(1, 0.3, count), sectors])
    covariance = loadings @ loadings.T + np.diag(rng.uniform(0.015, 0.045, count) ** 2)
    names = [f"asset_{number}" for number in range(1, count + 1)]
    return Estimates(rng.normal(0.003, 0.002, count), covariance, assets=names)


def _moments(estimates: Estimates, weights: Floats) -> tuple[Floats, Floats]:
    return weights @ estimates.mean, ((weights @ estimates.covariance) * weights).sum(axis=-1)


def _costs(risk_weights: Floats, returns: Floats, variances: Floats) -> Floats:
    return risk_weights * variances - (1 - risk_weights) * returns


def _random_portfolios(estimates: Estimates, like: Frontier, count: int, seed: int) -> Floats:
    """For each λ, the best of `count` portfolios drawn evenly from all the valid ones."""
    rng, assets = np.random.default_rng(seed), len(estimates.assets)
    held = np.array([rng.choice(assets, _HOLDINGS, replace=False) for _ in range(count)])
    sizes = _SMALLEST + (1 - _HOLDINGS * _SMALLEST) * rng.dirichlet(np.ones(_HOLDINGS), count)
    blocks = estimates.covariance[held[:, :, None], held[:, None, :]]
    returns = (sizes * estimates.mean[held]).sum(axis=1)
    variances = np.einsum("pi,pij,pj->p", sizes, blocks, sizes)
    best = _costs(like.table.index.to_numpy()[:, None], returns, variances).argmin(axis=1)
    weights = np.zeros((len(best), assets))
    np.put_along_axis(weights, held[best], sizes[best], axis=1)
    return weights


def _scores(
    estimates: Estimates, runs: dict[str, list], finished: Frontier, free: Frontier
) -> pd.DataFrame:
    """Each method's errors and excess costs, over all its runs and levels."""
    # Weights are linear in λ's odds between corners, so mixing neighbours fills in the frontier.
    rows = free.weights.to_numpy()
    mixed = [_moments(estimates, t * rows[1:] + (1 - t) * rows[:-1]) for t in np.linspace(0, 1, 21)]
    free_returns, free_variances = np.concatenate(mixed, axis=1)
    scores = {}
    for name, each in runs.items():
        returns, variances = _moments(estimates, np.array(each))
        errors = portfolio.percentage_errors(
            returns, variances**0.5, free_returns, free_variances**0.5
        )
        costs = _costs(finished.table.index.to_numpy(), returns, variances)
        excess = np.round(costs - finished.table["cost"].to_numpy(), 15) + 0.0
        scores[name] = {
            "mean_error": np.nanmean(errors),
            "median_error": np.nanmedian(errors),
            "mean_excess": excess.mean(),
            "largest_excess": excess.max(),
        }
    return pd.DataFrame(scores).T


def _findings(table: pd.DataFrame, assets: int | None, evaluations: int) -> list[Finding]:
    error, excess = table["mean_error"], table["mean_excess"]
    headline = f"The mean error from the unconstrained frontier is {error[_FINISHED]:.4f}%."
    if assets is None:
        result = Finding("note", headline, "The set is simulated, so no published figure applies.")
    elif assets in _PUBLISHED:
        name, published = _PUBLISHED[assets]
        lower = error[_FINISHED] <= published
        result = Finding(
            "good" if lower else "caution",
            headline,
            f"OR-Library's set of {assets} assets is the {name}. If this is that file, the error "
            f"is {'below' if lower else 'above'} the best of Chang and others, {published}%.",
        )
    else:
        result = Finding("note", headline, "No published set has this many assets.")
    wins = all(excess[_SWARM] < excess[rival] for rival in _RANDOM)
    return [
        result,
        Finding(
            "good" if wins else "caution",
            f"The swarm alone {'beats' if wins else 'does not beat'} random search on the "
            f"objective, which {'supports' if wins else 'goes against'} the paper's claim that it "
            "finds good portfolios.",
            f"After {evaluations:,} evaluations its mean cost is {excess[_SWARM]:.1e} above the "
            f"finished one, against {excess[_RANDOM[0]]:.1e} for random networks and "
            f"{excess[_RANDOM[1]]:.1e} for random portfolios.",
        ),
        Finding(
            "note",
            f"The finish, a local search, takes the mean error from {error[_SWARM]:.4f}% to "
            f"{error[_FINISHED]:.4f}%.",
            "It minimises the cost. The error is another measure, which a lower cost can raise."
            if error[_FINISHED] > error[_SWARM]
            else "",
        ),
    ]


def _describe(
    page: Page, table: pd.DataFrame, finished: Frontier, swarms: list[Frontier], free: Frontier
) -> None:
    page.section("The claim and the test")
    page.text(
        "Huang, Ying, Yu, Xiao and Luo claim that a particle swarm finds good portfolios where "
        "gradients get stuck. Their own problem is convex, so this study takes one that is not, "
        "from Chang, Meade, Beasley and Sharaiha (2000): minimise λ·variance − (1 − λ)·return with "
        f"exactly {_HOLDINGS} holdings of at least {_SMALLEST:.0%}, for {_LEVELS} values of λ."
    )
    names = ["Mean error, %", "Median error, %", "Mean excess cost", "Largest excess cost"]
    page.table(
        table.set_axis(names, axis=1).reset_index(names="Method"),
        "An error is the smaller of a portfolio's percentage distances, in volatility and in "
        "return, from the frontier without limits on holdings, so even the optimum has one. "
        "Excess cost is the objective above the finished answer. Random networks replace the "
        "swarm by as many independent draws of the same networks' weights. "
        f"The last three rows pool {len(swarms)} seeds.",
        dict(zip(names, (".4f", ".4f", ".1e", ".1e"), strict=True)),
    )
    page.section("Frontier")
    page.figure(
        portfolio.frontier_figure(finished, {_SWARM: swarms[0], "No limit on holdings": free}),
        "Returns and volatilities are per period of the data. The weights are in frontier.csv.",
    )
    page.section("Convergence")
    page.figure(
        portfolio.convergence_figure(finished, swarms[0]),
        "The convex bound drops the limit on holdings, so most of the gap is the price of that "
        "limit. Where the dashed line lies on the solid one, the finish added little.",
    )
