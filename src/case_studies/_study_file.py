"""Study files: a calibration declared in TOML."""

import tomllib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from calib.calibration import MODELS, NOISES, Calibration, Carry, from_settings, named
from calib.market import read_quotes
from calib.pricing import SurrogateSource
from calib.runtime import InputError, unknown_name
from calib.sampling import SAMPLERS, Sampler, check_sizes

_SECTIONS = ("data", "model", "noise", "carry", "sampler", "sampling", "surrogate", "checks")
_FILE_OPTIONS = ("file", "dividends", "rate", "dividend_yield")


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
class Study:
    """What to fit and how. A command fits the first of each; a comparison takes them all."""

    problems: list[Calibration]
    samplers: list[Sampler]
    sampling: Sampling
    surrogate: SurrogateSource | None
    corrected: bool
    hold_out: str | None

    @property
    def settings(self) -> dict[str, Any]:
        """The keyword arguments that `Calibration.fit` and `compare` share."""
        return vars(self.sampling) | {"surrogate": self.surrogate, "corrected": self.corrected}


def read_study(path: Path, data: Mapping[str, Any], given: Mapping[str, Any]) -> Study:
    """The study in a TOML file, or the default one for a quote file.

    `data` holds the reader's options, and `given` the other choices of the command line. Both win
    over the file.
    """
    is_study = path.suffix.lower() == ".toml"
    sections = _sections(path) if is_study else {"data": {"file": str(path)}}
    given = dict(given)
    try:
        models = [named("model", m, MODELS) for m in _each(sections, "model", given)]
        noises = [named("noise", n, NOISES) for n in _each(sections, "noise", given)]
        samplers = [named("sampler", s, SAMPLERS) for s in _each(sections, "sampler", given)]
        carry = from_settings(Carry, sections.get("carry", {}))
        surrogate = _surrogate(_table(sections, "surrogate"), given, path.parent)
        trim = given.pop("trim", _table(sections, "data").pop("trim", None))
        hold_out = given.pop("hold_out", _table(sections, "checks").pop("hold_out", None))
        for name in _table(sections, "checks"):
            raise unknown_name("[checks] has no setting", name, ["hold_out"])
        sampling = from_settings(Sampling, {**_table(sections, "sampling"), **given})
        options = {**_table(sections, "data"), **data}
        if "file" not in options:
            raise InputError('[data] needs a file, such as file = "quotes.csv".')
        if not models:
            names = ", ".join(model.name for model in MODELS)
            raise InputError(f"Name a model with --model{' or [model]' * is_study}: {names}.")
        if len(noises) > 1:
            raise InputError("Give one noise.")
    except InputError as error:
        raise InputError(f"{path}: {error}" if is_study else str(error)) from None
    quotes = read_quotes(options.pop("file"), **options)
    noise = noises[0] if noises else None
    if trim is None:
        # Models that are to be ranked need the same quotes.
        trim = not all(model.flexible for model in models)
    return Study(
        [Calibration(model, quotes, noise, carry, trim=trim) for model in models],
        samplers,
        sampling,
        *surrogate,
        hold_out,
    )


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
        sections = tomllib.loads(path.read_text("utf-8-sig"))
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise InputError(f"{path}: This is not TOML in UTF-8. {error}") from None
    for name in sections.keys() - set(_SECTIONS):
        raise unknown_name(f"{path}: A study file has no section", name, _SECTIONS)
    options = _table(sections, "data")
    for name in options.keys() & _FILE_OPTIONS:
        # Files are named from the study file's folder. A rate such as "4.3%" is no file.
        if isinstance(options[name], str) and not options[name].strip().endswith("%"):
            options[name] = str(path.parent / options[name])
    return sections


def _table(sections: Mapping[str, Any], name: str) -> dict[str, Any]:
    table = sections.get(name, {})
    if not isinstance(table, dict):
        raise InputError(f"{name} must be a section, [{name}].")
    return table


def _each(sections: Mapping[str, Any], name: str, given: dict[str, Any]) -> list[Any]:
    """A section's entries; or those that the command line names, with the file's settings."""
    entries = sections.get(name, [])
    entries = entries if isinstance(entries, list) else [entries]
    if name not in given:
        return entries
    settings = {entry.get("name"): entry for entry in entries if isinstance(entry, dict)}
    return [settings.get(word.strip(), word) for word in given.pop(name).split(",") if word.strip()]
