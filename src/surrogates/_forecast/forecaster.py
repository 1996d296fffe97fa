"""A trained set of methods: fit it, forecast with it, save it."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from safetensors.numpy import save

from calib.market import Panel, parse_date
from calib.pricing import Floats, check_positive
from calib.runtime import (
    InputError,
    load_tensors,
    progress,
    require,
    require_count,
    unknown_name,
    whole_file,
)

from .arima import Arima
from .default import Default
from .formulas import NAIVE, BlackScholes, FourierBlackScholes
from .method import Lesson, Method, State
from .networks import EPOCHS, LSTM, SCORING_BATCH, TRANSFORMER, Network
from .past import Past, Setting
from .splits import Fold, everything

FORMAT, FILE_NAME, _KEY = 1, "forecaster.safetensors", "bayescalib.forecaster"
_PAPER = BlackScholes(), FourierBlackScholes(), Arima(), LSTM, TRANSFORMER
METHODS: dict[str, Method] = {each.name: each for each in (*_PAPER, *NAIVE[::-1], Default())}
PAPER = tuple(each.name for each in _PAPER)
_TERMS = ["type", "strike", "expiry", "maturity", "spot"]
_LONGEST_HOLIDAY = 14


def chosen(methods: str | Iterable[str]) -> list[str]:
    """The methods that are named, with the naive ones and the default, which always appear."""
    given = methods.split(",") if isinstance(methods, str) else methods
    names = {name.strip().lower().replace("-", "_") for name in given} - {"", "none"}
    for name in sorted(names - set(METHODS)):
        raise unknown_name("There is no forecasting method", name, METHODS)
    return [name for name in METHODS if name in names or name not in PAPER]


@dataclass(frozen=True, eq=False)
class Forecaster:
    """Trained methods. It holds no prices, so each forecast is given the panel to start from.

    Attributes
    ----------
    setting
        The horizon and the rates.
    futures
        Whether it was trained on options on futures.
    trained_until
        The last date whose closes it learnt from.
    states
        What each method learnt.
    """

    setting: Setting
    futures: bool
    trained_until: pd.Timestamp
    states: Mapping[str, State]

    @classmethod
    def fit(
        cls,
        panel: Panel,
        *,
        methods: str | Iterable[str] = (),
        epochs: int = EPOCHS,
        seed: int = 0,
        **setting: Any,
    ) -> "Forecaster":
        """Train on all of a panel from `calib.market.read_panel`.

        Parameters
        ----------
        methods
            Any of the paper's, beside the default and the two naive ones: ``"bs"``, ``"fft_bs"``,
            ``"arima"``, ``"lstm"`` and ``"transformer"``.
        epochs
            The most that a network trains for.
        **setting
            `horizon` (1 to 5 trading days), `rate` (0.021) and `dividend_yield` (0).
        """
        names, past = chosen(methods), Past(panel, Setting(**setting))
        cases, prices = past.cases()
        return learn(past, cases, prices, everything(cases["day"].to_numpy()), names, epochs, seed)

    def predict(
        self, panel: Panel, spots: ArrayLike, date: object = None, strike_factor: float = 1.0
    ) -> pd.DataFrame:
        """Forecast every contract that is still listed, past the panel's end, at each spot.

        Parameters
        ----------
        spots
            The underlying's close on that day: one price or several. On futures it is the nearest
            one's, and the others move in proportion.
        date
            The day, `horizon` trading days after the panel's last. Give it after a holiday.
        strike_factor
            What the exchange multiplies strikes by, if that day is a dividend date.
        """
        spots = np.asarray(spots, dtype=float).ravel()
        require(len(spots) > 0, "Give at least one spot.")
        check_positive("spot", spots)
        check_positive("strike factor", strike_factor)
        past = self._past(panel)
        end, steps = past.dates[-1], self.setting.horizon
        require(
            end >= self.trained_until,
            f"The panel ends on {end:%Y-%m-%d}, but the forecaster has seen closes up to "
            f"{self.trained_until:%Y-%m-%d}, so its forecast would leak. Train one on this panel.",
        )
        usual = end + (pd.Timedelta(days=steps) if past.weekends else pd.offsets.BDay(steps))
        day = usual if date is None else pd.Timestamp(parse_date(date)).normalize()
        if (day - end).days < steps or (day - usual).days > _LONGEST_HOLIDAY:
            raise InputError(
                f"{day:%Y-%m-%d} cannot be trading day {steps} after the panel's last date, "
                f"{end:%Y-%m-%d}."
            )
        return self.tabulate(past, past.scenarios(day, spots, strike_factor))

    def replay(self, panel: Panel, batch_size: int = SCORING_BATCH) -> pd.DataFrame:
        """Forecast the panel's dates that came after training, beside each close as `price`.

        The networks take `batch_size` cases at a time, which changes no forecast.
        """
        require_count("batch_size", batch_size)
        past = self._past(panel)
        cases, prices = past.cases()
        first = past.dates.searchsorted(self.trained_until, "right") + self.setting.horizon - 1
        later = (cases["day"] >= first).to_numpy()
        message = f"The panel has no date to forecast after {self.trained_until:%Y-%m-%d}."
        require(later.any(), f"{message} The forecaster was trained on dates up to that one.")
        return self.tabulate(past, cases[later], prices[later], batch_size)

    def _past(self, panel: Panel) -> Past:
        past, kinds = Past(panel, self.setting), ("a spot", "futures")
        if past.futures != self.futures:
            raise InputError(
                f"The forecaster is for options on {kinds[self.futures]}, and this panel's are on "
                f"{kinds[past.futures]}."
            )
        return past

    def tabulate(
        self,
        past: Past,
        cases: pd.DataFrame,
        prices: Floats | None = None,
        batch_size: int = SCORING_BATCH,
    ) -> pd.DataFrame:
        """The table of forecasts for `cases`."""
        columns = {} if prices is None else {"price": prices}
        for name, state in self.states.items():
            method = METHODS[name]
            if isinstance(method, Network):
                method = replace(method, scoring_batch=batch_size)
            columns |= method.columns(past, cases, state)
        table = cases[["date", "contract"]].assign(**columns).join(cases[_TERMS])
        return table.reset_index(drop=True)

    def save(self, path: str | Path) -> None:
        """Write one safetensors file."""
        facts = {
            "format": FORMAT,
            "setting": asdict(self.setting),
            "futures": self.futures,
            "trained_until": f"{self.trained_until:%Y-%m-%d}",
            "methods": list(self.states),
        }
        arrays = {
            f"{name}/{key}": np.ascontiguousarray(array)
            for name, state in self.states.items()
            for key, array in state.items()
        }
        with whole_file(path) as scratch:
            scratch.write_bytes(save(arrays, {_KEY: json.dumps(facts)}))

    @classmethod
    def load(cls, path: str | Path) -> "Forecaster":
        """Open a saved forecaster: a file, or a result folder that holds one."""
        path = Path(path) / FILE_NAME if Path(path).is_dir() else Path(path)
        if not path.is_file():
            raise InputError(f"There is no forecaster at {path}.")
        return load_tensors(path, "forecaster", FORMAT, _restored, _KEY)


def _restored(facts: dict[str, Any], arrays: dict[str, np.ndarray]) -> Forecaster:
    states: dict[str, State] = {name: {} for name in chosen(facts["methods"])}
    for key, array in arrays.items():
        name, part = key.split("/")
        states[name][part] = array
    for name, state in states.items():
        if not METHODS[name].is_whole(state):
            raise ValueError(f"its arrays do not make the method {name}.")
    setting, last = Setting(**facts["setting"]), pd.Timestamp(facts["trained_until"])
    return Forecaster(setting, bool(facts["futures"]), last, states)


def learn(
    past: Past,
    cases: pd.DataFrame,
    prices: Floats,
    fold: Fold,
    names: list[str],
    epochs: int,
    seed: int,
    stage: str = "Training",
) -> Forecaster:
    """Train the methods `names` on the known cases of a fold."""
    require_count("epochs", epochs)
    known = fold.known
    lesson = Lesson(past, cases[known], prices[known], fold.validation[known], epochs, seed)
    states = {}
    for name in names:
        if isinstance(METHODS[name], Network):
            with progress(f"{stage} {name}"):
                states[name] = METHODS[name].fit(lesson)
        else:
            states[name] = METHODS[name].fit(lesson)
    return Forecaster(past.setting, past.futures, lesson.cases["date"].max(), states)
