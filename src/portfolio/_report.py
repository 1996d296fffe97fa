"""The report of one allocation."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from calib.reporting import Page
from calib.runtime import Finding

from ._backtest import Backtest
from ._estimates import Estimates
from ._figures import backtest_figure, convergence_figure, drawable, frontier_figure, weights_figure
from ._objectives import CVaR
from ._posterior import Intervals
from ._results import Allocation, Frontier

_COSTS = {
    "risk_weight": "at one risk weight λ. The cost is λ·risk − (1 − λ)·return",
    "return_weight": "at one return weight μ. The cost is (1 − μ)·market variance − μ·return",
    "target_volatility": "within one target volatility. The cost is the return, negated",
}
_SWARM_ROLES = {
    "exact": "The portfolios above are exact, and a particle swarm is run only for comparison.",
    "finished": "A particle swarm gives a local search its start.",
    "swarm": "The portfolios above are a particle swarm's own answers.",
}


@dataclass(frozen=True, eq=False)
class Proposal:
    """A portfolio and the evidence for it. `swarm` is the frontier before any finish."""

    estimates: Estimates
    allocation: Allocation
    frontier: Frontier
    swarm: Frontier
    intervals: Intervals | None = None
    backtest: Backtest | None = None
    horizon: str = "a year"

    def report(self, subtitle: str, findings: list[Finding], settings: dict[str, str]) -> Page:
        """The page, which opens with the portfolio, then `findings`, then the notes on the data."""
        notes = (*self.estimates.notes, *(self.backtest.notes if self.backtest else ()))
        opening = [self._headline(), self._optimality(), *findings]
        page = Page("Portfolio", subtitle, opening + [Finding("note", "", note) for note in notes])
        self._weights(page)
        page.section("Frontier")
        others = {} if self.frontier.method == "swarm" else {"Swarm alone": self.swarm}
        page.figure(
            frontier_figure(self.frontier, others, self.estimates, self.allocation),
            self._frontier_caption(),
        )
        page.section("Convergence")
        page.figure(
            convergence_figure(self.frontier, self.swarm),
            f"{_SWARM_ROLES[self.frontier.method]} It trains small networks that score the assets, "
            "each correcting the last. The convex bound is the lowest cost without rules on "
            "holdings: a gap of zero proves a portfolio optimal, and under such rules some gap "
            "may be unavoidable.",
        )
        if self.backtest:
            self._backtest(page, self.backtest)
        page.section("Settings")
        page.table(pd.DataFrame({"Setting": list(settings), "Value": list(settings.values())}))
        return page

    @property
    def _risk_is_variance(self) -> bool:
        return np.allclose(self.frontier.table["risk"], self.frontier.table["volatility"] ** 2)

    def _frontier_caption(self) -> str:
        table = self.frontier.table
        caption = (
            f"Each point is the portfolio with the lowest cost {_COSTS[str(table.index.name)]}. "
            f"Returns and volatilities are over {self.horizon}. On the right are the weights"
        )
        shorts = (self.frontier.weights < 0).any(axis=None)
        caption += ", with short positions below zero." if shorts else "."
        if not self._risk_is_variance:
            caption += " The objective's risk is not the volatility, so the curve can bend back."
        return caption

    def _headline(self) -> Finding:
        chosen, detail = self.allocation, ""
        if self.intervals:
            low, high = self.intervals.figures.loc["expected_return", ["q05", "q95"]]
            detail = f"With 90% probability the expected return lies from {low:.1%} to {high:.1%}."
        if self.frontier.table.index.name == CVaR.parameter and not self._risk_is_variance:
            span = "one period" if self.horizon == Proposal.horizon else self.horizon
            detail = f"Its CVaR over {span} is {chosen.risk:.2%}. {detail}".strip()
        return Finding(
            "good",
            f"The portfolio holds {chosen.holdings:,} of {len(chosen.weights):,} assets, with an "
            f"expected return of {chosen.expected_return:.1%} and a volatility of "
            f"{chosen.volatility:.1%} over {self.horizon}.",
            detail,
        )

    def _optimality(self) -> Finding:
        chosen = self.allocation
        if chosen.gap <= 1e-9 * abs(chosen.bound):
            return Finding("good", "It is the exact optimum for these estimates.")
        how = "the swarm's own answer" if chosen.method == "swarm" else "the best that was found"
        return Finding(
            "note",
            f"It is {how}, and not proven optimal.",
            f"Its cost, {chosen.cost:.6g}, is {chosen.gap:.2g} above the convex bound, which "
            "ignores any rules on holdings.",
        )

    def _weights(self, page: Page) -> None:
        weights, spread = (
            self.allocation.weights,
            self.intervals.weights if self.intervals else None,
        )
        page.section("Weights")
        caption = "The largest positions."
        if not all(drawable(str(name)) for name in weights.index):
            caption += " A name that cannot be drawn appears as its number in the table."
        if spread is not None:
            caption += (
                " A line shows where the best weight would lie if the parameters were known. The "
                "bar hedges over that doubt, so it need not be in the middle."
            )
        page.figure(weights_figure(weights, spread), caption)
        listing = {"No.": range(1, len(weights) + 1), "Asset": weights.index.astype(str)}
        page.table(
            pd.DataFrame(listing | {"Weight": weights.to_numpy()}),
            formats={"Weight": ".2%"},
            folded="All the weights",
        )
        if self.intervals:
            names = {"expected_return": "Expected return", "cvar": "CVaR over one period"}
            table = self.intervals.figures.rename(names | {"volatility": "Volatility"})
            table = table.set_axis(["5%", "Median", "95%"], axis=1)
            page.table(
                table.reset_index(names="This portfolio"),
                "Posterior quantiles. The volatility here is for known parameters; the one at the "
                "top also counts the doubt about the mean.",
                dict.fromkeys(table, ".2%"),
            )

    @staticmethod
    def _backtest(page: Page, result: Backtest) -> None:
        page.section("Backtest")
        page.figure(
            backtest_figure(result),
            f"At each of {len(result.turnover):,} rebalancings, everything is estimated again from "
            "the prices up to that date. The benchmarks are long-only and fully invested. A file "
            "that holds only surviving assets flatters all three.",
        )
        table = result.summary().reset_index()
        table.columns = ["Strategy", "Growth", "Volatility", "Sharpe", "Largest fall", "Turnover"]
        page.table(
            table,
            "After costs, with no interest on cash. All but the largest fall are annual. Growth "
            "is compounded, Sharpe is mean return over volatility, and turnover is purchases plus "
            "sales.",
            dict.fromkeys(table.columns[1:], ".1%") | {"Sharpe": ".2f"},
        )
