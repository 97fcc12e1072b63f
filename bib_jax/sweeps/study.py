"""Studies: a Python call written as TOML."""

import dataclasses
import importlib
import inspect
import sys
import tomllib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

import bib_jax
from bib_jax.agents.refit.model import Model
from bib_jax.environments.classification.arms import ClassificationArms
from bib_jax.environments.means import Prior
from bib_jax.environments.table import RewardTable
from bib_jax.files.arms import read_means, read_rewards
from bib_jax.files.labelled import read_labelled
from bib_jax.files.text import read_text
from bib_jax.inputs import checks
from bib_jax.inputs.parts import Part
from bib_jax.model.metrics import Metric
from bib_jax.model.profiles import Profile
from bib_jax.model.protocols import Agent, Environment, Schedule
from bib_jax.model.wrapper import Wrapper
from bib_jax.schedules import STANDARD, MinimaxSchedule
from bib_jax.sweeps.descriptions import kind_of

_BASES: dict[str, type] = {
    "environment": Environment,
    "agent": Agent,
    "inner": Agent,
    "model": Model,
    "schedule": Schedule,
    "means": Prior,
    "theta": Prior,
    "profile": Profile,
    "metrics": Metric,
}
_DEEPEST = 32
_PARTS = ("environment", "agent", "schedule")
_SWEEP_SETTINGS = {"horizon", "runs", "seed", "engine", "checkpoints", "safety", "reward", "metrics"}
_SEARCH_SETTINGS = {
    "retrainings",
    "objective",
    "steps",
    "starts",
    "samples",
    "tune",
    "robust_to",
    "cost",
    "period",
    "floor",
}
_SETTINGS = sorted(_SWEEP_SETTINGS | _SEARCH_SETTINGS)


@dataclasses.dataclass(frozen=True)
class Study:
    """A study file's `text`, its top-level `settings`, the `parts` by role, and the axes of `[sweep]`."""

    text: str
    settings: dict[str, Any]
    parts: dict[str, list[Any]]
    axes: dict[str, Any]

    def sweep_arguments(self) -> dict[str, Any]:
        """For `sweep`."""
        if "retrainings" in self.settings and not self._gives("schedule"):
            raise ValueError("`retrainings` alone plans nothing in a sweep; add a [schedule] table")
        self._require("runs")
        return self._arguments(_PARTS, self.axes, _SWEEP_SETTINGS)

    def compare_arguments(self, **changes: Any) -> dict[str, Any]:
        """For `compare`, with any `changes` to the settings. The study's schedules give the number of
        retrainings, and are scored too."""
        axes = _renamed(self.axes, "schedule.retrainings", "retrainings")
        settings = {"horizon", "runs", "seed", "checkpoints", *_SEARCH_SETTINGS}
        arguments = self._arguments(_PARTS[:2], axes, settings) | changes
        schedules = self.parts.get("schedule", [])
        lengths = [
            len(one) if isinstance(one, list) else getattr(one, "retrainings", None) for one in schedules
        ]
        counts = [length for length in lengths if isinstance(length, int)]
        if not (counts or "retrainings" in arguments or "retrainings" in axes):
            raise ValueError("the study needs `retrainings`, or a [schedule] table that gives it")
        arguments.setdefault("retrainings", max(counts, default=0))
        if any(path.startswith("schedule.") for path in arguments.get("tune", ())):
            if len(schedules) != 1:
                raise ValueError("to tune a schedule's numbers, the study needs one [schedule] table")
            return arguments | {"schedule": schedules[0]}
        problem = self.parts["environment"][0].problem(2) if "environment" in self.parts else None
        agents = self.parts.get("agent", [])
        has_minimax = (
            problem and agents and all("minimax" in one.suggested_times(problem, 0) for one in agents)
        )
        kinds: list[Any] = [*STANDARD.values(), *[MinimaxSchedule] * bool(has_minimax)]
        standard = {repr(kind(count)) for kind in kinds for count in counts}
        return arguments | {"schedules": {repr(one): one for one in schedules if repr(one) not in standard}}

    def _arguments(self, roles: tuple[str, ...], axes: dict[str, Any], settings: set[str]) -> dict[str, Any]:
        self._require("horizon", "environment", "agent")
        several = {role: self.parts[role] for role in roles if len(self.parts.get(role, ())) > 1}
        if role := min(several.keys() & axes.keys(), default=None):
            raise ValueError(f"the study lists several [[{role}]] tables and also sweeps {role!r}; keep one")
        given = {name: value for name, value in self.settings.items() if name in settings}
        parts = {role: self.parts.get(role, [None])[0] for role in roles}
        return {"horizon": None} | given | parts | {"over": several | axes}

    def _gives(self, name: str) -> bool:
        zipped = self.axes.get("zip", [])
        return any(name in place for place in (self.settings, self.parts, self.axes, *zipped))

    def _require(self, *names: str) -> None:
        for name in names:
            if not self._gives(name):
                raise ValueError(f"the study needs {f'an [{name}] table' if name in _PARTS else f'`{name}`'}")


def read_study(path: str | Path) -> Study:
    """Parse and check a study. Files and modules that it names are looked for beside it."""
    path = Path(path)
    text = read_text(path)
    try:
        document = tomllib.loads(text)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise ValueError(f"{path} is not valid TOML: {error}") from None
    if len(list(_levels(document))) > _DEEPEST:
        raise ValueError(f"{path} nests its tables more than {_DEEPEST} deep")
    for key in document:
        checks.choice("a study's key", key, (*_SETTINGS, *_PARTS, "sweep"))

    parts = {}
    for role in (role for role in _PARTS if role in document):
        written = document[role]
        several = isinstance(written, list) and written and all(isinstance(one, dict) for one in written)
        parts[role] = [_value(role, one, path.parent) for one in (written if several else [written])]
    settings = {key: value for key, value in document.items() if key in _SETTINGS}
    for key in settings.keys() & {"tune", "robust_to"}:
        settings[key] = _axes(settings[key], path.parent, name=key)
    if isinstance(metrics := settings.get("metrics"), dict):
        settings["metrics"] = {name: _metric(one, path.parent) for name, one in metrics.items()}
    return Study(text, settings, parts, _axes(document.get("sweep", {}), path.parent))


def _levels(document: dict[str, Any]) -> Iterator[list[Any]]:
    """The values at each depth of nesting."""
    level: list[Any] = [document]
    while level:
        yield level
        containers = (
            one.values() if isinstance(one, dict) else one for one in level if isinstance(one, dict | list)
        )
        level = [value for container in containers for value in container]


def _axes(table: Any, folder: Path, prefix: str = "", name: str = "sweep") -> dict[str, Any]:
    if not isinstance(table, dict):
        checks.refuse(name, table, "a table of axes" if name == "sweep" else "a table of paths")
    axes: dict[str, Any] = {}
    for key, values in table.items():
        if key == "zip" and not prefix:
            axes[key] = [_axes(one, folder) for one in (values if isinstance(values, list) else [values])]
        elif isinstance(values, list):
            axes[prefix + key] = [_value(key.rpartition(".")[2], value, folder) for value in values]
        elif isinstance(values, dict) and "." not in key and not values.keys() & {"linear", "log"}:
            axes |= _axes(values, folder, f"{prefix}{key}.")  # TOML nests a dotted key that has no quotes.
        else:
            axes[prefix + key] = values
    return axes


def _renamed(axes: dict[str, Any], old: str, new: str) -> dict[str, Any]:
    renamed = {new if path == old else path: values for path, values in axes.items()}
    return renamed | ({"zip": [_renamed(one, old, new) for one in axes["zip"]]} if "zip" in axes else {})


def _value(name: str, written: Any, folder: Path) -> Any:
    """The Python value of what is written under this key."""
    if name in ("means", "rewards"):
        options = {"file": written} if isinstance(written, str) else written
        if isinstance(options, dict) and isinstance(options.get("file"), str):
            return _call(
                read_means if name == "means" else read_rewards,
                name,
                options | {"file": folder / options["file"]},
            )
    if not isinstance(written, dict):
        return written
    fields = dict(written)
    if name == "schedule" and fields.keys() == {"times"}:
        return fields["times"]
    if name == "rewards":
        return _call(RewardTable.adversary, name, fields).rewards
    if name not in _BASES and "kind" not in fields:
        return written
    kind = _class(name, fields.pop("kind", None), folder)
    if isinstance(file := fields.get("features"), str) and issubclass(kind, ClassificationArms):
        if not isinstance(label := fields.get("labels"), str):
            raise ValueError(f"[{name}] needs `labels`, the name of the column of {file} that holds them")
        dropped = list(map(str, np.ravel(fields.get("drop", []))))
        as_text = [*dropped, fields["incumbent"]] if isinstance(fields.get("incumbent"), str) else dropped
        fields["features"] = read_labelled(folder / file, label, as_text, fields.pop("decimal", None))
    return _call(kind, name, {key: _value(key, value, folder) for key, value in fields.items()})


def _metric(written: Any, folder: Path) -> Any:
    """A `Metric`'s table, or a function's `"module:name"`."""
    return (
        _imported("metrics", written, folder)
        if isinstance(written, str)
        else _value("metrics", written, folder)
    )


def _call(function: Callable[..., Any], name: str, fields: dict[str, Any]) -> Any:
    parameters = inspect.signature(function).parameters
    if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
        for key in fields.keys() - parameters.keys():
            allowed = "one of " + ", ".join(map(repr, parameters)) if parameters else "'kind' alone"
            checks.refuse(f"a key of [{name}]", key, allowed, checks.suggestion(key, parameters))
        for key, parameter in parameters.items():
            if (
                parameter.default is parameter.empty
                and key not in fields
                and parameter.kind != parameter.VAR_POSITIONAL
            ):
                raise ValueError(f"[{name}] needs `{key}`")
    try:
        return function(**fields)
    except ValueError as error:
        raise ValueError(f"[{name}] {error}") from None


def _built_in(base: type) -> dict[str, type]:
    exported = (getattr(bib_jax, name) for name in bib_jax.__all__ if name[0].isupper())
    classes = [cls for cls in exported if issubclass(cls, base) and not inspect.isabstract(cls)]
    return {kind_of(cls): cls for cls in classes if cls is not Wrapper}


def _class(name: str, kind: Any, folder: Path) -> type:
    base = _BASES.get(name, Part)
    if not (isinstance(kind, str) and ":" in kind):
        known = _built_in(base)
        short = {key.removesuffix(f"_{base.__name__.lower()}"): cls for key, cls in known.items()}
        if isinstance(kind, str) and kind in known:
            return known[kind]
        return short[checks.choice(f"the kind of [{name}]", kind, sorted(short))]
    found = _imported(name, kind, folder)
    if not (inspect.isclass(found) and issubclass(found, base) and not inspect.isabstract(found)):
        checks.refuse(
            f"the kind of [{name}]", kind, f"a subclass of bib_jax.{base.__name__} with all its methods"
        )
    return found


def _imported(name: str, kind: str, folder: Path) -> Any:
    module, _, attribute = kind.partition(":")
    if str(folder.resolve()) not in sys.path:
        sys.path.append(str(folder.resolve()))
    try:
        return getattr(importlib.import_module(module), attribute)
    except (ImportError, AttributeError, TypeError, ValueError, SyntaxError) as error:
        raise ValueError(f"cannot import the kind {kind!r} of [{name}]: {error}") from None
