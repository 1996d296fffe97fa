"""What the solvers return."""

from dataclasses import dataclass
from typing import Literal

import pandas as pd

from ._trainers import Search

type Method = Literal["finished", "swarm", "exact"]


@dataclass(frozen=True, eq=False)
class Allocation:
    """One portfolio, which follows all the constraints.

    Attributes
    ----------
    risk
        The objective's own measure: a variance, or a CVaR.
    cost
        The value of the objective. Lower is better.
    bound
        The lowest cost without the rules on holdings. No portfolio is below it.
    gap
        `cost` − `bound`. At zero the portfolio is proven optimal.
    swarm_cost
        The cost of the swarm's own answer; NaN if no swarm ran.
    method
        What ran: "exact", "swarm", or "finished" for the swarm and then the local search.
    """

    weights: pd.Series
    level: float
    expected_return: float
    volatility: float
    risk: float
    holdings: int
    cost: float
    bound: float
    gap: float
    swarm_cost: float
    method: Method


@dataclass(frozen=True, eq=False)
class Frontier:
    """One portfolio for each level of an objective. ``frontier[i]`` is an `Allocation`.

    Attributes
    ----------
    weights
        One row a level and one column an asset.
    table
        One row a level, with `Allocation`'s figures as columns.
    search
        The swarm's mean cost against its evaluations, if it ran.
    """

    weights: pd.DataFrame
    table: pd.DataFrame
    method: Method
    search: Search | None

    @property
    def gaps(self) -> pd.Series:
        """Each gap as a share of the bound's range over the levels; NaN if it has none."""
        bound = self.table["bound"]
        span = bound.max() - bound.min()
        return self.table["gap"] / (span if span > 1e-9 * bound.abs().max() else float("nan"))

    def _repr_html_(self) -> str:
        from calib.runtime import card

        return card("Frontier", self.table)

    def __len__(self) -> int:
        return len(self.table)

    def __getitem__(self, position: int) -> Allocation:
        figures = {name: column.iloc[position].item() for name, column in self.table.items()}
        weights, level = self.weights.iloc[position].rename("weight"), self.table.index[position]
        return Allocation(weights, float(level), method=self.method, **figures)
