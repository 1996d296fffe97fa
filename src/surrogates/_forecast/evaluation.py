"""Training and testing every method on one panel, under one split."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd

from calib.market import Panel

from .forecaster import PAPER, Forecaster, chosen, learn
from .networks import EPOCHS
from .past import Past, Setting
from .scores import forecast_scores
from .splits import FOLDS, everything, make_folds


@dataclass(frozen=True, eq=False)
class Evaluation:
    """Forecasts of closes that the methods had not been trained on.

    Attributes
    ----------
    forecasts
        `date`, `contract`, the close as `price`, a column for each method, and the option's terms.
        The default is `forecast`, with `forecast_q05`, `forecast_q95` and its `forward`.
    folds
        The first and last date, and the rows, of each part of each fold. It is empty for a replay.
    forecaster
        For use on later dates: the default trained on the whole panel, and the last fold's others.
    split
        ``"date"``, ``"walk-forward"`` or ``"random"``; or ``"replay"`` for a saved forecaster.
    """

    forecasts: pd.DataFrame
    folds: pd.DataFrame
    forecaster: Forecaster
    split: str

    @property
    def setting(self) -> Setting:
        """The horizon and the rates."""
        return self.forecaster.setting

    def scores(self, by: str | None = None) -> pd.DataFrame:
        """See `forecast_scores`."""
        return forecast_scores(self.forecasts, by, self.setting.horizon)


def evaluate_forecasts(
    panel: Panel,
    *,
    split: str = "date",
    folds: int = FOLDS,
    methods: str | Iterable[str] = PAPER,
    epochs: int = EPOCHS,
    seed: int = 0,
    **setting: Any,
) -> Evaluation:
    """Train on part of a panel from `calib.market.read_panel`, and forecast the rest.

    Parameters
    ----------
    split
        ``"date"`` tests the last fifth of the dates. ``"walk-forward"`` tests the last two fifths
        in `folds` blocks, training anew before each. ``"random"`` is the paper's: it shuffles
        overlapping windows, so a test close is often in a training window, and flatters them all.
    methods, epochs, **setting
        As in `Forecaster.fit`. Here all of the paper's methods are the default.
    """
    names, past = chosen(methods), Past(panel, Setting(**setting))
    cases, prices = past.cases()
    day, horizon = cases["day"].to_numpy(), past.setting.horizon
    plan = make_folds(day, len(past.dates), split, horizon, folds, seed)
    tables, parts = [], []
    for number, fold in enumerate(plan, 1):
        stage = f"Fold {number} of {len(plan)}:" if len(plan) > 1 else "Training"
        trained = learn(past, cases, prices, fold, names, epochs, seed, stage)
        tables.append(trained.tabulate(past, cases[fold.test], prices[fold.test]))
        flags = fold.known & ~fold.validation, fold.validation, fold.test
        for part, rows in zip(("training", "validation", "test"), flags, strict=True):
            dates = cases["date"][rows]
            parts.append((number, part, dates.min(), dates.max(), len(dates)))
    layout = pd.DataFrame(parts, columns=["fold", "part", "from", "to", "rows"])
    final = learn(past, cases, prices, everything(day), chosen(()), epochs, seed)
    final = replace(final, states={**trained.states, **final.states})
    return Evaluation(pd.concat(tables, ignore_index=True), layout, final, split)
