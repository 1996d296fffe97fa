"""One entry point for training any generator, and one for opening a saved one."""

import hashlib
import json
from dataclasses import asdict, replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from calib.runtime import InputError, choose, load_tensors, require_count, unknown_name

from ._bootstrap import Bootstrap, BootstrapGenerator
from ._causal import Causal, CausalGenerator
from ._facts import FEWEST_DAYS, checked_series
from ._gan import DenseGenerator, PaperGAN
from ._garch import Garch, GarchGenerator
from ._generator import FORMAT, Generator, digest_of, usual_window
from ._losses import LOSSES

type Method = Causal | PaperGAN | Garch | Bootstrap

FEWEST_RETURNS = 200
METHODS = ("causal", "garch", "bootstrap", *LOSSES)
_KINDS: list[type[Generator]] = [
    CausalGenerator,
    DenseGenerator,
    GarchGenerator,
    BootstrapGenerator,
]


def named_method(name: str, **settings: Any) -> Method:
    """The method of this name, in any letter case. A loss's name means the paper's GAN."""
    key = str(name).strip().lower()
    if key not in METHODS:
        raise unknown_name("There is no method", str(name), METHODS)
    if key in LOSSES:
        return PaperGAN(key, **settings)
    others: list[type[Method]] = [Causal, Garch, Bootstrap]
    return choose("method", key, others)(**settings)


def train(
    returns: ArrayLike,
    method: str | Method = "causal",
    seed: int = 0,
    checkpoints: str | Path | None = None,
) -> Generator:
    """Train a generator on one series of at least 200 log returns, oldest first.

    Parameters
    ----------
    method
        One of `METHODS`, or a `Causal`, `PaperGAN`, `Garch` or `Bootstrap` with its settings.
    checkpoints
        A folder in which the run is saved as it goes. The same call then resumes after a kill,
        or opens the result if the run had ended. Other data or settings start afresh.
    """
    method = named_method(method) if isinstance(method, str) else method
    require_count("seed", seed, 0)
    returns = checked_series(returns, FEWEST_RETURNS)
    if (still := np.mean(returns == 0)) > 0.5:
        raise InputError(
            f"The series is mostly constant: {still:.0%} of its returns are 0. "
            "Use prices at longer intervals."
        )
    window = usual_window(len(returns)) if method.window is None else method.window
    require_count("window", window, FEWEST_DAYS)
    if window > len(returns):
        raise InputError(
            f"The series is too short for windows of {window:,}: it has {len(returns):,} returns."
        )
    record = {"settings": asdict(method), "seed": seed, "returns": len(returns)}
    record["digest"] = digest_of(returns)
    finished = unfinished = None
    if checkpoints is not None:
        run = json.dumps([method.name, record, version("bayescalib")], default=int)
        digest = hashlib.sha256(run.encode()).hexdigest()[:16]
        finished = Path(checkpoints, f"{digest}.safetensors")
        unfinished = finished.with_suffix(".checkpoint")
        if finished.exists():
            return load(finished)
    generator = method.fit(returns, window, seed, unfinished)
    generator = replace(generator, training=record | dict(generator.training))
    if finished and unfinished:
        generator.save(finished)
        unfinished.unlink(missing_ok=True)
    return generator


def load(path: str | Path) -> Generator:
    """Open a saved generator: a file, or a result folder that holds one. It holds no code."""
    path = Path(path, "generator.safetensors") if Path(path).is_dir() else Path(path)
    if not path.is_file():
        raise InputError(f"There is no file {path}.")
    return load_tensors(path, "generator", FORMAT, _restored)


def _restored(facts: dict[str, Any], arrays: dict[str, np.ndarray]) -> Generator:
    require_count("its window", facts["window"], FEWEST_DAYS)
    kind = {each.kind: each for each in _KINDS}[facts["kind"]]
    generator = kind(str(facts["method"]), facts["window"], arrays, dict(facts["training"]))
    if not (all(np.isfinite(array).all() for array in arrays.values()) and generator.well_formed()):
        raise ValueError("its arrays do not make a generator.")
    return generator
