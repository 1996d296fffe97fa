"""One study, run: its fit and its checks, and the report and files that they make."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import calib
import calib.reporting
from calib.calibration import (
    FILE_NAME,
    Comparison,
    Fit,
    HoldOut,
    against_prior,
    check_hold_out,
    declaration_of,
    quality,
    versions,
)
from calib.market import write_csv
from calib.runtime import Finding, InputError
from calib.sampling import check_surrogate_use

from ._folder import Writers
from ._study_file import Checks, Study

if TYPE_CHECKING:
    from calib.reporting import Page
    from generative import Check

OPTIONAL_FILES = ("held_out.csv", "comparison.csv", "statistics.csv", "repriced.csv")
"""What an earlier fit may have written, and would mislead beside a later one."""


@dataclass(frozen=True)
class Run:
    """A fit, and the checks that its study asked for."""

    fit: Fit
    held: HoldOut | None
    comparison: Comparison | None
    paths: "Check | None"

    @property
    def findings(self) -> list[Finding]:
        """The verdicts of the fit and of each check, with any failure first."""
        own = self.fit.findings
        found = [*own[:2], *([self.held.finding()] if self.held else []), *own[2:]]
        if self.comparison:
            found += calib.reporting.comparison_findings(self.comparison)
        if self.paths:
            found += [finding for finding in self.paths.findings if finding not in found]
        return sorted(found, key=lambda finding: finding.level != "failed")

    @property
    def summary(self) -> dict[str, Any]:
        """The figures for summary.json."""
        return _summary_of(self.fit) | {
            "hold_out": self.held and self.held.summary,
            "comparison": self.comparison and self.comparison.table.to_dict("records"),
            "check": self.paths and self.paths.summary(),
        }

    @property
    def files(self) -> Writers:
        """Every file of the result folder but the report and the summary."""
        fit = self.fit
        tables = {
            "fitted.csv": fit.fitted.dropna(axis=1, how="all"),
            "left_out.csv": fit.problem.left_out,
            "draws.csv": fit.draws(),
            "held_out.csv": self.held and self.held.scores.dropna(axis=1, how="all"),
            "comparison.csv": self.comparison and self.comparison.table,
            "statistics.csv": self.paths and self.paths.table.reset_index(),
            "repriced.csv": self.paths and self.paths.repriced,
        }
        files: dict[str, Any] = {
            name: partial(write_csv, rows) for name, rows in tables.items() if rows is not None
        }
        if surrogate := _trained(fit):
            files["surrogate.safetensors"] = surrogate.save
        return files | {FILE_NAME: fit.save}

    def report(self, command: str | None = None) -> "Page":
        page = calib.fit_report(self.fit, command, self.held, self._add_checks)
        page.findings = self.findings
        return page

    def _add_checks(self, page: "Page") -> None:
        if self.comparison:
            page.section("Samplers compared")
            calib.reporting.add_comparison(page, self.comparison)
        if self.paths:
            self.paths.add_to(page)


def check_one_of_each(given: Mapping[str, Any]) -> None:
    """Refuse a list of models or samplers where one is fitted."""
    for name in ("model", "sampler"):
        if isinstance(given.get(name), str) and "," in given[name]:
            raise InputError(f"A fit takes one {name}. For several, use calib compare.")


def run_study(study: Study) -> Run:
    """Fit the study's first model with its first sampler, and make its checks.

    What the checks would refuse is refused before the fit.
    """
    problem, sampling, checks = study.problems[0], study.sampling, study.checks
    if checks.hold_out:
        check_hold_out(problem, checks.hold_out)
    for sampler in checks.samplers:
        check_surrogate_use(sampler, study.surrogate is not None)
    check_paths = None if checks.prices is None else _path_check(checks.prices, checks)

    fit, held, comparison = problem.fit(*study.samplers[:1], **study.settings), None, None
    if checks.hold_out:
        held = calib.hold_out(fit, checks.hold_out, seed=sampling.seed, cores=sampling.cores)
    if checks.samplers:
        settings: dict[str, Any] = study.settings | {"surrogate": _trained(fit) or study.surrogate}
        comparison = calib.compare(problem, checks.samplers, **settings)
    return Run(fit, held, comparison, check_paths(fit, seed=sampling.seed) if check_paths else None)


def _trained(fit: Fit) -> Any:
    """The surrogate that a fit ended with, if there is just one."""
    return vars(fit.stand_ins[0])["surrogate"] if len(fit.stand_ins) == 1 else None


def _path_check(prices: str, checks: Checks) -> "Callable[..., Check]":
    """`generative.check` with everything but the fit, which is read and checked now."""
    import generative

    returns = generative.read_returns(Path(prices), checks.asset).series
    if len(returns) < generative.FEWEST_DAYS:
        raise InputError(
            f"{prices}: A check needs {generative.FEWEST_DAYS} returns, and it has {len(returns)}."
        )
    generator: Any = None
    if checks.generator.endswith(".safetensors"):
        generator = generative.load(checks.generator)
    elif checks.generator.lower() != "none":
        generator = generative.named_method(checks.generator)
    settings = {"generator": generator, "paths": checks.paths, "asset": checks.asset}
    return partial(generative.check, prices=prices, **settings)


def _summary_of(fit: Fit) -> dict[str, Any]:
    facts, problem = fit.idata["posterior"].attrs, fit.problem
    spot = (
        fit.values()["spot"].mean() if problem.carry.spot is not None else problem.data.market.spot
    )
    return {
        "model": problem.model.name,
        "spot": spot,
        "diagnostics": vars(fit.diagnostics) | {"converged": fit.diagnostics.converged},
        "steps": json.loads(facts["steps"]),
        "cost": {
            name: facts[name] for name in ("seconds", "setup_seconds", "solves", "failed_solves")
        },
        "grid": {name: fit.idata.attrs[name] for name in ("resolution", "grid_shift")},
        "surrogate": json.loads(facts.get("surrogate", "null")),
        "fit": quality(fit.fitted),
        "left_out": problem.left_out["status"].value_counts().to_dict(),
        "parameters": against_prior(fit).drop(columns="variable").to_dict("index"),
        "declaration": declaration_of(problem),
        "seed": fit.idata.attrs["seed"],
        "versions": versions(),
    }
