"""What each release changed that matters to a store which an earlier one began."""

import dataclasses
import functools
from collections.abc import Iterator
from typing import Any, NamedTuple

from packaging.version import Version

from bib_jax.agents.conservative import BudgetFirst, UnbalancedMOSS
from bib_jax.agents.forgetting import Discounted
from bib_jax.agents.guard import ConservativeGuard
from bib_jax.agents.hold import Hold
from bib_jax.agents.linear.agents import LinearAgent
from bib_jax.agents.safe_play import SafePlay
from bib_jax.environments.classification.arms import ClassificationArms
from bib_jax.environments.table import RewardTable
from bib_jax.inputs.parts import Part, set_fields
from bib_jax.schedules.detector import ChangeDetector
from bib_jax.simulation.experiment import Experiment
from bib_jax.sweeps.descriptions import Fields


class Change(NamedTuple):
    """Since this `version`, some points that have one of these `parts` follow another law.

    Which of them do is found by making their stored runs again. `former` has any fields whose default
    changed, each with the value that it had.
    """

    version: str
    parts: tuple[type, ...]
    what: str
    former: tuple[tuple[str, Any], ...] = ()

    def concerns(self, experiment: Experiment) -> bool:
        """Whether the experiment has such a part."""
        given = experiment.environment, experiment.agent, experiment.rule
        return any(isinstance(part, self.parts) for one in given for part in _parts_in(one))


CHANGES = (
    Change("0.3.0", (LinearAgent,), "a linear agent's default width is the noise's scale", (("width", 1.0),)),
    Change("0.3.0", (RewardTable,), "a table of rewards declares its own noise", (("sigma", 1.0),)),
    Change("0.3.0", (BudgetFirst, UnbalancedMOSS), "the conservative baselines allow for the noise's scale"),
    Change("0.3.0", (ChangeDetector,), "the detector fits batched agents, and has fewer false alarms"),
    Change("0.3.0", (ClassificationArms,), "a table is shuffled and prepared", (("order", "random"),)),
    Change("0.3.0", (Discounted,), "a discount gives no NaN"),
    Change("0.3.0", (ConservativeGuard, SafePlay), "the guards have other bounds"),
    Change("0.3.0", (Hold,), "a hold inside another wrapper ends at the next retraining"),
)


def release_of(header: dict[str, Any]) -> Version:
    """The release that began a store, or wrote a part."""
    return Version(header["versions"]["bib_jax"])


def changes_since(manifest: dict[str, Any]) -> list[Change]:
    """Those that came after the store was begun."""
    return [change for change in CHANGES if Version(change.version) > release_of(manifest)]


def former_contents(manifest: dict[str, Any]) -> list[Fields]:
    """The other ways in which the store may have told a part's content from its defaults."""
    changes = changes_since(manifest)

    def less_former_defaults(module: Any) -> dict[str, Any]:
        former = dict(pair for one in changes if isinstance(module, one.parts) for pair in one.former)
        fields = set_fields(module).items()
        return {name: value for name, value in fields if name not in former or value != former[name]}

    # The first release also counted as content any default that was a tuple, an array or a part.
    return [less_former_defaults, functools.partial(set_fields, simple_defaults_only=True)] if changes else []


def _parts_in(value: Any) -> Iterator[Part]:
    if isinstance(value, Part):
        yield value
        for spec in dataclasses.fields(value):
            yield from _parts_in(getattr(value, spec.name))
