"""A calibration, declared."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from threadpoolctl import threadpool_limits

from calib.bayes import Discrepancy, Gaussian, Noise
from calib.market import Quotes
from calib.pricing import Floats, Operator, SurrogateSource, reusing_memory
from calib.runtime import InputError, progress, require
from calib.sampling import (
    Mode,
    Sampler,
    Seed,
    Target,
    as_sampler,
    check_sizes,
    check_surrogate_use,
    prior_groups,
    sample_target,
)

from ._book import Book, Data, PriceMatrix, split_quotes
from ._carry import Carry
from ._declaration import MODELS, NOISES, named
from ._fit import Fit
from ._models import Model
from ._predict import add_pointwise
from ._setup import MAX_GRID_SHIFT, RESOLUTIONS, Setup, sized
from ._surrogates import prior_design, with_surrogates

_PRIOR_DRAWS = 200
_CHECKED_DRAWS = 4
# A discrepancy is learnt from what the parameters cannot fit, so it needs more quotes than those.
_SPARE_QUOTES = 25


class Calibration:
    """A model, the quotes that it is to explain, and how they scatter around it.

    Declaring one compiles nothing. Printing it shows every default that it chose.

    Parameters
    ----------
    model
        A `Model`, or the name of one.
    quotes
        From `read_quotes`, or a `PriceMatrix`.
    noise
        For calls and puts, by default a `Discrepancy`. For lookbacks, or for few quotes, it is
        Gaussian, scaled by the bid-ask spread where there is one.
    carry
        Priors or values for spot, borrow and dividends.
    trim
        Whether to leave out strikes over 4 at-the-money deviations out, and expiries under 6 days
        away. By default they are, unless the model can follow a whole smile.

    Attributes
    ----------
    declared
        The model, noise and carry as they were given, without their defaults.
    data
        The quotes that are fitted.
    left_out
        The others, with the reason as their `status`.
    """

    def __init__(
        self,
        model: Model | str,
        quotes: Quotes | PriceMatrix,
        noise: Noise | str | None = None,
        carry: Carry | None = None,
        *,
        trim: bool | None = None,
    ) -> None:
        if not isinstance(quotes, Quotes | PriceMatrix):
            raise InputError(f"Quotes come from read_quotes, not as a {type(quotes).__name__}.")
        self.declared = model, noise, carry
        model = model if isinstance(model, Model) else named("model", model, MODELS)
        self.quotes, self.trim = quotes, not model.flexible if trim is None else trim
        self.data: Data
        self.data, self.left_out = (
            split_quotes(quotes, self.trim)
            if isinstance(quotes, Quotes)
            else (quotes, pd.DataFrame())
        )
        self.scales = self.data.scales()
        self.model = model.resolved(self.data)
        noise = noise or self._default_noise()
        noise = noise if isinstance(noise, Noise) else named("noise", noise, NOISES)
        self.noise = noise.resolved(self.scales, model.flexible)
        self.carry = (carry or Carry()).resolved(self.data, model.flexible)

    def _default_noise(self) -> Noise:
        listed = isinstance(self.data, Book) and self.data.lookbacks is None
        enough = len(self.data) >= self.model.dimensions + _SPARE_QUOTES
        return Discrepancy() if listed and enough else Gaussian()

    def __repr__(self) -> str:
        parts = {"model": self.model, "noise": self.noise, "carry": self.carry}
        lines = "".join(f"\n  {name}: {part}" for name, part in parts.items())
        return f"Calibration to {len(self.data):,} quotes of {self.quotes}{lines}"

    def _repr_html_(self) -> str:
        from calib.runtime import card

        return card(
            f"Calibration to {len(self.data):,} quotes",
            {name: getattr(self, name) for name in ("model", "noise", "carry", "quotes")},
        )

    def with_quotes(self, quotes: Quotes | PriceMatrix) -> "Calibration":
        """The same declaration on other quotes. It reuses whatever this one has compiled."""
        model, noise, carry = self.declared
        return Calibration(model, quotes, noise, carry, trim=self.trim)

    @cached_property
    def unsized(self) -> Setup:
        """The PyMC model's ingredients, on grids sized by a guess that needs no solve."""
        around, start = self.model.guess(self.data)
        return Setup(self.model, self.carry, self.noise, self.data, self.scales, around, 1.0, start)

    @cached_property
    def _sized(self) -> tuple[Setup, Mode]:
        with threadpool_limits(1), reusing_memory():
            return sized(replace(self.unsized, resolution=RESOLUTIONS[0]))

    @property
    def setup(self) -> Setup:
        """The ingredients on grids that are sized at the mode, which is found on first use."""
        return self._sized[0]

    @property
    def operator(self) -> Operator:
        """The exact operator, whose parameters are the model's, then the carry's."""
        first, *others = self.setup.operators
        require(not others, "Listed options and lookbacks each have an operator: see `setup`.")
        return first

    def target_with(
        self, surrogate: SurrogateSource, seed: Seed = None, cores: int | None = None
    ) -> Target:
        """The posterior through a surrogate, which is trained now unless it already is."""
        return with_surrogates(*self._sized, surrogate, np.random.default_rng(seed), cores).target

    def prior_design(self, count: int, rng: np.random.Generator) -> Floats:
        """Rows of the operator's parameters that fill the prior evenly, to train a surrogate on."""
        return prior_design(self.unsized.target, 0, count, rng)

    def to_pymc(self) -> Any:
        """An ordinary PyMC model: the one that `fit` samples."""
        return self.setup.build()

    def prior_predictive(self, draws: int = 200, seed: Seed = None) -> xr.DataTree:
        """Draws of the parameters, and of the quotes that they imply, before seeing any."""
        require(draws >= 1, "There must be at least one draw, not {}.", draws)
        setup, rng = self.unsized, np.random.default_rng(seed)
        if self.noise.learns:
            # Its size is not known before the quotes are, so a wide prior stands in for it.
            setup = replace(setup, noise=Gaussian(units="implied-vol").resolved(self.scales, False))
        return xr.DataTree.from_dict(prior_groups(setup.target, draws, rng, predictive=True))

    def fit(
        self,
        sampler: Sampler | str = "auto",
        *,
        draws: int | None = None,
        chains: int = 4,
        cores: int | None = None,
        seed: int | None = None,
        surrogate: SurrogateSource | None = None,
        corrected: bool = True,
        predictive: bool = True,
    ) -> Fit:
        """Sample the posterior. The arguments are those of `calib.sample`, and a `surrogate`.

        That is a trained one, or a recipe such as ``surrogates.ReducedBasis()``. Without
        `predictive`, the fit can price contracts, but has no `fitted` table and no report.

        Afterwards some draws are repriced on a grid twice as fine. If that would move a parameter
        by a quarter of its standard deviation, the fit is repeated on a finer grid.
        """
        sampler = as_sampler(sampler)
        check_sizes(draws, chains, cores)
        check_surrogate_use(sampler, surrogate is not None)
        seed = int(np.random.default_rng().integers(2**31)) if seed is None else seed
        require(seed >= 0, "The seed cannot be negative.")
        setup, mode = self._sized
        for last_try in (False, True):
            rng = np.random.default_rng(seed)
            target = setup.target
            if surrogate is not None:
                target = with_surrogates(setup, mode, surrogate, rng, cores).target
            sizes = draws, chains, cores
            idata, used = sample_target(
                target, sampler, *sizes, rng, predictive and not self.noise.learns, corrected
            )
            with progress("Checking the grid"), reusing_memory():
                points = idata["sample_stats"]["point"].to_numpy().reshape(-1, setup.target.size)
                spaced = np.linspace(0, len(points) - 1, _CHECKED_DRAWS).astype(int)
                shift = setup.grid_shift(points[spaced], mode)
            finer = [r for r in RESOLUTIONS if r > 1.5 * setup.resolution]
            if shift <= MAX_GRID_SHIFT or not finer or last_try:
                break
            setup = setup.with_grids(setup.around, finer[0])
        if predictive:
            idata["prior"] = prior_groups(setup.target, _PRIOR_DRAWS, rng, False)["prior"]
        idata.attrs |= {"seed": seed, "resolution": setup.resolution, "grid_shift": shift}
        fit = Fit(self, idata, used)
        if predictive and self.noise.learns:
            add_pointwise(fit, rng)
        return fit
