"""Writes that appear whole or not at all."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from ._errors import InputError

# Every result folder holds this file, which is how --overwrite tells one from a user's folder.
_RESULT_MARK = "summary.json"


@contextmanager
def _staging_beside(path: Path) -> Iterator[Path]:
    path.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=f".{path.name}.", dir=path.parent) as staging:
        yield Path(staging)


@contextmanager
def whole_file(path: str | Path) -> Iterator[Path]:
    """Yield a scratch path that replaces `path` when the block ends without an error."""
    path = Path(path).resolve()
    with _staging_beside(path) as staging:
        yield staging / path.name
        (staging / path.name).replace(path)


def check_destination(path: Path, overwrite: bool) -> None:
    """Refuse a result folder that would cost the user files. Call it before long work."""
    for place in (path, *path.parents):
        if place.exists() and not place.is_dir():
            raise InputError(f"{place} is a file, not a folder. Choose another --out.")
    if not path.exists() or not any(path.iterdir()):
        return
    if not (path / _RESULT_MARK).is_file():
        raise InputError(f"{path} holds files that are not a result. Choose another --out.")
    if not overwrite:
        raise InputError(f"{path} holds an earlier result. Pass --overwrite to replace it.")


@contextmanager
def whole_folder(path: str | Path, overwrite: bool = False) -> Iterator[Path]:
    """Yield a scratch folder that becomes `path` when the block ends without an error.

    Files in an earlier result that the new one does not replace, such as a user's notes, stay.
    """
    path = Path(path).resolve()
    check_destination(path, overwrite)
    with _staging_beside(path) as staging:
        new = staging / "new"
        new.mkdir()
        yield new
        check_destination(path, overwrite)
        if path.exists():
            _swap(path, new, staging / "old")
        else:
            new.rename(path)


def _swap(path: Path, new: Path, old: Path) -> None:
    written = {entry.name for entry in new.iterdir()}
    shutil.copytree(
        path,
        new,
        symlinks=True,
        dirs_exist_ok=True,
        ignore=lambda folder, _: written if Path(folder) == path else (),
    )
    try:
        path.rename(old)
        new.rename(path)
    finally:
        if not path.exists():
            old.rename(path)
