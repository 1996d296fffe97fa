"""Study files: a calibration declared in TOML."""

import io
import re
import tomllib
from collections.abc import Collection, Mapping
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

from calib.bayes import Noise
from calib.calibration import (
    HOLD_OUTS,
    MODELS,
    NOISES,
    Calibration,
    Carry,
    Model,
    from_settings,
    named,
)
from calib.market import QuoteOptions, Quotes, read_quotes
from calib.pricing import SurrogateSource
from calib.runtime import InputError, require, unknown_name
from calib.sampling import SAMPLERS, Sampler, check_sizes

MAX_BYTES = 1_000_000

_SECTIONS = ("data", "model", "noise", "carry", "sampler", "sampling", "surrogate", "checks")
_FILE_OPTIONS = ("file", "dividends", "rate", "dividend_yield")
_NUMBER = re.compile(r"\s*[-+]?[\d.,]+\s*%?\s*")
_PATHS = 40, 100_000


@dataclass(frozen=True)
class Sampling:
    """The sizes and seed of a run."""

    draws: int | None = None
    chains: int = 4
    cores: int | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        check_sizes(self.draws, self.chains, self.cores)
        if self.seed < 0:
            raise InputError(f"The seed cannot be negative, and is {self.seed}.")


@dataclass(frozen=True)
class Checks:
    """What to test a fit by.

    Attributes
    ----------
    hold_out
        The quotes to refit without: "strikes", "expiries" or "wings".
    samplers
        Those to compare on the fit's problem.
    prices, asset
        The underlying's history, to test the posterior's paths against; and which of several.
    generator, paths
        As for `generative.check`: a method's name, a saved generator or "none"; and how many paths.
    """

    hold_out: str | None = None
    samplers: tuple[Sampler, ...] = ()
    prices: str | None = None
    asset: str | None = None
    generator: str = "garch"
    paths: int = 1000

    def __post_init__(self) -> None:
        require(_PATHS[0] <= self.paths <= _PATHS[1], "paths must be from {:,} to {:,}.", *_PATHS)
        if self.hold_out not in (None, *HOLD_OUTS):
            raise unknown_name("There is no hold-out", str(self.hold_out), HOLD_OUTS)


@dataclass(frozen=True)
class Plan:
    """What to fit and how, on any quotes. A fit takes the first model and the first sampler.

    Attributes
    ----------
    file, reading
        The quote file, if one is named, and the options of `read_quotes`.
    """

    file: str | None
    reading: dict[str, Any]
    models: list[Model]
    noise: Noise | None
    carry: Carry
    trim: bool
    samplers: list[Sampler]
    sampling: Sampling
    surrogate: SurrogateSource | None
    corrected: bool
    checks: Checks

    @property
    def settings(self) -> dict[str, Any]:
        """The keyword arguments that `Calibration.fit` and `compare` share."""
        return vars(self.sampling) | {"surrogate": self.surrogate, "corrected": self.corrected}

    def on(self, quotes: Quotes) -> "Study":
        """This plan on these quotes."""
        problems = [
            Calibration(model, quotes, self.noise, self.carry, trim=self.trim)
            for model in self.models
        ]
        return Study(**vars(self), problems=problems)


@dataclass(frozen=True)
class Study(Plan):
    """A plan, with each of its models declared on the quotes."""

    problems: list[Calibration]


def is_study_file(path: Path) -> bool:
    return path.suffix.lower() == ".toml"


def read_study(path: Path, data: Mapping[str, Any], given: Mapping[str, Any]) -> Study:
    """The study in a TOML file, or the default one for a quote file.

    `data` holds the reader's options, and `given` the other choices of the command line. Both win
    over the file.
    """
    plan = read_plan(path if is_study_file(path) else None, data, given)
    return plan.on(read_quotes(quote_file(plan, path), **plan.reading))


def quote_file(plan: Plan, path: Path) -> str:
    """`path` itself, or the file that the study at `path` names."""
    if not is_study_file(path):
        return str(path)
    if plan.file is None:
        raise InputError(f'{path}: [data] needs a file, such as file = "quotes.csv".')
    return plan.file


def read_plan(path: Path | None, data: Mapping[str, Any], given: Mapping[str, Any]) -> Plan:
    """As `read_study`, without reading the quotes. `given` may hold objects as well as names."""
    sections = _sections(path) if path else {}
    folder, given = path.parent if path else Path(), dict(given)
    try:
        models = _each(sections, "model", given, Model, MODELS)
        noises = _each(sections, "noise", given, Noise, NOISES)
        samplers = _each(sections, "sampler", given, Sampler, SAMPLERS)
        carry = given.pop("carry", None) or from_settings(Carry, sections.get("carry", {}))
        surrogate = _surrogate(_table(sections, "surrogate"), given, folder)
        options = {**_with_paths(_table(sections, "data"), _FILE_OPTIONS, folder), **data}
        # Models that are to be ranked need the same quotes.
        trim = given.pop("trim", options.pop("trim", not all(model.flexible for model in models)))
        checks = _checks(sections, given, folder)
        sampling = from_settings(Sampling, {**_table(sections, "sampling"), **given})
        file = options.pop("file", None)
        QuoteOptions.of(options)
        if not isinstance(file, str | None):
            raise InputError(f"[data] takes one file, not {file!r}. For several, use calib batch.")
        if not isinstance(trim, bool):
            raise InputError(f"trim takes true or false, not {trim!r}.")
        if not models:
            names = ", ".join(model.name for model in MODELS)
            raise InputError(f"Name a model with --model{' or [model]' * bool(path)}: {names}.")
        if len(noises) > 1:
            raise InputError("Give one noise.")
    except InputError as error:
        raise InputError(f"{path}: {error}" if path else str(error)) from None
    noise = next(iter(noises), None)
    return Plan(file, options, models, noise, carry, trim, samplers, sampling, *surrogate, checks)


def _checks(sections: Mapping[str, Any], given: dict[str, Any], folder: Path) -> Checks:
    table, known = _table(sections, "checks"), [each.name for each in fields(Checks)]
    for name in table.keys() - known:
        raise unknown_name("[checks] has no setting", name, known)
    for name in table.keys() & {"asset", "generator", "paths"}:
        require("prices" in table, f'[checks] has a {name}, but no prices = "FILE" to use it on.')
    is_saved = str(table.get("generator")).endswith(".safetensors")
    table = _with_paths(table, ["prices", "generator" * is_saved], folder)
    if (kind := given.pop("hold_out", table.get("hold_out"))) is not None:
        table["hold_out"] = str(kind).strip().lower()
    names = table.pop("samplers", "")
    names = ",".join(map(str, names)) if isinstance(names, list) else str(names)
    samplers = _each(sections, "sampler", {"sampler": names}, Sampler, SAMPLERS)
    return replace(from_settings(Checks, table), samplers=tuple(samplers))


def _surrogate(
    section: dict[str, Any], given: dict[str, Any], folder: Path
) -> tuple[SurrogateSource | None, bool]:
    """A recipe or a saved surrogate, and whether it is to be corrected."""
    import surrogates

    corrected = section.pop("corrected", True)
    if not isinstance(corrected, bool):
        raise InputError(f"corrected takes true or false, not {corrected!r}.")
    corrected = corrected and not given.pop("uncorrected", False)
    choice = given.pop("surrogate", None)
    if choice is None and not section and corrected:
        return None, True
    recipes: list[type[surrogates.Recipe]] = [surrogates.ReducedBasis, surrogates.PaperNetwork]
    if choice is None and not section:
        raise InputError("--uncorrected needs --surrogate.")
    if hasattr(choice, "stand_in"):
        return choice, corrected
    if choice is not None and choice not in [recipe.name for recipe in recipes]:
        return surrogates.load(choice), corrected
    if choice is None and "file" in section:
        return surrogates.load(folder / str(section["file"])), corrected
    name = choice or section.get("name", recipes[0].name)
    settings = section if section.get("name", name) == name and "file" not in section else {}
    if "folder" in settings:
        settings["folder"] = str(folder / str(settings["folder"]))
    return named("surrogate", settings | {"name": name}, recipes), corrected


def _sections(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"{path}: It cannot be opened: {error.strerror}.") from None
    if len(content) > MAX_BYTES:
        raise InputError(f"{path}: It is over the limit of {MAX_BYTES:,} bytes for a study file.")
    try:
        sections = tomllib.loads(io.TextIOWrapper(io.BytesIO(content), "utf-8-sig").read())
    except (tomllib.TOMLDecodeError, UnicodeDecodeError, RecursionError) as error:
        raise InputError(f"{path}: This is not TOML in UTF-8. {error}") from None
    for name in sections.keys() - set(_SECTIONS):
        raise unknown_name(f"{path}: A study file has no section", name, _SECTIONS)
    return sections


def _with_paths(table: dict[str, Any], names: Collection[str], folder: Path) -> dict[str, Any]:
    """`table`, with its files named from the study file's folder. A rate like "4.3%" is no file."""
    return table | {
        name: str(folder / Path(value).expanduser())
        for name, value in table.items()
        if name in names and isinstance(value, str) and not _NUMBER.fullmatch(value)
    }


def _table(sections: Mapping[str, Any], name: str) -> dict[str, Any]:
    table = sections.get(name, {})
    if not isinstance(table, dict):
        raise InputError(f"{name} must be a section, [{name}].")
    return table


def _each(
    sections: Mapping[str, Any], name: str, given: dict[str, Any], kind: type, choices: Any
) -> list[Any]:
    """A section's entries; or those that the command line names, with the file's settings."""
    entries = sections.get(name, [])
    entries = entries if isinstance(entries, list) else [entries]
    if isinstance(given.get(name), kind):
        return [given.pop(name)]
    if name in given:
        settings = {str(entry.get("name")): entry for entry in entries if isinstance(entry, dict)}
        words = filter(None, map(str.strip, str(given.pop(name)).split(",")))
        entries = [settings.get(word, word) for word in words]
    return [named(name, entry, choices) for entry in entries]
