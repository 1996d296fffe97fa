"""No public function or command goes untimed."""

import inspect
from importlib import import_module

from case_studies.cli import app
from tests.benchmarks.uses import declared

PACKAGES = "calib", "case_studies", "generative", "portfolio", "surrogates"


def test_every_command_and_public_function_has_a_use():
    uses = declared().values()
    commands = {use.name.split()[1] for use in uses if use.is_command}
    assert {command.callback.__name__ for command in app.registered_commands} <= commands
    functions = {
        f"{package}.{name}"
        for package in PACKAGES
        for name in import_module(package).__all__
        if inspect.isfunction(getattr(import_module(package), name))
    }
    timed = {word.strip(",") for use in uses for word in use.name.split()}
    assert not functions - timed, " ".join(sorted(functions - timed))
