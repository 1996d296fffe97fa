"""A fit as one netCDF file. It holds data only, and loading it runs no code from it."""

import hashlib
import io
import json
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from calib.bayes import Noise
from calib.market import Quotes
from calib.pricing import LookbackGrid
from calib.runtime import InputError, whole_file

from ._book import PriceMatrix
from ._calibration import Calibration
from ._carry import Carry
from ._declaration import MODELS, NOISES, from_settings, named, to_data
from ._fit import Fit
from ._models import Model

FORMAT = 1
FILE_NAME = "posterior.nc"
_LIBRARIES = ("bayescalib", "pymc", "pytensor", "nutpie", "arviz", "numba", "numpy", "scipy")


def versions() -> dict[str, str]:
    """The versions of the libraries that a result depends on."""
    return {name: version(name) for name in _LIBRARIES}


def _digest(declaration: str, quotes: str) -> str:
    return hashlib.sha256((declaration + quotes).encode()).hexdigest()


def declaration_of(problem: Calibration) -> dict[str, Any]:
    """The model, noise and carry with all their defaults, as a study file would give them."""
    horizon = float(problem.data.expiries[-1])
    parts = {name: to_data(getattr(problem, name), horizon) for name in ("model", "noise", "carry")}
    del parts["carry"]["name"]
    return parts | {"trim": problem.trim}


def save(fit: Fit, path: str | Path) -> None:
    quotes = fit.problem.quotes
    is_matrix = isinstance(quotes, PriceMatrix)
    data = quotes.to_json() if isinstance(quotes, Quotes) else json.dumps(to_data(quotes, 0.0))
    declaration = json.dumps(declaration_of(fit.problem))
    idata = fit.idata.copy()
    idata.attrs = {"versions": json.dumps(versions())} | idata.attrs
    idata.attrs |= {
        "bayescalib_format": FORMAT,
        "declaration": declaration,
        "price_matrix" if is_matrix else "quotes": data,
        "sha256": _digest(declaration, data),
    }
    with whole_file(path) as scratch:
        scratch.write_bytes(_netcdf(idata))


def _netcdf(idata: xr.DataTree) -> bytes:
    """Made in memory, because HDF5 crashes the process if the disk fills under it.

    On a Dask worker, `to_netcdf` would take a lock from the scheduler, which can fail or hang.
    """
    import h5netcdf

    content = io.BytesIO()
    with h5netcdf.File(content, "w") as file:
        for node in idata.subtree:
            store = xr.backends.H5NetCDFStore(file, node.path, "w")
            node.to_dataset(inherit=False).dump_to_store(store)
    return content.getvalue()


def load(
    path: str | Path, model: type[Model] | None = None, noise: type[Noise] | None = None
) -> Fit:
    """Open a saved fit: a file, or a result folder that holds one.

    If the fit used your own class of `model` or `noise`, pass that class again.
    """
    path = Path(path) / FILE_NAME if Path(path).is_dir() else Path(path)
    if not path.is_file():
        raise InputError(f"There is no saved fit at {path}.")
    try:
        idata = xr.load_datatree(path, engine="h5netcdf")
    except (OSError, ValueError, KeyError, RuntimeError):
        raise InputError(f"{path} is not a whole netCDF file.") from None
    facts = idata.attrs
    if "bayescalib_format" not in facts:
        raise InputError(f"{path} was not saved by bayescalib.")
    if facts["bayescalib_format"] > FORMAT:
        raise InputError(
            f"{path} has format {facts['bayescalib_format']}, and this version reads up to "
            f"{FORMAT}. Upgrade bayescalib."
        )
    is_matrix = "price_matrix" in facts
    data = facts.pop("price_matrix" if is_matrix else "quotes", "")
    declaration = facts.pop("declaration", "")
    if facts.pop("sha256", "") != _digest(declaration, data):
        raise InputError(f"{path} is damaged: its declaration or quotes have changed since saving.")
    parts = json.loads(declaration)
    problem = Calibration(
        named("model", parts["model"], [*MODELS, *filter(None, [model])]),
        _matrix(json.loads(data)) if is_matrix else Quotes.from_json(data),
        named("noise", parts["noise"], [*NOISES, *filter(None, [noise])]),
        from_settings(Carry, parts["carry"]),
        trim=parts["trim"],
    )
    return Fit(problem, idata)


def _matrix(parts: dict[str, Any]) -> PriceMatrix:
    grid = from_settings(LookbackGrid, parts["grid"])
    return PriceMatrix(grid, np.array(parts["values"]), parts["rate"], parts["dividend_yield"])
