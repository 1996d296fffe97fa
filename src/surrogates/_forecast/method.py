"""What every forecasting method is given, and what it must do."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from calib.pricing import Flags, Floats

from .past import Past

type State = dict[str, np.ndarray]


@dataclass(frozen=True, eq=False)
class Lesson:
    """The cases that a method may learn from, by date. Those flagged `validation` judge it."""

    past: Past
    cases: pd.DataFrame
    prices: Floats
    validation: Flags
    epochs: int
    seed: int


class Method:
    """A way to forecast. All that it learns is a few named arrays, which save as they are.

    Attributes
    ----------
    name, title
        Its column in a table of forecasts, and what a report calls it.
    """

    name: str
    title: str

    def fit(self, lesson: Lesson) -> State:
        """Learn. Most methods have nothing to."""
        return {}

    def is_whole(self, state: State) -> bool:
        """Whether arrays from a file are such as `fit` gives."""
        return not state

    def prices(self, past: Past, cases: pd.DataFrame, state: State) -> Floats:
        """A price for each case."""
        raise NotImplementedError

    def columns(self, past: Past, cases: pd.DataFrame, state: State) -> dict[str, Floats]:
        """What it adds to a table of forecasts."""
        return {self.name: self.prices(past, cases, state)}
