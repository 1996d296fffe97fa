"""From what a user names, to the chains of a batch, one at a time."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pandas as pd

from calib.market import Quotes
from calib.market.splitting import Part, split_chains
from calib.runtime import InputError

from ._study_file import Plan, Study, is_study_file, quote_file, read_plan

type Source = str | os.PathLike[str] | pd.DataFrame | Quotes

_TABLES = (".csv", ".tsv", ".txt", ".xlsx", ".xlsm", ".xls", ".parquet")
_NAME_BYTES = 120


@dataclass(frozen=True)
class Entry:
    """One chain with its `study`, or the `error` that keeps it from having one.

    Attributes
    ----------
    name
        Unique in the batch, and safe as a folder's name.
    share
        The part of its source that it is.
    """

    name: str
    file: str
    underlying: str
    date: pd.Timestamp | None
    share: float
    study: Study | None = None
    error: str = ""


class Inputs:
    """The sources of a batch. Iterating reads them, and holds one file at a time.

    `study` is a study file for all that are not study files themselves, and `data` and `given` are
    as for `read_study`.
    """

    def __init__(
        self,
        sources: Source | Iterable[Source],
        study: Path | None,
        data: Mapping[str, Any],
        given: Mapping[str, Any],
    ) -> None:
        single = isinstance(sources, str | os.PathLike | pd.DataFrame | Quotes)
        listed: list[Any] = [sources] if single else list(sources)  # type: ignore[arg-type]
        self._data, self._given = data, given
        self._sources = _expanded(listed)
        plain = [each for each in self._sources if not _is_study(each)]
        if plain:
            self._shared = self._plan(study)
            own = [Path(v).resolve() for v in self._shared.reading.values() if _is_file_name(v)]
            self._sources = [
                each
                for each in self._sources
                if not (isinstance(each, Path) and each.resolve() in own)
            ]
        elif study:
            raise InputError("--study is for quote files, and only study files were named.")
        if not self._sources:
            raise InputError("There is no file to fit.")
        self._check_facts(self._sources, data)
        if plain and study:
            only_there = {k: v for k, v in self._shared.reading.items() if k not in data}
            self._check_facts([each for each in self._sources if not _is_study(each)], only_there)

    def __len__(self) -> int:
        return len(self._sources)

    def __iter__(self) -> Iterator[Entry]:
        taken: set[str] = set()
        for position, source in enumerate(self._sources, 1):
            stem = source.stem if isinstance(source, Path) else f"quotes-{position}"
            for entry in self._entries(source, stem):
                yield replace(entry, name=_unique(entry.name, taken))

    def _plan(self, study: Path | None) -> Plan:
        plan = read_plan(study, self._data, self._given)
        if plan.checks.samplers or plan.checks.prices:
            raise InputError(f"{study}: Of the [checks], a batch takes hold_out only.")
        return plan

    def _parts(self, source: Any) -> tuple[Plan, list[Part]]:
        plan = self._plan(source) if _is_study(source) else self._shared
        if isinstance(source, Quotes):
            named = source.table["underlying"].notna().any()
            return plan, [Part(source.name if named else "", None, lambda: source)]
        table = quote_file(plan, source) if isinstance(source, Path) else source
        parts = split_chains(table, **plan.reading)
        if _is_study(source):
            _refuse_shared_facts(plan.reading, {(part.underlying, part.day) for part in parts})
        return plan, parts

    def _entries(self, source: Any, stem: str) -> Iterator[Entry]:
        file = str(source if isinstance(source, Path) else getattr(source, "source", None) or "")
        try:
            plan, parts = self._parts(source)
        except Exception as error:
            yield Entry(stem, file, "", None, 1.0, error=cause_of(error))
            return
        by_name, by_day = (len({getattr(p, k) for p in parts}) > 1 for k in ("underlying", "day"))
        for part in parts:
            day = f"{part.day:%Y-%m-%d}" if by_day and part.day else ""
            name = "-".join(filter(None, [stem, part.underlying * by_name, day]))
            entry = Entry(name, file, part.underlying, part.day, 1 / len(parts))
            try:
                quotes = part.read()
                if "date" in self._data and len(self) > 1:
                    _refuse_other_date(quotes)
                entry = replace(entry, date=quotes.valuation, study=plan.on(quotes))
            except Exception as error:
                entry = replace(entry, error=cause_of(error))
            yield entry

    def _check_facts(self, sources: list[Any], facts: Mapping[str, Any]) -> None:
        if not facts.keys() & {"spot", "dividends"}:
            return
        chains: set[tuple[str, Any]] = set()
        for source in sources:
            for entry in self._entries(source, ""):
                if entry.date or entry.study:
                    chains.add((entry.underlying, entry.date and entry.date.normalize()))
                    _refuse_shared_facts(facts, chains)


def _refuse_shared_facts(facts: Mapping[str, Any], chains: set[tuple[str, Any]]) -> None:
    """One spot suits one underlying on one day, and one schedule of dividends one underlying."""
    way_out = "or name a study file for each with its own."
    if facts.get("spot") is not None and len(chains) > 1:
        raise InputError(
            "One spot was given for chains of several days or underlyings. "
            f"Put a spot column in the files, {way_out}"
        )
    if facts.get("dividends") is not None and len({name for name, _ in chains if name}) > 1:
        raise InputError(
            "One schedule of dividends was given for several underlyings. "
            f"Choose one with --underlying, {way_out}"
        )


def _refuse_other_date(quotes: Quotes) -> None:
    """A date may correct one file's own, but among many files it only picks."""
    if any(note.startswith("The file's date") for note in quotes.notes):
        raise InputError(f"{quotes.source or quotes.name}: Its quotes are not of the given date.")


def cause_of(error: Exception) -> str:
    """Why a chain has no fit, in one line."""
    text = str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {error}"
    return " ".join(text.split())


def _is_study(source: Any) -> bool:
    return isinstance(source, Path) and is_study_file(source)


def _is_file_name(value: Any) -> bool:
    return isinstance(value, str | os.PathLike)


def _expanded(sources: list[Any]) -> list[Any]:
    """The sources in order, with a folder's tables in its place, and each file once."""
    found: dict[Any, Any] = {}
    for position, source in enumerate(sources):
        if isinstance(source, pd.DataFrame | Quotes):
            found[position] = source
            continue
        if not _is_file_name(source):
            raise InputError(f"A batch takes files, folders, DataFrames or Quotes, not {source!r}.")
        path = Path(source).expanduser()
        paths = [path]
        if path.is_dir():
            paths = sorted(filter(_is_table, path.iterdir()))
            if not paths:
                raise InputError(f"{path} holds no CSV, Excel or Parquet file.")
        for each in paths:
            found.setdefault(each.resolve(), each)
    return list(found.values())


def _is_table(path: Path) -> bool:
    # Excel keeps a "~$" file beside each workbook that is open.
    return path.suffix.lower() in _TABLES and not path.name.startswith((".", "~$"))


def _unique(name: str, taken: set[str]) -> str:
    safe = re.sub(r"[^\w.-]+", "_", name).encode()[:_NAME_BYTES].decode(errors="ignore")
    unique = safe = safe.strip(".-") or "chain"
    count = 1
    while unique.casefold() in taken:
        unique = f"{safe}-{(count := count + 1)}"
    taken.add(unique.casefold())
    return unique
