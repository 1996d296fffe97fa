"""The two claims of Huang, Ying, Yu, Xiao and Luo, on real stocks and against exact optima."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from time import process_time
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, PercentFormatter
from scipy.stats import mannwhitneyu

import portfolio
from calib.market import read_prices, write_csv
from calib.reporting import DATA, MUTED, SERIES, Page, label, legend, panels
from calib.runtime import Finding, progress
from portfolio import Estimates, Frontier, GradientDescent, Objective, PsoBp, RandomSearch, Swarm

from . import Outcome

_LEVELS, _PARTICLES = 21, 40
# The swarm's steps, and the seeds that each trainer starts from.
_QUICK, _FULL = (36, 10), (360, 20)
_RATES = (0.3, 1.0, 3.0, 10.0, 30.0, 100.0, 300.0, 1000.0)
_SWARM, _DESCENT, _DEFAULT = "Swarm", "Back-propagation", "Swarm in passes"
_PAPER = "The paper's objective"
_FLAT = 0.01


@dataclass(frozen=True, eq=False)
class Contest:
    """Every trainer's frontiers on one objective, one a seed, and the CPU seconds of a run."""

    exact: Frontier
    runs: dict[str, list[Frontier]]
    seconds: dict[str, float]
    rate: float

    def gaps(self, name: str) -> np.ndarray:
        """Each seed's mean gap, as a share of the exact objective's range."""
        return np.array([run.gaps.mean() for run in self.runs[name]])


def run(data: Path | None, quick: bool, seed: int) -> Outcome:
    """Test the claims on a price table, or on the 20 stocks that install with skfolio."""
    estimates, source = _estimates(data)
    steps, seeds = _QUICK if quick else _FULL
    objectives = {_PAPER: portfolio.Capm(), "Mean-variance": portfolio.MeanVariance()}
    contests = {
        name: _contest(estimates, each, steps, seeds, seed) for name, each in objectives.items()
    }
    levelling = _levelling(contests[_PAPER])
    findings = [_swarm_verdict(name, contest) for name, contest in contests.items()]
    findings.append(_levelling_verdict(levelling, seeds))
    findings += [Finding("note", "", note) for note in estimates.notes]
    page = Page("PSO-BP portfolios: the paper's two claims", source, findings)
    table = _table(contests)
    _describe_contests(page, contests, table, steps * _PARTICLES)
    _describe_levelling(page, contests[_PAPER])
    summary = {
        "data": source,
        "seeds": seeds,
        "evaluations": steps * _PARTICLES,
        "learning_rates": {name: contest.rate for name, contest in contests.items()},
        "trainers": table.drop(columns="seconds").to_dict("records"),
        "levelling": levelling,
    }
    gaps = [
        {"objective": name, "trainer": trainer, "run": number, "mean_gap": gap}
        for name, contest in contests.items()
        for trainer in contest.runs
        for number, gap in enumerate(contest.gaps(trainer))
    ]
    files = {
        "runs.csv": partial(write_csv, pd.DataFrame(gaps)),
        "frontier.csv": partial(write_csv, contests[_PAPER].exact.weights, index=True),
    }
    return Outcome(page, summary, files)


def _estimates(data: Path | None) -> tuple[Estimates, str]:
    if data:
        history = read_prices(data)
        estimates = portfolio.ledoit_wolf_estimates(history.table)
        estimates.notes += history.notes
        return estimates, f"{data.name}, with the mean of its assets as the market"
    from skfolio.datasets import load_sp500_dataset, load_sp500_index

    index = load_sp500_index()
    estimates = portfolio.ledoit_wolf_estimates(load_sp500_dataset().join(index), index.columns[0])
    return estimates, "The 20 US stocks that install with skfolio, and the S&P 500, 1990 to 2022"


def _contest(
    estimates: Estimates, objective: Objective, steps: int, seeds: int, seed: int
) -> Contest:
    trace = partial(portfolio.frontier, estimates, objective, None, _LEVELS)
    descent = partial(GradientDescent, steps * _PARTICLES // portfolio.GRADIENT_PRICE)

    def trained(network: PsoBp, number: int) -> Frontier:
        return trace(method="swarm", network=network, seed=np.random.default_rng([seed, number]))

    def tried(rate: float) -> float:
        network = PsoBp(passes=1, trainer=descent(rate))
        return np.mean([trained(network, seeds + extra).gaps.mean() for extra in range(4)])

    with progress("Choosing a learning rate"):
        rate = min(_RATES, key=tried)
    passes = min(PsoBp().passes, steps // 9)
    networks = {
        _SWARM: PsoBp(passes=1, trainer=Swarm(_PARTICLES, steps)),
        _DESCENT: PsoBp(passes=1, trainer=descent(rate)),
        "Random search": PsoBp(passes=1, trainer=RandomSearch(_PARTICLES, steps)),
        _DEFAULT: PsoBp(passes=passes, trainer=Swarm(_PARTICLES, steps // passes)),
    }
    runs, seconds = {}, {}
    with progress(f"Training from {seeds} seeds", len(networks)) as advance:
        for name, network in networks.items():
            started = process_time()
            runs[name] = [trained(network, number) for number in range(seeds)]
            seconds[name] = (process_time() - started) / seeds
            advance(len(runs))
    return Contest(trace(), runs, seconds, rate)


def _swarm_verdict(name: str, contest: Contest) -> Finding:
    swarm, descent = contest.gaps(_SWARM), contest.gaps(_DESCENT)
    chance = mannwhitneyu(swarm, descent).pvalue
    agrees = chance < 0.05 and np.median(swarm) < np.median(descent)
    if agrees:
        verdict = "the swarm beats plain back-propagation, as the paper claims"
    elif chance < 0.05:
        verdict = "plain back-propagation beats the swarm, against the paper's claim"
    else:
        verdict = "neither trainer is clearly better, which does not support the paper's claim"
    return Finding(
        "good" if agrees else "caution",
        f"{name}: {verdict}.",
        f"Over {len(swarm)} seeds at equal cost, the median gap to the exact optimum is "
        f"{np.median(swarm):.4%} of its range for the swarm and {np.median(descent):.4%} for "
        f"back-propagation (Mann-Whitney p = {chance:.2g}). The worst seeds reach "
        f"{swarm.max():.4%} and {descent.max():.4%}.",
    )


def _levels_off(frontier: Frontier) -> bool:
    """Whether return rises with μ, and no longer does so over the last tenth of μ."""
    returns = frontier.table["expected_return"]
    rise = returns.max() - returns.iloc[0]
    return bool(rise > 0 and np.ptp(returns[returns.index > 0.89]) <= _FLAT * rise)


def _levelling(contest: Contest) -> dict[str, Any]:
    returns = contest.exact.table["expected_return"]
    flat = returns >= returns.max() - _FLAT * np.ptp(returns)
    return {
        "agrees": _levels_off(contest.exact),
        "lowest_return": returns.iloc[0],
        "highest_return": returns.max(),
        "flat_from": flat.idxmax(),
        "last_asset": str(contest.exact.weights.iloc[-1].idxmax()),
        "seeds_that_level_off": sum(map(_levels_off, contest.runs[_SWARM])),
    }


def _levelling_verdict(found: dict[str, Any], seeds: int) -> Finding:
    return Finding(
        "good" if found["agrees"] else "caution",
        "Return rises with risk and then levels off, as the paper claims."
        if found["agrees"]
        else "Return does not level off before μ = 0.9, against the paper's claim.",
        f"The exact return goes from {found['lowest_return']:.1%} to "
        f"{found['highest_return']:.1%}, and stays there from μ = {found['flat_from']:.2f}. The "
        f"swarm's frontier levels off for {found['seeds_that_level_off']} of {seeds} seeds.",
    )


def _table(contests: dict[str, Contest]) -> pd.DataFrame:
    return pd.DataFrame(
        {
            "objective": name,
            "trainer": trainer,
            "median_gap": np.median(contest.gaps(trainer)),
            "worst_seed": contest.gaps(trainer).max(),
            "worst_point": max(run.gaps.max() for run in runs),
            "seconds": contest.seconds[trainer],
        }
        for name, contest in contests.items()
        for trainer, runs in contest.runs.items()
    )


def _convergence(contests: dict[str, Contest]) -> Figure:
    figure, axes = panels(len(contests), height=3.4)
    for panel, (name, contest) in zip(axes, contests.items(), strict=True):
        span = np.ptp(contest.exact.table["bound"])
        for (trainer, runs), color in zip(contest.runs.items(), SERIES, strict=False):
            searches = [run.search for run in runs if run.search]
            # Progress is measured back from each run's end, where the gap is known at every level.
            left = np.array([search.history - search.cost for search in searches]) / span
            gaps = np.maximum(left + contest.gaps(trainer)[:, None], 1e-8)
            low, median, high = np.quantile(gaps, [0.1, 0.5, 0.9], axis=0)
            panel.plot(searches[0].evaluations, median, color=color, label=trainer)
            panel.fill_between(searches[0].evaluations, low, high, color=color, alpha=0.15, lw=0)
        panel.set_yscale("log")
        panel.yaxis.set_major_formatter(lambda value, _: f"{100 * value:g}%")
        panel.xaxis.set_major_formatter(EngFormatter(sep=""))
        label(panel, name, "Evaluations", "Mean gap, as a share of the range")
    legend(figure)
    return figure


def _describe_contests(
    page: Page, contests: dict[str, Contest], table: pd.DataFrame, evaluations: int
) -> None:
    page.section("Claim 1: a swarm trains the network better than back-propagation")
    rates = " and ".join(f"{contest.rate:g}" for contest in contests.values())
    page.text(
        "Huang, Ying, Yu, Xiao and Luo maximise μ·return − (1 − μ)·market risk, and "
        "mean-variance counts each asset's own risk as well. Both are convex, so the yardstick is "
        "the gap to the exact optimum, as a share of that optimum's range over μ. "
        f"Each trainer fits the same three-layer network at {_LEVELS} values of "
        f"μ with {evaluations:,} evaluations, of which a gradient counts as "
        f"{portfolio.GRADIENT_PRICE}. The swarm has the paper's settings. Back-propagation takes "
        f"fixed steps, at the best of {len(_RATES)} learning rates on four other seeds ({rates}), "
        "and is not charged for that search. The swarm in passes, which is this package's "
        "default, spends the same evaluations on several networks that correct each other."
    )
    page.figure(
        _convergence(contests),
        "The median over seeds, with the middle 80% shaded. Smaller gaps than 1e-6% are drawn at "
        "that floor. Random search tries ever larger weights, so it starts late.",
    )
    names = ["Objective", "Trainer", "Median gap", "Worst seed", "Worst point", "CPU seconds"]
    page.table(
        table.set_axis(names, axis=1),
        "Gaps are shares of the exact objective's range. The first two are means over a frontier, "
        "and the third is the largest at any μ and seed. Seconds are for one run.",
        dict.fromkeys(names[2:5], ".4%") | {names[5]: ".2f"},
    )


def _describe_levelling(page: Page, contest: Contest) -> None:
    page.section("Claim 2: return rises with risk, and then levels off")
    page.text(
        "With no short sales and no borrowing, no portfolio can beat the asset with the highest "
        f"mean, here {contest.exact.weights.iloc[-1].idxmax()}. Once it holds everything, caring "
        "less about risk changes nothing. So the plateau comes from the constraints, and any "
        "correct optimiser finds it. The returns are estimates from the same history, not "
        "forecasts."
    )
    figure, (by_weight, by_risk) = panels(2, height=3.2)
    lines = [(run, MUTED, 0.7, "Swarm, each seed") for run in contest.runs[_SWARM]]
    for frontier, color, width, name in (*lines, (contest.exact, DATA, 1.6, "Exact")):
        returns, risks = frontier.table["expected_return"], frontier.table["risk"].abs() ** 0.5
        by_weight.plot(returns, color=color, lw=width, label=name)
        by_risk.plot(risks, returns, color=color, lw=width)
    for axis in (by_weight.yaxis, by_risk.xaxis, by_risk.yaxis):
        axis.set_major_formatter(PercentFormatter(1))
    label(by_weight, "By the investor's taste", "μ, the weight on return", "Expected annual return")
    label(by_risk, "By risk", "Annual volatility from the market", "Expected annual return")
    legend(figure)
    page.figure(
        figure,
        "The frontier of the paper's objective. The exact line hides the swarm's where they "
        "agree. On the right, the whole plateau is the last point.",
    )
