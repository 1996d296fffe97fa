"""The report of one allocation."""

from dataclasses import dataclass

import pandas as pd

from calib.reporting import Page
from calib.runtime import Finding

from ._backtest import Backtest
from ._estimates import Estimates
from ._figures import backtest_figure, convergence_figure, frontier_figure, weights_figure
from ._posterior import Intervals
from ._results import Allocation, Frontier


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
            f"Each point is the best portfolio at one level of the objective, over {self.horizon}. "
            "On the right are their weights, with short positions below zero. The CAPM and CVaR "
            "objectives do not minimise volatility, so their curves can bend back.",
        )
        page.section("Convergence")
        page.figure(
            convergence_figure(self.frontier, self.swarm),
            "The swarm trains one small network after another, each correcting the last. The "
            "convex bound is the exact optimum without rules on holdings: a gap of zero proves a "
            "portfolio optimal, and under such rules some gap may be unavoidable.",
        )
        if self.backtest:
            self._backtest(page, self.backtest)
        page.section("Settings")
        page.table(pd.DataFrame({"Setting": list(settings), "Value": list(settings.values())}))
        return page

    def _headline(self) -> Finding:
        chosen, detail = self.allocation, ""
        if self.intervals:
            low, high = self.intervals.figures.loc["expected_return", ["q05", "q95"]]
            detail = f"With 90% probability the expected return lies from {low:.1%} to {high:.1%}."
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
        caption = "The largest positions. A name that cannot be drawn has its number below."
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
            "Annual figures after costs, with no interest on cash. Turnover is purchases plus "
            "sales.",
            dict.fromkeys(table.columns[1:], ".1%") | {"Sharpe": ".2f"},
        )
