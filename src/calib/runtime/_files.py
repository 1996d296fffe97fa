"""Writes that appear whole or not at all, even if the process is killed or the disk fills."""

import ctypes
import glob
import os
import shutil
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from ._errors import InputError

# Every result folder holds this file, which is how --overwrite tells one from a user's folder.
_RESULT_MARK = "summary.json"
_STAGING = ".writing"
_AT_FDCWD, _RENAME_EXCHANGE = -100, 2


@contextmanager
def lock_on(folder: Path) -> Iterator[bool]:
    """Mark `folder` as in use while this process lives, or raise BlockingIOError if it already is.

    It yields False on a system or a disk that has no locks.
    """
    with (folder / ".lock").open("ab") as file:
        try:
            import fcntl

            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise
        except (ImportError, OSError):
            held = False
        else:
            held = True
        yield held


@contextmanager
def _staging_beside(path: Path) -> Iterator[Path]:
    path.parent.mkdir(parents=True, exist_ok=True)
    _clear_abandoned(path)
    with TemporaryDirectory(_STAGING, f".{path.name}.", path.parent) as name, lock_on(Path(name)):
        try:
            yield Path(name)
        except OSError as error:
            if error.errno is None or (error.filename and name not in str(error.filename)):
                raise
            raise OSError(error.errno, os.strerror(error.errno), str(path)) from None


def _clear_abandoned(path: Path) -> None:
    """Remove what killed writers of `path` left, after putting back a result that one had moved."""
    for staging in path.parent.glob(f".{glob.escape(path.name)}.{'?' * 8}{_STAGING}"):
        # A writer that is still alive holds its lock.
        with suppress(OSError), lock_on(staging) as held:
            if not held:
                return
            if (staging / "old").is_dir() and not path.exists():
                (staging / "old").rename(path)
            shutil.rmtree(staging)


def _flush(path: Path) -> None:
    """Without this, a rename can reach the disk before the data does."""
    with path.open("rb+" if os.name == "nt" else "rb") as file:
        os.fsync(file.fileno())


@contextmanager
def whole_file(path: str | Path) -> Iterator[Path]:
    """Yield a scratch path that replaces `path` when the block ends without an error."""
    path = Path(path).resolve()
    with _staging_beside(path) as staging:
        yield staging / path.name
        _flush(staging / path.name)
        (staging / path.name).replace(path)


def check_destination(path: Path, overwrite: bool) -> None:
    """Refuse a result folder that would cost the user files. Call it before long work."""
    for place in (path, *path.parents):
        if place.exists() and not place.is_dir():
            raise InputError(f"{place} is a file, not a folder. Choose another --out.")
    nearest = next(filter(Path.exists, path.resolve().parents), path)
    if not os.access(nearest, os.W_OK):
        raise InputError(f"{nearest} cannot be written to. Choose another --out.")
    _clear_abandoned(path.resolve())
    if not path.exists() or not any(path.iterdir()):
        return
    if not (path / _RESULT_MARK).is_file():
        raise InputError(f"{path} holds files that are not a result. Choose another --out.")
    if not overwrite:
        raise InputError(f"{path} holds an earlier result. Pass --overwrite to replace it.")


@contextmanager
def whole_folder(
    path: str | Path, overwrite: bool = False, obsolete: Collection[str] = ()
) -> Iterator[Path]:
    """Yield a scratch folder that becomes `path` when the block ends without an error.

    Files in an earlier result that the new one does not replace, such as a user's notes, stay,
    unless they are named as `obsolete`.
    """
    path = Path(path).resolve()
    check_destination(path, overwrite)
    with _staging_beside(path) as staging:
        new = staging / "new"
        new.mkdir()
        yield new
        for file in filter(Path.is_file, new.rglob("*")):
            _flush(file)
        check_destination(path, overwrite)
        if path.exists():
            _carry_over(path, new, {*obsolete, *(entry.name for entry in new.iterdir())})
            _swap(path, new, staging / "old")
        else:
            new.rename(path)


def link_or_copy(source: str | Path, destination: str | Path) -> None:
    """Give a file a second name, which takes no space; or copy it, on a disk without links."""
    try:
        os.link(source, destination)
    except OSError:
        shutil.copy2(source, destination)


def _carry_over(path: Path, new: Path, dropped: set[str]) -> None:
    shutil.copytree(
        path,
        new,
        symlinks=True,
        dirs_exist_ok=True,
        ignore=lambda folder, _: dropped if Path(folder) == path else (),
        copy_function=link_or_copy,
    )


def _swap(path: Path, new: Path, old: Path) -> None:
    if _exchanged(path, new):
        return
    try:
        path.rename(old)
        new.rename(path)
    finally:
        if not path.exists():
            old.rename(path)
    old.rename(new)


def _exchanged(first: Path, second: Path) -> bool:
    """Swap two folders in one step, as Linux can on local disks."""
    rename = getattr(ctypes.pythonapi, "renameat2", None)
    arguments = _AT_FDCWD, bytes(first), _AT_FDCWD, bytes(second), _RENAME_EXCHANGE
    return rename is not None and rename(*arguments) == 0
