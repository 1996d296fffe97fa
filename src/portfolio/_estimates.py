"""What an allocation knows about the assets."""

from collections.abc import Hashable, Iterable
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from calib.pricing import Floats
from calib.runtime import InputError, require

MOST_ASSETS = 5_000


def require_few_enough(assets: int) -> None:
    """Refuse more assets than a dense covariance matrix is good for."""
    require(assets <= MOST_ASSETS, "There are {:,} assets; the limit is {:,}.", assets, MOST_ASSETS)


class Estimates:
    """Expected returns and their covariance, over one horizon.

    Labelled inputs are matched by label.

    Parameters
    ----------
    mean, covariance
        Shapes (assets,) and (assets, assets). The covariance may be singular.
    scenarios
        Equally likely simple returns (scenarios, assets), for `CVaR`.
    beta, market_variance
        Each asset's slope on the market, and the market's variance, for `Capm`.
    assets
        Names; by default the labels of `mean` or `covariance`, or else 0, 1, ...
    notes
        What was done to the data on the way here.
    """

    def __init__(
        self,
        mean: ArrayLike,
        covariance: ArrayLike,
        *,
        scenarios: ArrayLike | None = None,
        beta: ArrayLike | None = None,
        market_variance: float | None = None,
        assets: Iterable[Hashable] | None = None,
        notes: Iterable[str] = (),
    ) -> None:
        if np.ndim(mean) != 1 or not np.size(mean):
            raise InputError(f"The mean needs one value an asset, not the shape {np.shape(mean)}.")
        require_few_enough(np.size(mean))
        if assets is None:
            labelled = (x.index for x in (mean, covariance) if isinstance(x, _LABELLED))
            assets = next(labelled, range(np.size(mean)))
        self.assets = pd.Index(list(assets), name="asset", tupleize_cols=False)
        require(~self.assets.duplicated(), "Two assets are named {!r}.", self.assets.astype(object))
        self.mean = self._array("mean", mean, [0])
        self.covariance = _checked_covariance(self._array("covariance", covariance, [0, 1]))
        self.scenarios = None if scenarios is None else self._array("scenarios", scenarios, [1])
        self.beta = None if beta is None else self._array("beta", beta, [0])
        if market_variance is not None:
            message = "The market's variance must be finite and not negative, not {}."
            require(0 <= market_variance < np.inf, message, market_variance)
        self.market_variance, self.notes = market_variance, tuple(notes)

    def _array(self, name: str, values: Any, asset_axes: list[int]) -> Floats:
        if isinstance(values, _LABELLED) and values.ndim > asset_axes[-1]:
            for axis in asset_axes:
                if set(values.axes[axis]) != set(self.assets):
                    raise InputError(f"The labels of the {name} are not the assets' names.")
                values = values.reindex(self.assets, axis=axis)
        array = np.array(values, dtype=float, order="C")
        count = len(self.assets)
        fits = array.ndim == asset_axes[-1] + 1 and all(array.shape[a] == count for a in asset_axes)
        if not fits or not array.size:
            raise InputError(f"The shape {array.shape} of the {name} does not fit {count} assets.")
        require(np.isfinite(array), f"The {name} must be finite, but one value is {{}}.", array)
        return array

    @classmethod
    def capm(
        cls,
        alpha: ArrayLike,
        beta: ArrayLike,
        market_return: float = -0.0263,
        market_variance: float = 0.0026,
    ) -> "Estimates":
        """The paper's market: returns α + β Eₘ with no residual risk. The defaults are its own."""
        given = cls(alpha, np.eye(np.size(alpha)), beta=beta, market_variance=market_variance)
        slopes = np.asarray(given.beta)
        return cls(
            given.mean + slopes * market_return,
            market_variance * np.outer(slopes, slopes),
            beta=slopes,
            market_variance=market_variance,
            assets=given.assets,
        )

    @classmethod
    def from_scenarios(
        cls, scenarios: ArrayLike, assets: Iterable[Hashable] | None = None
    ) -> "Estimates":
        """The moments of equally likely simple returns (scenarios, assets)."""
        returns = np.asarray(scenarios, dtype=float)
        if returns.ndim != 2 or len(returns) < 2:
            raise InputError(f"Scenarios need two rows or more, not the shape {returns.shape}.")
        require_few_enough(returns.shape[1])
        require(np.isfinite(returns), "The scenarios must be finite, but one value is {}.", returns)
        if assets is None and isinstance(scenarios, pd.DataFrame):
            assets = scenarios.columns
        covariance = np.atleast_2d(np.cov(returns, rowvar=False))
        return cls(returns.mean(axis=0), covariance, scenarios=returns, assets=assets)

    def __repr__(self) -> str:
        scenarios = 0 if self.scenarios is None else len(self.scenarios)
        return f"Estimates({len(self.assets):,} assets, {scenarios:,} scenarios)"


_LABELLED = (pd.Series, pd.DataFrame)


def _checked_covariance(covariance: Floats) -> Floats:
    size = np.abs(covariance).max() or 1.0
    if np.abs(covariance - covariance.T).max() > 1e-8 * size:
        raise InputError("The covariance is not symmetric.")
    covariance = (covariance + covariance.T) / 2
    try:
        np.linalg.cholesky(covariance + 1e-9 * size * np.eye(len(covariance)))
    except np.linalg.LinAlgError:
        lowest = np.linalg.eigvalsh(covariance)[0]
        raise InputError(
            f"The covariance has the eigenvalue {lowest:.3g}, so some portfolio would have a "
            "negative variance. Estimate it from one table of returns, with all its digits."
        ) from None
    return covariance
