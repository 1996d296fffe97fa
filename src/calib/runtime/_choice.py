"""The base of the small records by which users choose a model, a noise or a sampler."""

from collections.abc import Iterable
from dataclasses import fields
from typing import Any, ClassVar, Self

from ._errors import InputError, unknown_name


class Choice:
    """A frozen dataclass of settings. A misspelt setting gets a message with the nearest name.

    Attributes
    ----------
    name
        What study files and the command line call it.
    """

    name: ClassVar[str]
    __dataclass_fields__: ClassVar[dict[str, Any]]

    def __new__(cls, *values: Any, **settings: Any) -> Self:
        known = [field.name for field in fields(cls)]
        complaint = f"{cls.__name__} has no parameter"
        faults = [unknown_name(complaint, name, known) for name in settings if name not in known]
        if faults:
            raise InputError(" ".join(map(str, faults)))
        return super().__new__(cls)


def choose[T](kind: str, name: str, choices: Iterable[type[T]]) -> type[T]:
    """The class among `choices` that has this `name`, in any letter case."""
    by_name = {getattr(choice, "name", choice.__name__.lower()): choice for choice in choices}
    key = str(name).strip().lower().replace("_", "-")
    if key not in by_name:
        raise unknown_name(f"There is no {kind}", str(name), by_name)
    return by_name[key]
