"""One fit of a batch: what a worker is sent, what it sends back, and the key to reuse it by."""

import gc
import hashlib
import inspect
import json
import uuid
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import joblib
import numpy as np
import pandas as pd

from calib.calibration import FILE_NAME, Diffusion, Fit, against_prior, declaration_of, versions
from calib.market import Quotes
from calib.runtime import showing_progress

from ._batch_inputs import cause_of
from ._folder import REPORT, SUMMARY, summary_json
from ._run import run_study
from ._study_file import Study

FORMAT = 1
HORIZONS = {"atm_vol_1w": 7 / 365, "atm_vol_1m": 1 / 12, "atm_vol_3m": 0.25, "atm_vol_1y": 1.0}

_OURS = ("builtins", "abc", "typing", "calib", "surrogates")
_MOST_WEIGHTS = 12
_PREDICTIVE_DRAWS = 200
_versions = cache(versions)


@dataclass(frozen=True)
class Job:
    """A study to run, which needs no file. It makes the fit's files if it is to `keep` them."""

    study: Study
    keep: bool
    report: bool

    @classmethod
    def of(cls, study: Study, keep: bool, report: bool) -> "Job":
        surrogate: Any = study.surrogate
        if getattr(surrogate, "folder", None):
            surrogate = replace(surrogate, folder=None)
        sampling = replace(study.sampling, cores=1)
        return cls(replace(study, surrogate=surrogate, sampling=sampling), keep, report)

    @property
    def key(self) -> str:
        """A digest of all that the result depends on.

        It takes the quotes as they were read, with the market that they imply. So a change to a
        file of rates counts, and a day that is added to a file leaves its other days' keys alone.
        """
        study, problem = self.study, self.study.problems[0]
        assert isinstance(problem.quotes, Quotes)
        table = problem.quotes.table.drop(columns="row").reset_index(drop=True)
        quotes = replace(problem.quotes, table=table, source=None, notes=())
        choices = problem.model, problem.noise, *study.samplers[:1], study.surrogate
        parts = [
            FORMAT,
            _versions(),
            quotes.to_json(),
            declaration_of(problem),
            joblib.hash((study.samplers[:1], study.settings, study.checks, self.report)),
            [_source_of(kind) for choice in choices if choice for kind in type(choice).__mro__],
        ]
        return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:32]


def _source_of(kind: type) -> str:
    """The file that defines a user's own class. Without one, a text that never recurs."""
    if kind.__module__.split(".")[0] in _OURS:
        return ""
    try:
        return Path(inspect.getfile(kind)).read_bytes().hex()
    except (OSError, TypeError):
        return uuid.uuid4().hex


@dataclass(frozen=True)
class Outcome:
    """The content of each file of a fit's folder, or why there is none."""

    files: dict[str, bytes] = field(default_factory=dict)
    error: str = ""


def run_job(keyed: tuple[str, Job]) -> Outcome:
    """Fit, on a worker. Only a failing disk is an error: it would fail every other fit too."""
    key, job = keyed
    # The last fit's arrays hang in reference cycles.
    gc.collect(1)
    try:
        with showing_progress(False), TemporaryDirectory(prefix="bayescalib-") as scratch:
            run = run_study(job.study)
            writers = {**run.files, FILE_NAME: _lighter(run.fit).save} if job.keep else {}
            if job.keep and job.report:
                writers[REPORT] = run.report().save
            for name, write in writers.items():
                write(Path(scratch, name))
            files = {name: Path(scratch, name).read_bytes() for name in writers}
        sizes = {name: len(content) for name, content in files.items()}
        own = {"format": FORMAT, "key": key, "files": sizes, "tracked": _tracked(run.fit)}
        return Outcome(files | {SUMMARY: summary_json(run.findings, run.summary | {"batch": own})})
    except OSError:
        raise
    except Exception as error:
        return Outcome(error=cause_of(error))


def _lighter(fit: Fit) -> Fit:
    """The fit with fewer draws for each quote, which would take 50 MB a day for an index chain."""
    idata = fit.idata.copy()
    for name in "posterior_predictive", "log_likelihood":
        group = idata[name].to_dataset()
        step = max(group.sizes["chain"] * group.sizes["draw"] // _PREDICTIVE_DRAWS, 1)
        idata[name] = group.isel(draw=slice(None, None, step)).astype("float32")
    return Fit(fit.problem, idata)


def _tracked(fit: Fit) -> dict[str, dict[str, float]]:
    """The quantities that mean the same on every day, with their intervals.

    Weights on pieces between a day's own expiries do not, so the volatility that they give at fixed
    horizons takes their place.
    """
    model, table = fit.problem.model, against_prior(fit)
    stable = table.index == table["variable"]
    if isinstance(model, Diffusion):
        fixed_basis = getattr(fit.problem.declared[0], "basis", None) is not None
        if fixed_basis and model.surface.size <= _MOST_WEIGHTS:
            stable |= table["variable"] == model.variables[0]
    else:
        stable |= table["variable"].isin(model.variables)
    table = table.loc[stable, ["mean", "sd", "q05", "q95"]]
    if isinstance(model, Diffusion) and model.variables[0] not in table.index:
        table = pd.concat([_at_horizons(fit, model), table])
    return {str(name): row.to_dict() for name, row in table.iterrows()}


def _at_horizons(fit: Fit, model: Diffusion) -> pd.DataFrame:
    """The root mean square of σ along the forward, up to each horizon that the quotes reach."""
    weights, rows = fit.values()[model.variables[0]], {}
    for name, horizon in HORIZONS.items():
        if horizon <= 1.01 * fit.problem.data.expiries[-1]:
            design = model.surface.design(horizon * (np.arange(365) + 0.5) / 365)
            draws = np.sqrt(((weights.reshape(len(weights), -1) @ design.T) ** 2).mean(axis=1))
            rows[name] = [draws.mean(), draws.std(ddof=1), *np.quantile(draws, [0.05, 0.95])]
    return pd.DataFrame.from_dict(rows, "index", float, ["mean", "sd", "q05", "q95"])
