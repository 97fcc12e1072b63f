"""Everything that a program can depend on: exported names, their arguments and members, and the flags."""

import dataclasses
import inspect
import re

import typer

import bib_jax as bib
from bib_jax.cli import app
from tests.helpers import ROOT


def arguments(function):
    """Each argument's name, kind and default. Annotations are left out: no caller depends on them."""
    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:
        return []
    return [
        f"{one.kind.name.lower()} {one.name}" + ("" if one.default is one.empty else f"={one.default!r}")
        for one in parameters
    ]


def members(kind):
    """A class's public fields, properties and methods, and what a subclass must define."""
    found = {"()": arguments(kind), "abstract": sorted(getattr(kind, "__abstractmethods__", ()))}
    fields = [spec.name for spec in dataclasses.fields(kind)] if dataclasses.is_dataclass(kind) else []
    for name in sorted({*dir(kind), *fields}):
        if name == "__call__" or not name.startswith("_"):
            member = getattr(kind, name, None)
            is_method = name not in fields and inspect.isroutine(member)
            found[f".{name}"] = arguments(member) if is_method else []
    return found


def names(also=()):
    """Of every export, and of the classes of the values in `also`, by their labels."""
    exported = {
        f"{module.__name__}.{name}": getattr(module, name)
        for module in (bib, bib.theory, bib.plots, bib.testing)
        for name in module.__all__
    }
    found = {}
    for name, value in exported.items():
        if inspect.isclass(value):
            found |= {f"{name} {member}": entry for member, entry in members(value).items()}
        else:
            found[name] = [] if inspect.ismodule(value) else arguments(value)
    for label, value in dict(also).items():
        found |= {
            f"{label} {member}": entry for member, entry in members(type(value)).items() if "." in member
        }
    return found


def shown_names():
    """Those of `names` that the manual shows: in its reference, or in the code and quotes of a page."""
    pages = "".join(page.read_text("utf-8") for page in (ROOT / "docs").glob("*.md"))
    quoted = set(re.findall(r"\w+", " ".join(re.findall(r"```.*?```|`.*?`", pages, re.DOTALL))))

    def is_shown(entry):
        path, _, member = entry.partition(" .")
        if not member:
            return True
        kind = getattr(bib, path.removeprefix("bib_jax."))
        own = vars(kind).get(member)
        in_reference = isinstance(own, property | classmethod) or callable(own)
        in_reference = in_reference and own.__doc__ and member != "validate"
        listed = re.search(rf"^ +(\w+, )*{member}(, \w+)*:", kind.__doc__, re.MULTILINE)
        return in_reference or listed or member in quoted

    return {entry: value for entry, value in names().items() if is_shown(entry)}


def flags():
    """Of each command: an option's spellings, or an argument's name, with its default."""
    main = typer.main.get_command(app)
    return {
        name: [
            " ".join(option.opts) + ("" if option.required else f"={option.default}")
            for option in command.params
        ]
        for name, command in {"bib-jax": main, **main.commands}.items()
    }
