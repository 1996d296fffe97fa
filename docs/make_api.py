"""Write api.md from the docstrings of the public names. Run it with `make api`."""

import inspect
import re
import textwrap
from functools import cached_property
from importlib import import_module
from pathlib import Path

PAGE = Path(__file__).with_name("api.md")
PACKAGES = ("calib", "case_studies", "surrogates", "generative", "portfolio")
HEAD = """# API reference

Every public name, with its docstring. `make api` writes this page, so edit the docstrings instead.
Rates are continuous, time is in years (ACT/365), and rates and volatilities are decimals."""


class Shown(str):
    def __repr__(self):
        return str(self)


def is_ours(value):
    return getattr(value, "__module__", "").split(".")[0] in PACKAGES


def signature(name, function):
    """The call with its defaults, and without its annotations."""
    parameters = []
    for each in inspect.signature(function).parameters.values():
        text = getattr(each.default, "__name__", repr(each.default))
        shown = Shown("..." if len(text) > 40 or "<" in text else text)
        default = each.empty if each.default is each.empty else shown
        if each.name != "self":
            parameters.append(each.replace(annotation=each.empty, default=default))
    return f"{name}{inspect.Signature(parameters)}"


def markdown(docstring):
    """A NumPy docstring, with its sections as lists."""
    parts = re.split(r"^(\w[\w ]*)\n-{3,}\n", docstring.replace("``", "`"), flags=re.M)
    blocks = [parts[0].strip()]
    for heading, body in zip(parts[1::2], parts[2::2], strict=True):
        entries = re.findall(r"^(\S.*)\n?((?:^ .*\n?|^\n(?= ))*)", body, re.M)
        lines = [f"- `{names}`: {' '.join(text.split())}".rstrip(": ") for names, text in entries]
        blocks += [f"{heading}:", "\n".join(lines)]
    return "\n\n".join(filter(None, blocks))


def own_docstring(value):
    """A dataclass without a docstring is given its signature as one."""
    text = inspect.getdoc(value) or ""
    return "" if text.startswith(f"{getattr(value, '__name__', '')}(") else text


def members(kind, public):
    """The methods and properties of `kind`, and of those of its bases that have no entry."""
    listed = {name for base in kind.__mro__[1:] if base in public for name in dir(base)}
    for name in dir(kind):
        value = inspect.getattr_static(kind, name)
        is_property = isinstance(value, property | cached_property)
        function = getattr(value, "fget", None) or getattr(value, "func", None)
        function = function if is_property else getattr(kind, name, None)
        if (
            name[0] == "_"
            or name in listed
            or not (inspect.isroutine(function) and is_ours(function))
        ):
            continue
        if text := markdown(own_docstring(function)):
            call = name if is_property else signature(name, function)
            yield f"- `.{call}`: {textwrap.indent(text, '  ').lstrip()}"


def entry(name, value, public):
    is_class = inspect.isclass(value)
    blocks = [f"### {name}"]
    if not is_class or is_ours(value.__init__):
        function = value.__init__ if is_class else value
        call = textwrap.fill(signature(name, function), 100, subsequent_indent="    ")
        blocks.append(f"```text\n{call}\n```")
    blocks.append(markdown(own_docstring(value)))
    if is_class:
        bases = [f"`{base.__name__}`" for base in value.__mro__[1:] if base in public]
        blocks += [f"A kind of {bases[0]}."] if bases else []
        if methods := "\n".join(members(value, public)):
            blocks += ["Methods and properties:", methods]
    return "\n\n".join(filter(None, blocks))


def reference():
    """The whole page."""
    blocks = [HEAD]
    for package in map(import_module, PACKAGES):
        values = {name: getattr(package, name) for name in sorted(package.__all__, key=str.lower)}
        called = {
            f"{package.__name__}.{name}": value
            for name, value in values.items()
            if inspect.isclass(value) or inspect.isroutine(value)
        }
        links = [f"[{name.split('.')[1]}](#{name.replace('.', '').lower()})" for name in called]
        index = textwrap.fill(", ".join(links), 100, break_long_words=False)
        blocks += [f"## {package.__name__}", index]
        if constants := [
            f"`{name}`" for name in values if name.isupper() and not callable(values[name])
        ]:
            blocks.append(f"Constants: {', '.join(constants)}.")
        blocks += [entry(name, value, list(called.values())) for name, value in called.items()]
    return "\n\n".join(blocks) + "\n"


if __name__ == "__main__":
    PAGE.write_text(reference(), "utf-8")
