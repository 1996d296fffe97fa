"""Many calibrations at once."""

import json
import time
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

from calib.bayes import Noise
from calib.calibration import Carry, Model, versions
from calib.market import write_csv
from calib.pricing import SurrogateSource
from calib.runtime import (
    InputError,
    check_destination,
    has_workers,
    map_on_workers,
    progress,
    progress_lines,
    require,
    using_workers,
)
from calib.sampling import Sampler

from ._batch_inputs import Entry, Inputs, Source, cause_of
from ._batch_job import Job, Outcome, run_job
from ._batch_result import TABLE, Batch, row_of
from ._batch_store import FITS, Store, open_store
from ._folder import REPORT, SUMMARY, Writers, summary_json, write_folder
from ._run import check_one_of_each

_FATAL = "The fit ended its worker twice. The usual cause is a lack of memory."
# About how much longer the workers take to start than this process does.
_HEAD_START_SECONDS = 1.0


def batch(
    sources: Source | Iterable[Source],
    model: Model | str | None = None,
    *,
    out: str | Path | None = None,
    overwrite: bool = False,
    reports: bool = False,
    workers: int | None = None,
    scheduler: str | None = None,
    study: str | Path | None = None,
    noise: Noise | str | None = None,
    carry: Carry | None = None,
    trim: bool | None = None,
    sampler: Sampler | str | None = None,
    draws: int | None = None,
    chains: int | None = None,
    seed: int | None = None,
    surrogate: SurrogateSource | str | None = None,
    hold_out: str | None = None,
    **options: Any,
) -> Batch:
    """Fit each underlying on each day in `sources`. One that fails does not stop the others.

    Each fit is the one that `Calibration.fit` gives for that chain alone with the same seed.

    Parameters
    ----------
    sources
        Quote files, folders of them, study files, DataFrames or `Quotes`.
    out, overwrite
        The result folder, and whether to replace an earlier one. A call that was stopped, or that
        overwrites, reuses every fit whose quotes and settings are unchanged. Without a folder,
        only the table is kept.
    reports
        Whether each fit's folder gets a report of its own.
    workers, scheduler
        As for `calib.using_workers`. By default, those of such a block, or one process a core.
    study
        A study file with the settings for all quote files. Other arguments win over it.
    model, noise, carry, trim
        As for `Calibration`.
    sampler, draws, chains, seed, surrogate
        As for `Calibration.fit`, but the seed defaults to 0.
    hold_out
        As for `calib.hold_out`.
    **options
        Those of `read_quotes`.
    """
    choices = {"model": model, "noise": noise, "carry": carry, "trim": trim, "sampler": sampler}
    sizes = {"draws": draws, "chains": chains, "seed": seed}
    settings = choices | sizes | {"surrogate": surrogate, "hold_out": hold_out}
    given = {name: value for name, value in settings.items() if value is not None}
    folder, shared = (None if path is None else Path(path) for path in (out, study))
    own = workers is not None or scheduler is not None or not has_workers()
    with using_workers(workers, scheduler) if own else nullcontext():
        return run_batch(sources, shared, options, given, folder, overwrite, reports)


def run_batch(
    sources: Source | Iterable[Source],
    study: Path | None,
    data: Mapping[str, Any],
    given: Mapping[str, Any],
    out: Path | None,
    overwrite: bool,
    reports: bool,
    command: str | None = None,
) -> Batch:
    """`batch`, on the block's workers, with its settings as `read_study` takes them."""
    require(out is not None or not reports, "A report for each fit needs a folder, `out`.")
    check_one_of_each(given)
    if out:
        check_destination(out, overwrite)
        # Loaded while the workers start, and not after they end, when the other cores are idle.
        import_module("case_studies._batch_report")
    inputs = Inputs(sources, study, data, given)
    with open_store(out) if out else nullcontext() as store:
        ledger = _Ledger(store, reports)
        ledger.fit_all(inputs)
        if not ledger.keys:
            causes = [row["message"] for row in ledger.rows.values()]
            lead = f"None of the {len(causes):,} chains could be fitted. The first: "
            raise InputError(lead * (len(causes) > 1) + causes[0])
        result = Batch.of(ledger.rows.values(), ledger.reused, out)
        if out and store:
            with progress("Writing the report"):
                files: Writers = {
                    TABLE: partial(write_csv, result.table),
                    REPORT: result.report(command).save,
                    FITS: partial(store.gather, ledger.keys),
                }
                summary = summary_json(result.findings, result.counts | {"versions": versions()})
                write_folder(out, overwrite, summary, files)
    return result


def _read_ahead[T](items: Iterator[T]) -> Iterator[T]:
    """`items`, of which the first few are made at once, while a core would otherwise be idle."""
    until, ready = time.monotonic() + _HEAD_START_SECONDS, deque[T]()
    for item in items:
        ready.append(item)
        if time.monotonic() > until:
            break
    while ready:
        yield ready.popleft()
    yield from items


class _Ledger:
    """Sends out the chains that have no fit yet, and keeps a row for every chain."""

    def __init__(self, store: Store | None, reports: bool) -> None:
        self.rows: dict[str, dict[str, Any]] = {}
        self.keys: dict[str, str] = {}
        self.reused = 0
        self._store, self._reports = store, reports
        self._sent: list[tuple[Entry, str]] = []
        self._done, self._say = 0.0, progress_lines()

    def fit_all(self, inputs: Inputs) -> None:
        jobs = _read_ahead(self._jobs(inputs)) if has_workers() else self._jobs(inputs)
        with (
            progress("Fitting", len(inputs)) as self._advance,
            map_on_workers(run_job, jobs, lambda _: Outcome(error=_FATAL)) as results,
        ):
            for position, outcome in results:
                entry, key = self._sent[position]
                if outcome.error:
                    self._record(replace(entry, error=outcome.error))
                    continue
                if self._store:
                    self._store.add(key, outcome.files)
                self._record(entry, key, json.loads(outcome.files[SUMMARY]))

    def _jobs(self, inputs: Inputs) -> Iterator[tuple[str, Job]]:
        for entry in inputs:
            # This fixes the order of the rows, whichever fit finishes first.
            self.rows[entry.name] = {}
            if entry.study is None:
                self._record(entry)
                continue
            job = Job.of(entry.study, self._store is not None, self._reports)
            try:
                key = job.key if self._store else ""
            except InputError as error:
                self._record(replace(entry, error=cause_of(error)))
                continue
            if self._store and (summary := self._store.summary(key)):
                self.reused += 1
                self._record(entry, key, summary)
            else:
                self._sent.append((replace(entry, study=None), key))
                yield key, job

    def _record(self, entry: Entry, key: str = "", summary: dict[str, Any] | None = None) -> None:
        self.rows[entry.name] = row = row_of(entry, summary)
        if summary:
            self.keys[entry.name] = key
        self._done += entry.share
        self._advance(self._done)
        self._say(f"{entry.name}: {row['status']}. {entry.error}".strip())
