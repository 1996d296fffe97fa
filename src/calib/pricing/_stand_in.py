"""What samplers and reports need from a surrogate, without knowing how it is made."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from ._operator import Operator
from ._types import Flags, Floats

type Design = Callable[[int, np.random.Generator], Floats]
"""Gives about that many rows of an operator's parameters, spread over some region."""


@dataclass(frozen=True)
class Training:
    """What a surrogate cost, and its root mean square error on solves that it did not see."""

    method: str
    region: str
    solves: int
    solve_seconds: float
    train_seconds: float
    test_rmse: float

    @property
    def seconds(self) -> float:
        return self.solve_seconds + self.train_seconds

    @property
    def is_local(self) -> bool:
        """Whether it covered the posterior at hand, and not a prior or an earlier fit's."""
        return self.region == "the posterior"


class StandIn(Operator):
    """A fast, approximate operator. It fails where it was not trained, and never extrapolates.

    Attributes
    ----------
    exact
        The operator that it stands in for, if that is at hand. Samplers correct against it.
    training
        What it cost.
    """

    exact: Operator | None
    training: Training

    def covers(self, parameters: Floats) -> Flags:
        """Whether each row lies in the training range."""
        raise NotImplementedError

    def linear_tail(self) -> tuple[Floats, Floats]:
        """`mean` and `basis` such that the prices are ``mean + features @ basis``."""
        raise NotImplementedError

    def head(self, mean: Floats, basis: Floats) -> Operator:
        """The operator that gives ``mean + features @ basis`` for these, shorter, arrays."""
        raise NotImplementedError

    def retrained(self, design: Design, rng: np.random.Generator, cores: int) -> "StandIn":
        """A new stand-in for the same exact operator, trained where the posterior lies."""
        raise NotImplementedError


class SurrogateSource(Protocol):
    """A trained surrogate, or a recipe for one: what a fit takes as its `surrogate`."""

    def stand_in(
        self,
        exact: Operator,
        design: Design,
        region: str,
        scales: Floats,
        rng: np.random.Generator,
        cores: int | None,
    ) -> StandIn:
        """A stand-in for `exact`. Errors in prices matter in proportion to 1 / `scales`."""
