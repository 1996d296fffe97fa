"""What an investor asks for. Each objective has one level, which a frontier varies."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from calib.pricing import Floats
from calib.runtime import InputError, require

from ._estimates import Estimates
from ._risk import Risk, TailLoss, Variance


class Objective:
    """A trade between return and risk. Its cost is what the solvers minimise."""

    parameter: ClassVar[str] = "risk_weight"

    def __post_init__(self) -> None:
        self.check(np.asarray(self.level))

    @property
    def level(self) -> float:
        """The value of the field `parameter`."""
        return getattr(self, self.parameter)

    def check(self, levels: Floats) -> None:
        """Refuse levels that mean nothing."""
        message = f"The {self.parameter.replace('_', ' ')} must lie between 0 and 1, not {{:g}}."
        require((levels >= 0) & (levels <= 1), message, levels)

    def risk(self, estimates: Estimates) -> Risk:
        """The measure of risk."""
        return Variance(estimates.covariance)

    def risk_weights(self, levels: Floats) -> Floats:
        """λ in  λ·risk − (1 − λ)·return,  for each level."""
        return levels


@dataclass(frozen=True)
class MeanVariance(Objective):
    """Minimise  λ·variance − (1 − λ)·return,  where λ is `risk_weight`."""

    risk_weight: float = 0.75


@dataclass(frozen=True)
class Capm(Objective):
    """The paper's objective: maximise  μ·return − (1 − μ) σₘ² (βᵀw)²,  with μ `return_weight`.

    Residual risk is ignored. The cost is the negative of this.
    """

    parameter: ClassVar[str] = "return_weight"
    return_weight: float = 0.25

    def risk(self, estimates: Estimates) -> Risk:
        """The variance that comes from the market."""
        if estimates.beta is None or estimates.market_variance is None:
            raise InputError("The CAPM objective needs estimates with beta and market_variance.")
        return Variance(estimates.market_variance * np.outer(estimates.beta, estimates.beta))

    def risk_weights(self, levels: Floats) -> Floats:
        """1 − μ."""
        return 1 - levels


@dataclass(frozen=True)
class CVaR(Objective):
    """Minimise  λ·CVaR − (1 − λ)·return,  where λ is `risk_weight`.

    CVaR is the mean loss in the worst 1 − `confidence` of the scenarios.
    """

    risk_weight: float = 0.9
    confidence: float = 0.95

    def __post_init__(self) -> None:
        super().__post_init__()
        message = "The confidence must lie between 0 and 1, like 0.95, not {:g}."
        require(0 < self.confidence < 1, message, self.confidence)

    def risk(self, estimates: Estimates) -> Risk:
        """The tail loss over the estimates' scenarios."""
        if estimates.scenarios is None:
            raise InputError("CVaR needs estimates with scenarios. See Estimates.from_scenarios.")
        return TailLoss(estimates.scenarios, self.confidence, estimates.covariance)


@dataclass(frozen=True)
class TargetVolatility(Objective):
    """The highest return at a volatility of at most `target_volatility`. The cost is −return."""

    parameter: ClassVar[str] = "target_volatility"
    target_volatility: float

    def check(self, levels: Floats) -> None:
        """Refuse levels that mean nothing."""
        message = "The target volatility must be finite and not negative, not {:g}."
        require(np.isfinite(levels) & (levels >= 0), message, levels)

    def risk_weights(self, levels: Floats) -> Floats:
        """Zero: within the target, only return counts."""
        return np.zeros_like(levels)
