"""The posterior predictive check: could the fitted model have produced the real history?"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy.special import ndtri

from calib.market import Quotes
from calib.pricing import Floats
from calib.runtime import Finding, InputError, card, progress, require, require_count

from ._check_history import Observed, observed
from ._check_statistics import STATISTICS, joint_test, measure, p_values
from ._facts import PEERS, Measurement
from ._gan import PaperGAN
from ._generator import Generator
from ._posterior_paths import PosteriorPaths
from ._returns import jumps
from ._train import Method, named_method, train

if TYPE_CHECKING:
    from calib.calibration import Fit
    from calib.reporting import Page

REJECTED, PREMIUM, CHANCE, CONSISTENT = "rejected", "risk premium", "chance", "consistent"
# What time steps, exercise rules and the operator's grid may leave, as a share of the spot.
BIAS = {"european": 1e-4, "american": 4e-4}

_READINGS = 3
_BLOCK_VALUES = 500_000
_REPRICING_LEVEL = 0.001
_OTHER_ASSET = 0.1
_SUBJECTS = {
    "black-scholes": "Constant volatility",
    "term-structure": "A volatility that depends on time alone",
    "local-vol": "The fitted local volatility",
}


@dataclass(frozen=True, eq=False)
class Measured:
    """Paths from one source: a row of `values` for each, and their stylized facts."""

    name: str
    values: Floats
    facts: dict[str, Measurement]


@dataclass(frozen=True, eq=False, repr=False)
class Check:
    """A fit, tested against its underlying's history.

    Attributes
    ----------
    real, posterior, generated
        The statistics of the history, of the posterior's paths and of a generator's, if any.
    repriced
        Some of the quotes by the operator and by Monte Carlo, and whether the two agree.
    level
        The chance of rejecting a model that is right.
    """

    fit: "Fit"
    history: Observed
    real: Measured
    posterior: Measured
    generated: Measured | None
    repriced: pd.DataFrame | None
    level: float

    @cached_property
    def table(self) -> pd.DataFrame:
        """For each statistic: the real value, the paths' quantiles, p-values and a reading.

        `adjusted_p_value` allows for testing them all, and is NaN on a risk premium's side.
        """
        real = self.real.values[0]
        adjusted, excused = joint_test(real, self.posterior.values)
        table = pd.DataFrame({"real": real}, pd.Index(list(STATISTICS), name="statistic"))
        for prefix, paths in (("model", self.posterior), ("generator", self.generated)):
            if paths is not None:
                names = [f"{prefix}_{name}" for name in ("q05", "median", "q95")]
                table[names] = np.quantile(paths.values, [0.05, 0.5, 0.95], axis=0).T
        table["p_value"], table["adjusted_p_value"] = (
            p_values(real, self.posterior.values),
            adjusted,
        )
        if self.generated is not None:
            table["generator_p_value"] = p_values(real, self.generated.values)
        unusual = table["p_value"] <= self.level
        table["verdict"] = np.select(
            [adjusted <= self.level, unusual & excused, unusual],
            [REJECTED, PREMIUM, CHANCE],
            CONSISTENT,
        )
        return table.assign(reading=[self._reading(row) for row in table.itertuples()])

    def _reading(self, row: Any) -> str:
        words, name = STATISTICS[row.Index], self.fit.problem.model.name
        subject = _SUBJECTS.get(name, f"The fitted {name} model")
        gap = words.above if row.real > row.model_median else words.below
        return {
            REJECTED: f"{subject} cannot produce {gap}.",
            PREMIUM: f"The paths seldom show {gap}. That would be explained by {words.premium}.",
            CHANCE: f"The paths seldom show {gap}, but among so many statistics it may be chance.",
            CONSISTENT: "The paths often show the like.",
        }[row.verdict]

    @property
    def p_value(self) -> float:
        """Of all statistics together, leaving out the gaps that a risk premium would explain."""
        return float(self.table["adjusted_p_value"].min())

    @property
    def rejected(self) -> bool:
        """Whether the model could not have produced the history, even with a risk premium."""
        return self.p_value <= self.level

    @cached_property
    def findings(self) -> list[Finding]:
        """The verdict, the gaps that a premium would explain, and the check on the operator."""
        table = self.table
        tested = f"p = {self.p_value:.2g} for all {len(table)} statistics of {self.history}."
        if self.rejected:
            rows = table[table["verdict"] == REJECTED]
            gaps = (rows["real"] - rows["model_median"]) / (rows["model_q95"] - rows["model_q05"])
            order = list(gaps.abs().sort_values(ascending=False).index)
            sentences = list(rows["reading"][order[:_READINGS]])
            if others := [STATISTICS[name].title.lower() for name in order[_READINGS:]]:
                sentences.append(f"It also fails on {', '.join(others)}.")
            detail = " ".join([*sentences, tested])
            found = [Finding("failed", "The history rejects the model.", detail)]
        else:
            found = [Finding("good", "The history does not reject the model.", tested)]
        explained = [
            f"{STATISTICS[str(name)].title.lower()} ({row['real']:.3g} against the model's "
            f"{row['model_median']:.3g})"
            for name, row in table[table["verdict"] == PREMIUM].iterrows()
        ]
        if explained:
            detail = f"They do not count against the model: {', '.join(explained)}."
            found.append(Finding("note", "A risk premium would explain some gaps.", detail))
        diagnostics = self.fit.diagnostics
        first = [] if diagnostics.converged else [diagnostics.finding()]
        return [*first, *found, *self._repricing(), *self._cautions()]

    def _repricing(self) -> list[Finding]:
        if (table := self.repriced) is None:
            return []
        gaps = (table["monte_carlo"] - table["operator"]).abs() / table["spot"]
        wrong = int((~table["agrees"]).sum())
        detail = (
            f"{len(table) - wrong} of {len(table)} repriced quotes are within sampling error and "
            f"the stated bias. The largest gap is {gaps.max():.3%} of the spot."
        )
        if wrong:
            return [Finding("failed", "Monte Carlo and the operator disagree.", detail)]
        return [Finding("good", "Monte Carlo agrees with the operator.", detail)]

    def _cautions(self) -> list[Finding]:
        quotes, closes = self.fit.problem.quotes, self.history.closes
        found = jumps(self.history.series)
        dated = isinstance(quotes, Quotes) and isinstance(closes.index, pd.DatetimeIndex)
        if dated and (day := quotes.valuation) is not None:  # type: ignore[union-attr]
            that_day = closes[pd.DatetimeIndex(closes.index).date == day.date()]
            if len(that_day) and abs(that_day.iloc[-1] / quotes.market.spot - 1) > _OTHER_ASSET:
                detail = (
                    f"On {day:%Y-%m-%d} it has {that_day.iloc[-1]:.6g}, and the fit's spot is "
                    f"{quotes.market.spot:.6g}. That is harmless if it is only scaled or adjusted."
                )
                found.append(Finding("caution", "Is this the underlying's history?", detail))
        return found

    def summary(self) -> dict[str, Any]:
        """The result as plain data."""
        return {
            "model": self.fit.problem.model.name,
            "rejected": self.rejected,
            "p_value": self.p_value,
            "level": self.level,
            "returns": len(self.history.returns),
            "steps_a_year": self.history.steps_a_year,
            "paths": len(self.posterior.values),
            "generator": self.generated and self.generated.name,
            "operator_agrees": None if self.repriced is None else all(self.repriced["agrees"]),
            "statistics": self.table.to_dict("index"),
        }

    def add_to(self, page: "Page") -> None:
        """Add the check's sections to a report. Its `findings` are the caller's to place."""
        from ._check_report import add_check

        add_check(page, self)

    def report(self, subtitle: str = "") -> "Page":
        """A page of its own, which opens with the `findings`."""
        from calib.reporting import Page

        title = f"Predictive check of {self.fit.problem.model.name}"
        page = Page(title, subtitle or str(self.history), self.findings)
        self.add_to(page)
        return page

    def _repr_html_(self) -> str:
        return card("Predictive check", *self.findings, self.table)

    def __repr__(self) -> str:
        return "\n".join(map(str, self.findings))


def check(
    fit: "Fit",
    prices: Any,
    *,
    generator: Generator | Method | str | None = "garch",
    paths: int = 1000,
    length: int = 2520,
    reprice: int = 120,
    level: float = 0.05,
    asset: str | None = None,
    steps_a_year: float | None = None,
    seed: int = 0,
    **reading: Any,
) -> Check:
    """Compare a price history with paths of the same length from a fit's posterior.

    Parameters
    ----------
    prices
        Closes, oldest first unless they are dated: a file, what `read_prices` returns, a
        DataFrame, a Series or an array. At least 61, all positive.
    generator
        A trained generator, a method to train on the history, or None. Its paths are shown beside
        the model's, and do not enter the verdict.
    paths, length
        How many paths to simulate, and how many of the latest returns to test.
    reprice
        How many quotes to price again by Monte Carlo, as a check on the operator.
    level
        The chance of rejecting a model that is right, over all statistics together.
    asset
        The one to take from a table of several.
    steps_a_year
        By default it is read from the dates, and is 252 without them.
    **reading
        Options of `read_prices`.
    """
    require(0 < level < 0.5, "The level is a chance such as 0.05, not {:g}.", level)
    require_count("paths", paths, int(np.ceil(2 / level)))
    require_count("reprice", reprice, 0)
    require_count("seed", seed, 0)
    history = observed(prices, length, asset, steps_a_year, **reading)
    real = history.returns
    source = PosteriorPaths(fit, steps_a_year=history.steps_a_year, dividends=False)
    # Streams of their own, so that no history that a user simulates is among the paths.
    seeds = np.random.SeedSequence(seed).generate_state(2).tolist()
    blocks = (block.returns for block in source.blocks(PEERS + paths, len(real), seeds[0]))
    peers, first = np.split(next(blocks), [PEERS])

    def measured(name: str, blocks: Iterable[Floats], count: int) -> Measured:
        parts: list[tuple[Floats, dict[str, Measurement]]] = []
        with progress(f"Measuring {name}", count) as advance:
            for block in blocks:
                for part in np.array_split(block, min(len(block), 1 + block.size // _BLOCK_VALUES)):
                    parts.append(measure(part, peers, history.steps_a_year))
                    advance(sum(len(values) for values, _ in parts))
        values, facts = zip(*parts, strict=True)
        return Measured(name, np.vstack(values), {n: _joined(n, facts) for n in facts[0]})

    generator, notes = _trained(generator, real, seed)
    history, generated = replace(history, notes=(*history.notes, *notes)), None
    if generator is not None:
        generated = measured(generator.method, generator.blocks(paths, len(real), seeds[1]), paths)
    posterior = measured(fit.problem.model.name, chain([first], blocks), paths)
    repriced = _judged(fit.repriced(reprice, seed=seed)) if reprice else None
    own = Measured("real", *measure(real[None], peers, history.steps_a_year))
    return Check(fit, history, own, posterior, generated, repriced, level)


def _trained(
    generator: Generator | Method | str | None, real: Floats, seed: int
) -> tuple[Generator | None, list[str]]:
    """A generator of paths as long as `real`. The verdict needs none, so a failure is noted."""
    if generator is None or isinstance(generator, Generator):
        return generator, []
    method = named_method(generator) if isinstance(generator, str) else generator
    if isinstance(method, PaperGAN):
        method = replace(method, window=len(real))
    try:
        return train(real, method, seed), []
    except InputError as error:
        return None, [f"No generator is shown. {error}"]


def _joined(name: str, parts: Iterable[dict[str, Measurement]]) -> Measurement:
    facts = [part[name] for part in parts]
    curves, summary = zip(*((fact.curves, fact.summary) for fact in facts), strict=True)
    return Measurement(facts[0].points, np.concatenate(curves), np.concatenate(summary))


def _judged(repriced: pd.DataFrame) -> pd.DataFrame:
    """Add the gap that is `allowed`, by Bonferroni's bound over all quotes, and who `agrees`."""
    errors = -ndtri(0.5 * _REPRICING_LEVEL / len(repriced)) * repriced["standard_error"]
    allowed = errors + repriced["exercise"].astype(str).map(BIAS) * repriced["spot"]
    gaps = (repriced["monte_carlo"] - repriced["operator"]).abs()
    return repriced.assign(allowed=allowed, agrees=gaps <= allowed)
