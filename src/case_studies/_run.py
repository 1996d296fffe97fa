"""One study, run: its fit and its checks, and the report and files that they make."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import calib
from calib.calibration import (
    FILE_NAME,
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

from ._folder import Writers
from ._study_file import Study

if TYPE_CHECKING:
    from calib.reporting import Page

OPTIONAL_FILES = ("held_out.csv",)
"""What an earlier fit may have written, and would mislead beside a later one."""


@dataclass(frozen=True)
class Run:
    """A fit, and the checks that its study asked for."""

    fit: Fit
    held: HoldOut | None

    @property
    def findings(self) -> list[Finding]:
        own = self.fit.findings
        return [*own[:2], *([self.held.finding()] if self.held else []), *own[2:]]

    @property
    def summary(self) -> dict[str, Any]:
        """The figures for summary.json."""
        return _summary_of(self.fit) | {"hold_out": self.held and self.held.summary}

    @property
    def files(self) -> Writers:
        """Every file of the result folder but the report and the summary."""
        fit = self.fit
        tables = {
            "fitted.csv": fit.fitted.dropna(axis=1, how="all"),
            "left_out.csv": fit.problem.left_out,
            "draws.csv": fit.draws(),
        }
        if self.held:
            tables["held_out.csv"] = self.held.scores.dropna(axis=1, how="all")
        files: dict[str, Any] = {name: partial(write_csv, rows) for name, rows in tables.items()}
        if len(fit.stand_ins) == 1:
            files["surrogate.safetensors"] = vars(fit.stand_ins[0])["surrogate"].save
        return files | {FILE_NAME: fit.save}

    def report(self, command: str | None = None) -> "Page":
        return calib.fit_report(self.fit, command, self.held)


def check_one_of_each(given: Mapping[str, Any]) -> None:
    """Refuse a list of models or samplers where one is fitted."""
    for name in ("model", "sampler"):
        if isinstance(given.get(name), str) and "," in given[name]:
            raise InputError(f"A fit takes one {name}. For several, use calib compare.")


def run_study(study: Study) -> Run:
    """Fit the study's first model with its first sampler, and make its checks."""
    problem, sampling = study.problems[0], study.sampling
    if study.hold_out:
        check_hold_out(problem, study.hold_out)
    fit, held = problem.fit(*study.samplers[:1], **study.settings), None
    if study.hold_out:
        held = calib.hold_out(fit, study.hold_out, seed=sampling.seed, cores=sampling.cores)
    return Run(fit, held)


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
