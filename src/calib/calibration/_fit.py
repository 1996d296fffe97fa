"""A fitted calibration."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import xarray as xr

from calib.bayes import OBSERVED, Prior
from calib.pricing import Floats, StandIn
from calib.runtime import Finding, require
from calib.sampling import Diagnostics, columns, diagnose, summarise

from ._book import Book
from ._findings import INTERNAL, findings
from ._new_contracts import book_of
from ._predict import price_book, prices_at, reprice
from ._simulated import simulation_of

if TYPE_CHECKING:
    from calib.pricing import Simulation

    from ._calibration import Calibration

_MEAN_DRAWS = 200


class Fit:
    """A posterior, with the problem that it answers.

    Attributes
    ----------
    problem
        The `Calibration`.
    idata
        Ordinary ArviZ data: posterior, prior, posterior_predictive, log_likelihood, observed_data
        and sample_stats. The predictive and log-likelihood are thinned where they would be large.
    stand_ins
        The surrogates that the fit ended with. They are saved apart from it.
    """

    def __init__(
        self, problem: "Calibration", idata: xr.DataTree, stand_ins: Sequence[StandIn] = ()
    ) -> None:
        self.problem, self.idata, self.stand_ins = problem, idata, tuple(stand_ins)

    def __repr__(self) -> str:
        whole = "posterior_predictive" in self.idata.children
        return "\n".join(map(str, self.findings if whole else [self.diagnostics.finding()]))

    def _repr_html_(self) -> str:
        from calib.runtime import card

        whole = "posterior_predictive" in self.idata.children
        found = self.findings if whole else [self.diagnostics.finding()]
        table = self.summary[~self.summary.index.str.startswith(INTERNAL)]
        return card(f"Fit of {self.problem.model.name}", self.problem.quotes, *found, table)

    @cached_property
    def summary(self) -> pd.DataFrame:
        """Mean, deviation, 90% interval, ESS and R-hat of each parameter."""
        return summarise(self.idata)

    @cached_property
    def diagnostics(self) -> Diagnostics:
        """Whether the sampler converged."""
        return diagnose(self.idata, self.summary)

    @cached_property
    def findings(self) -> list[Finding]:
        """The verdict: convergence, quality of fit, and what the quotes do not identify."""
        return findings(self)

    def values(self, count: int | None = None, group: str = "posterior") -> dict[str, Floats]:
        """Rows of every parameter, fixed ones included: all draws, or `count` evenly spaced."""
        draws = self.idata[group]
        total = draws.sizes["chain"] * draws.sizes["draw"]
        rows = np.linspace(0, total - 1, min(count or total, total)).round().astype(int)
        values = {
            str(name): variable.to_numpy().reshape(total, *variable.shape[2:])[rows]
            for name, variable in draws.data_vars.items()
        }
        for name, variable in self.idata["constant_data"].data_vars.items():
            values[str(name)] = np.broadcast_to(variable, (len(rows), *variable.shape))
        return values

    @cached_property
    def priors(self) -> dict[str, Prior]:
        """The prior of each parameter that has one of its own."""
        parts = self.problem.model, self.problem.carry, self.problem.noise
        return {k: v for part in parts for k, v in vars(part).items() if isinstance(v, Prior)}

    @cached_property
    def fitted(self) -> pd.DataFrame:
        """The quotes that were used, with the posterior's view of each.

        `model_price` and `model_vol` are the bare model's mean. `price`, `price_q05` and
        `price_q95` say where the mid is expected: under a discrepancy, given all the other quotes.
        """
        whole = "posterior_predictive" in self.idata.children
        require(whole, "This fit was made with predictive=False, so it has no fitted table.")
        data, resolution = self.problem.data, self.idata.attrs["resolution"]
        bare = prices_at(self.problem, data, self.values(_MEAN_DRAWS), resolution).mean(axis=0)
        predicted = self.idata["posterior_predictive"][OBSERVED].to_numpy().reshape(-1, len(data))
        low, high = np.maximum(np.quantile(predicted, [0.05, 0.95], axis=0), 0.0)
        expected = predicted.mean(axis=0) if self.problem.noise.learns else bare
        table = data.table if isinstance(data, Book) else pd.DataFrame({"mid": data.quoted})
        table = table.assign(price=expected, price_q05=low, price_q95=high, model_price=bare)
        return table.assign(model_vol=data.implied(bare)) if isinstance(data, Book) else table

    def draws(self) -> pd.DataFrame:
        """The posterior as a plain table: one row a draw, and one column a parameter."""
        labels, draws = columns(self.idata["posterior"])
        table = pd.DataFrame(draws.reshape(-1, len(labels)), columns=labels)
        return table.loc[:, ~table.columns.str.startswith(INTERNAL)]

    def price(
        self,
        contracts: Any,
        *,
        draws: int = 1000,
        seed: int = 0,
        greeks: bool = False,
        paths: int = 65_536,
        **options: Any,
    ) -> pd.DataFrame:
        """Price contracts that need not have been quoted.

        Parameters
        ----------
        contracts
            A file or DataFrame with `type`, `strike` or `running_max`, and `expiry` or `maturity`;
            or `Contracts`. The exercise style defaults to that of the quotes.
        draws, seed
            How many posterior draws to use, and the seed of the noise and of any paths.
        greeks
            Whether to add the bare model's delta, gamma, vega and theta.
        paths
            For contracts that the model has no operator for, which are priced by least-squares
            Monte Carlo: American ones under a Fourier model, and lookbacks under a Fourier model,
            local volatility or cash dividends.
        **options
            `exercise`, and those of `read_contracts`.

        Returns
        -------
        pandas.DataFrame
            `price`, `price_q05` and `price_q95`, where a market mid is expected to lie; the
            same as `implied_vol`; and the bare `model_price` and the Greeks, each with its own
            interval. One row for each contract, in order. If any is simulated, `standard_error`
            is that of `model_price`.
        """
        require(draws >= 2, "An interval needs at least 2 draws, not {}.", draws)
        book = book_of(self.problem, contracts, options)
        return price_book(self, book, draws, seed, greeks, paths)

    def simulation(
        self, *, draws: int = 1000, drift: float | None = None, dividends: bool = True
    ) -> "Simulation":
        """Paths that each take one of `draws` posterior draws, risk-neutral without a `drift`.

        After the last quoted expiry, σ(t) stays as it was then. Without `dividends`, the price does
        not drop by cash dividends.
        """
        return simulation_of(self.problem, self.values(draws), drift, True, dividends)

    def repriced(self, count: int = 120, *, paths: int = 32_768, seed: int = 0) -> pd.DataFrame:
        """`count` quotes, spread over expiries and strikes, by the `operator` and by `monte_carlo`.

        Both are posterior means. A Fourier model's quotes are taken as European, like its operator.
        """
        require(count >= 1, "At least one quote must be repriced, not {}.", count)
        return reprice(self, count, paths, seed)

    def save(self, path: str | Path) -> None:
        """Write one netCDF file with the draws, the declaration, the quotes, seed and versions."""
        from ._storage import save

        save(self, path)
