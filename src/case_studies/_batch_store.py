"""A batch's finished fits, kept beside its result folder until that is written whole."""

import shutil
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from calib.runtime import InputError, link_or_copy, lock_on, whole_folder

from ._batch_job import FORMAT
from ._folder import SUMMARY, read_summary

FITS = "fits"

_MARK = "README.txt"
_NOTE = "Finished fits of a bayescalib batch that was stopped. Run the same command to go on.\n"


def unfinished_folder(out: Path) -> Path:
    """Where a batch keeps its fits while it runs."""
    out = out.resolve()
    return out.with_name(f"{out.name}.unfinished")


class Store:
    """Fits by key: those of this run and of stopped ones, and those of an earlier result."""

    def __init__(self, out: Path) -> None:
        self._earlier, self._folder = out / FITS, unfinished_folder(out)
        self._places = {
            summary["batch"]["key"]: folder
            for folder in (*self._earlier.glob("*/"), *self._folder.glob("[!.]*/"))
            if (summary := _whole_summary(folder))
        }

    def summary(self, key: str) -> dict[str, Any] | None:
        """The summary of the finished fit with this key, if there is one."""
        return _whole_summary(self._places[key]) if key in self._places else None

    def add(self, key: str, files: Mapping[str, bytes]) -> None:
        shutil.rmtree(self._folder / key, ignore_errors=True)
        with whole_folder(self._folder / key) as folder:
            for name, content in files.items():
                (folder / name).write_bytes(content)
        self._places[key] = self._folder / key

    def gather(self, keys: Mapping[str, str], fits: Path) -> None:
        """Fill the folder `fits` with one fit for each name, and with a user's own files."""
        fits.mkdir()
        for name, key in keys.items():
            (fits / name).mkdir()
            for file in _own_files(self._places[key]):
                link_or_copy(file, fits / name / file.name)
        ours = {file for folder in self._earlier.glob("*/") for file in _own_files(folder)}
        for file in filter(Path.is_file, self._earlier.rglob("*")):
            if file not in ours and not (kept := fits / file.relative_to(self._earlier)).exists():
                kept.parent.mkdir(parents=True, exist_ok=True)
                link_or_copy(file, kept)


@contextmanager
def open_store(out: Path) -> Iterator[Store]:
    """The store for the result folder `out`. It is removed once the block has written that."""
    folder = unfinished_folder(out)
    if folder.is_file() or (any(folder.glob("[!.]*")) and not (folder / _MARK).exists()):
        raise InputError(f"{folder} is in the way of the batch's own files. Choose another --out.")
    folder.mkdir(parents=True, exist_ok=True)
    lock = ExitStack()
    try:
        lock.enter_context(lock_on(folder))
    except BlockingIOError:
        raise InputError(f"Another batch is writing to {out}. Choose another --out.") from None
    with lock:
        finished = False
        try:
            (folder / _MARK).write_text(_NOTE)
            yield Store(out)
            finished = True
        finally:
            if finished or not any(folder.glob("[!.]*/")):
                # The mark goes last, so that a kill on the way leaves a folder known to be ours.
                for fit in folder.glob("*/"):
                    shutil.rmtree(fit)
                shutil.rmtree(folder, ignore_errors=True)


def _whole_summary(folder: Path) -> dict[str, Any] | None:
    """The summary of a batch's fit whose files are all there, at the sizes they were written."""
    with suppress(InputError, KeyError, OSError):
        summary = read_summary(folder)
        sizes = summary["batch"]["files"]
        whole = all((folder / name).stat().st_size == size for name, size in sizes.items())
        if whole and summary["batch"]["format"] == FORMAT:
            return summary
    return None


def _own_files(folder: Path) -> list[Path]:
    with suppress(InputError, KeyError):
        names = {*read_summary(folder)["batch"]["files"], SUMMARY}
        return [file for file in folder.iterdir() if file.name in names]
    return []
