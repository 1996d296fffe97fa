"""Stop a write at each of its steps in turn, and print what each stop left, as JSON.

Arguments: the way to stop ("kill", "ctrl-c" or "full-disk"), and whether the disk can exchange two
folders ("exchange" or "rename"). It forks for each step, so it runs in a process of its own.
"""

import errno
import itertools
import json
import os
import signal
import sys
from contextlib import suppress
from pathlib import Path

from calib.runtime import InputError, _files, check_destination, whole_file, whole_folder

WAY, DISK = sys.argv[1:]
STEPS = ("open", "os.", "shutil.", "ctypes.call_function")


def write(out, text):
    with whole_folder(out, overwrite=True) as folder:
        with whole_file(folder / "draws.csv") as scratch:
            scratch.write_text(text)
        (folder / "summary.json").write_text(text)


def stop_at(step):
    count = itertools.count()

    def hook(event, _):
        if event.startswith(STEPS) and next(count) == step:
            if WAY == "kill":
                os.kill(os.getpid(), signal.SIGKILL)
            raise KeyboardInterrupt if WAY == "ctrl-c" else OSError(errno.ENOSPC, "Disk full")

    sys.addaudithook(hook)
    return count


def state(out):
    return " ".join(path.read_text() for path in sorted(out.glob("*")))


if DISK == "rename":
    _files._exchanged = lambda first, second: False
found = []
for step in itertools.count():
    out = Path(str(step), "out")
    write(out, "old")
    (out / "notes.txt").write_text("mine")
    if (child := os.fork()) == 0:
        count = stop_at(step)
        with suppress(KeyboardInterrupt, OSError, InputError):
            write(out, "new")
        os._exit(int(next(count) > step))
    if os.waitpid(child, 0)[1] == 0:
        break
    left = state(out)
    check_destination(out, overwrite=True)
    found.append([left, state(out), [path.name for path in out.parent.iterdir()]])
print(json.dumps(found))
