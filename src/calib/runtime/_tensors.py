"""Opening a safetensors file of ours: arrays, and JSON under one metadata key."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open

from ._errors import InputError


def load_tensors[T](
    path: str | Path,
    kind: str,
    newest: int,
    restore: Callable[[Any, dict[str, Any]], T],
    key: str | None = None,
) -> T:
    """`restore` of the facts and arrays of a saved `kind`, in a format up to `newest`.

    The facts are under the metadata `key`, which is ``bayescalib_<kind>`` by default.
    """
    try:
        with safe_open(path, "numpy") as file:
            text = (file.metadata() or {}).get(key or f"bayescalib_{kind}")
            names = file.keys() if text else []
            arrays = {name: file.get_tensor(name) for name in names}
    except (SafetensorError, TypeError):
        raise InputError(f"{path} is not a whole safetensors file.") from None
    if text is None:
        raise InputError(f"{path} is a safetensors file, but not a {kind} of bayescalib.")
    try:
        facts = json.loads(text)
        if facts["format"] <= newest:
            return restore(facts, arrays)
    except (LookupError, TypeError, ValueError) as error:
        raise InputError(f"{path} is damaged: {error}") from None
    raise InputError(
        f"{path} has format {facts['format']}, newer than {newest}. Upgrade bayescalib."
    )
