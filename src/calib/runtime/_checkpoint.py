"""The whole state of a training run, in one safetensors file."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ._errors import InputError
from ._files import whole_file

_FORMAT = 1
_KEY = "bayescalib_checkpoint"

# Rounds done, the least error, rounds without a gain, and the weights at the least error.
type Position = tuple[int, float, int, dict[str, Any]]


@dataclass(frozen=True)
class Checkpoint:
    """Where a run is saved, and the modules and optimisers that it changes beside its own module.

    Torch's random state is saved too, so a resumed run ends as an unbroken one would.
    """

    path: Path
    parts: Sequence[Any]

    def save(self, module: Any, position: Position) -> None:
        import torch
        from safetensors.torch import save

        states = [part.state_dict() for part in (module, *self.parts)]
        random = torch.get_rng_state(), torch.cuda.get_rng_state_all()
        tensors: dict[str, Any] = {}
        tree = _packed([states, random, position], tensors)
        with whole_file(self.path) as scratch:
            scratch.write_bytes(save(tensors, {_KEY: json.dumps([_FORMAT, tree])}))

    def restore(self, module: Any) -> Position | None:
        """Put everything back as it was saved. None if nothing has been."""
        import torch
        from safetensors import SafetensorError, safe_open

        if not self.path.exists():
            return None
        try:
            with safe_open(self.path, "pt") as file:
                version, tree = json.loads(file.metadata()[_KEY])
                if version != _FORMAT:
                    raise ValueError(f"its format is {version}")
                states, (cpu, gpus), position = _unpacked(tree, file)
            for part, state in zip((module, *self.parts), states, strict=True):
                part.load_state_dict(state)
        except (SafetensorError, KeyError, TypeError, ValueError, RuntimeError) as error:
            message = f"{self.path} is not a checkpoint of this run ({error}). Delete it."
            raise InputError(message) from None
        torch.set_rng_state(cpu)
        torch.cuda.set_rng_state_all(gpus[: torch.cuda.device_count()])
        return tuple(position)


def _packed(value: Any, tensors: dict[str, Any]) -> Any:
    """JSON for nested state, with its tensors moved to `tensors` and its integer keys kept."""
    if hasattr(value, "detach"):
        name = str(len(tensors))
        tensors[name] = value.detach().cpu().contiguous().clone()
        return {"tensor": name}
    if isinstance(value, dict):
        return {"items": _packed(list(value.items()), tensors)}
    if isinstance(value, list | tuple):
        return [_packed(each, tensors) for each in value]
    return value


def _unpacked(tree: Any, file: Any) -> Any:
    if isinstance(tree, list):
        return [_unpacked(each, file) for each in tree]
    if not isinstance(tree, dict):
        return tree
    if "tensor" in tree:
        return file.get_tensor(tree["tensor"]).clone()
    return dict(_unpacked(tree["items"], file))
