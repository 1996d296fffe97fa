"""The rules that weights must follow, and the conflicts among them."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.optimize import LinearConstraint, milp

from calib.pricing import Flags, Floats, Ints
from calib.runtime import InputError, require, require_count, unknown_name

type Bound = float | Sequence[float] | Floats | Mapping[Hashable, float] | pd.Series

ROUNDING = 1e-12


@dataclass(frozen=True, kw_only=True)
class Constraints:
    """Limits on the weights. By default: fully invested, with no short positions.

    Parameters
    ----------
    budget
        What the weights add up to.
    lower, upper
        Bounds on every weight, held or not: one number, one for each asset, or some by name.
        A negative `lower` allows short positions.
    holdings
        The exact number of assets held. Give either this, or `min_holdings` and `max_holdings`.
    min_position
        The smallest size of a position, long or short. A weight may still be zero.
    """

    budget: float = 1.0
    lower: Bound = 0.0
    upper: Bound = np.inf
    holdings: int | None = None
    min_holdings: int | None = None
    max_holdings: int | None = None
    min_position: float = 0.0

    def __post_init__(self) -> None:
        require(np.isfinite(self.budget), "The budget must be finite, not {}.", self.budget)
        message = "The smallest position must be finite and not negative, not {}."
        require(0 <= self.min_position < np.inf, message, self.min_position)
        for name in ("holdings", "min_holdings", "max_holdings"):
            if getattr(self, name) is not None:
                require_count(name, getattr(self, name))
        if self.holdings and (self.min_holdings or self.max_holdings):
            raise InputError("Give an exact number of holdings or limits on it, not both.")
        if self._fewest > self._most:
            raise InputError(
                f"No portfolio holds at least {self._fewest} and at most {self._most}."
            )
        if self._fewest > 1 and not self.min_position:
            raise InputError(
                f"Holding at least {self._fewest} assets needs a smallest position, or a "
                "vanishing weight would count. Set one, or limit only the most holdings."
            )

    @property
    def _fewest(self) -> int:
        return self.holdings or self.min_holdings or 0

    @property
    def _most(self) -> float:
        return self.holdings or self.max_holdings or np.inf

    def on(self, assets: pd.Index) -> "Limits":
        """The constraints as arrays over `assets`. A conflict is an `InputError` that names it."""
        lower = _each("lower", self.lower, 0.0, assets)
        upper = _each("upper", self.upper, np.inf, assets)
        names, budget, smallest = assets.astype(object), float(self.budget), self.min_position
        require(np.isfinite(lower), "The lower bound of {!r} must be finite.", names)
        message = "The lower bound of {!r}, {:g}, is above its upper bound, {:g}."
        require(lower <= upper, message, names, lower, upper)
        message = "The lower bounds add up to {:g}, which is more than the budget of {:g}."
        require(lower.sum() <= budget + ROUNDING, message, lower.sum(), budget)
        message = "The upper bounds of the {} assets add up to {:g}, less than the budget of {:g}."
        require(upper.sum() >= budget - ROUNDING, message, len(upper), upper.sum(), budget)
        possible = (upper >= smallest) | (lower <= -smallest)
        if not possible.any() or not possible[(lower > 0) | (upper < 0)].all():
            at = np.argmin(possible | ((lower <= 0) & (upper >= 0) & possible.any()))
            raise InputError(
                f"The smallest position, {smallest:g}, does not fit the bounds of {names[at]!r}, "
                f"{lower[at]:g} to {upper[at]:g}."
            )
        # No weight can pass this, so it stands in for a bound that is infinite.
        upper = np.minimum(upper, lower + max(budget - lower.sum(), 0) + smallest)
        most = int(min(self._most, len(assets)))
        limits = Limits(budget, lower, upper, self._fewest, most, float(smallest))
        return limits if limits.convex else _counted(limits)


def _each(name: str, bound: Bound, default: float, assets: pd.Index) -> Floats:
    if isinstance(bound, Mapping | pd.Series):
        given = dict(bound.items())
        for asset in given.keys() - set(assets):
            raise unknown_name("A bound names the unknown asset", str(asset), map(str, assets))
        bound = [given.get(asset, default) for asset in assets]
    values = np.asarray(bound, dtype=float)
    if values.shape not in ((), (len(assets),)):
        raise InputError(f"There are {values.size} {name} bounds for {len(assets)} assets.")
    require(~np.isnan(values), f"One {name} bound is not a number.")
    return np.full(len(assets), values)


class Slots(NamedTuple):
    """The ways to hold an asset: an interval of weights, or two if it can be long or short."""

    asset: Ints
    low: Floats
    high: Floats
    forced: Flags


@dataclass(frozen=True, eq=False)
class Limits:
    """Constraints on given assets. `fewest` and `most` count holdings."""

    budget: float
    lower: Floats
    upper: Floats
    fewest: int
    most: int
    smallest: float

    @property
    def convex(self) -> bool:
        """Whether only the budget and the bounds apply."""
        return not self.smallest and self.most >= len(self.lower)

    @cached_property
    def slots(self) -> Slots:
        """The ways to hold each asset."""
        asset, low, high = np.arange(len(self.lower)), self.lower, self.upper
        if self.smallest:
            asset = np.tile(asset, 2)
            low = np.concatenate([np.maximum(self.lower, self.smallest), self.lower])
            high = np.concatenate([self.upper, np.minimum(self.upper, -self.smallest)])
        real = (low <= high) & ((low != 0) | (high != 0))
        forced = (self.lower > 0) | (self.upper < 0)
        return Slots(asset[real], low[real], high[real], forced[asset[real]])

    def slots_of(self, weights: Floats) -> Ints:
        """The slots that a valid portfolio fills."""
        held = weights[self.slots.asset]
        return np.flatnonzero((held != 0) & (held >= self.slots.low) & (held <= self.slots.high))

    def can_fill(self, chosen: Ints) -> bool:
        """Whether the slots `chosen` can hold exactly the budget."""
        low, high = self.slots.low[chosen].sum(), self.slots.high[chosen].sum()
        return bool(low - ROUNDING <= self.budget <= high + ROUNDING)

    def allows(self, weights: Floats) -> bool:
        """Whether weights within the budget and bounds also follow the rules on holdings."""
        held = np.abs(weights[weights != 0])
        return self.fewest <= len(held) <= self.most and bool(np.all(held >= self.smallest))

    @cached_property
    def some_slots(self) -> Ints:
        """One choice of slots that can hold the budget, from a small integer program."""
        asset, low, high, forced = self.slots
        count, unit = len(asset), 1e4  # so that the solver's tolerance is 1e-10 of the budget
        membership = sparse.csr_array((np.ones(count), (asset, np.arange(count))))
        rules = [
            LinearConstraint(membership, ub=1),
            LinearConstraint(np.ones(count), max(self.fewest, 1), self.most),
            LinearConstraint(unit * low, ub=unit * self.budget),
            LinearConstraint(unit * high, lb=unit * self.budget),
        ]
        found = milp(
            np.zeros(count),
            integrality=1,
            bounds=(forced.astype(float), 1),
            constraints=rules,
            options={"time_limit": 20},
        )
        if found.x is None or not self.can_fill(chosen := np.flatnonzero(found.x > 0.5)):
            raise InputError(
                f"No choice of {max(self.fewest, 1)} to {self.most} holdings was found that adds "
                f"up to the budget of {self.budget:g} within the bounds, with no position smaller "
                f"than {self.smallest:g}."
            )
        return chosen


def _counted(limits: Limits) -> Limits:
    """The limits with the number of holdings narrowed to what the budget allows."""
    asset, low, high, forced = limits.slots
    budget, needed, available = limits.budget, int(forced.sum()), len(set(asset))
    message = "At least {} holdings are asked for, but only {} assets can be held."
    require(max(limits.fewest, 1) <= available, message, max(limits.fewest, 1), available)
    message = "The bounds require {} assets to be held, but at most {} holdings are allowed."
    require(needed <= limits.most, message, needed, limits.most)
    fewest, most = max(limits.fewest, needed, 1), min(limits.most, available)
    if low.min() >= 0:
        floors = np.cumsum(low[np.lexsort((low, ~forced))])
        ceilings = np.cumsum(high[np.lexsort((-high, ~forced))])
        message = "{} holdings at their upper bounds add up to {:g}, less than the budget of {:g}."
        require(ceilings[most - 1] >= budget - ROUNDING, message, most, ceilings[most - 1], budget)
        reaching = int(np.searchsorted(ceilings, budget - ROUNDING)) + 1
        why = " to reach the budget within the upper bounds" if reaching > fewest else ""
        fewest = max(fewest, reaching)
        if floors[fewest - 1] > budget + ROUNDING:
            raise InputError(
                f"It takes {fewest} holdings{why}, and with a smallest position of "
                f"{limits.smallest:g} they add up to {floors[fewest - 1]:g}, more than the budget "
                f"of {budget:g}."
            )
        most = min(most, int(np.searchsorted(floors, budget + ROUNDING, side="right")))
    counted = replace(limits, fewest=fewest, most=most)
    counted.some_slots  # noqa: B018 (raises if there are none)
    return counted
