"""Every public call and every command, each with a small and a large simulated input.

A module here declares the uses of one package. `test_uses.py` times them.
"""

import pkgutil
from collections.abc import Callable
from importlib import import_module
from typing import NamedTuple


class Use(NamedTuple):
    name: str
    small: str
    large: str | None
    prepare: Callable

    @property
    def is_command(self):
        return self.name.startswith("calib ")


def use(name, small, large=None):
    """Declare a use, and say in a few words what its two inputs are.

    The function takes `large` and a folder for its files. For a call, such as "calib.price", it
    returns the call with no arguments left. For a command, such as "calib price", it returns the
    words that follow `calib`. Making the inputs is not timed.
    """
    return lambda prepare: Use(name, small, large, prepare)


def declared():
    """Each use, under "module:function"."""
    return {
        f"{module.name}:{name}": value
        for module in pkgutil.iter_modules(__path__)
        for name, value in vars(import_module(f"{__name__}.{module.name}")).items()
        if isinstance(value, Use)
    }
