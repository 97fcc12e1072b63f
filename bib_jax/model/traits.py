"""What an agent says of itself, in one record."""

import dataclasses
import difflib
from collections.abc import Callable, Mapping
from typing import Any, Self

from bib_jax.numerics.types import Scalar


@dataclasses.dataclass(frozen=True)
class Traits:
    """The properties of an agent, together with those of every agent that it wraps.

    To state a property, override `Agent.traits` and return `super().traits.changed(...)`. Any name will do,
    so a property of your own needs no change to this class. A wrapper lists in `refuses` the properties that
    its inner agent must not have, and is then checked when it is made.

    Attributes:
        waits_for_plan: it retrains only when the plan says that a retraining is due.
        retrains_when_due: it wants every planned retraining, even if it also picks times of its own.
        can_stop: it may end a run early, as `Stopping` describes.
        promised_loss: the share of arm 0's reward that its safety budget allows it to lose.
        keeps_promise: it has a promise of safety, which needs it to count every round that is played.
        guards: it may play arm 0 in place of its inner agent's choice, and keeps count of that as it acts.
        favours_an_arm: it treats the arms differently before it has any data, or is told a mean.
        delay: how many rounds late its feedback arrives. A schedule rule gets the feedback equally late.
        batched: it learns only when it retrains.
        stores_rows: it keeps every row until it retrains, and so needs `Problem.rows_needed`.
        holds: it plays each arm that it picks for many rounds.
        restarts: it forgets all that it has learned at each retraining.
        wraps: it is a wrapper.
        weighs_epochs: its `retrain` only changes the weight that it gives to new observations.
        retrains_its_data: its `retrain` may change its stored observations in some other way.
        needs_prompt_feedback: why it cannot learn from late feedback; or empty, if it has `LateFeedback`.
        needs_single_rounds: why it cannot learn from a mean of rounds; or empty, with `AveragedFeedback`.
        nan_means: what is wrong if a run gives NaN. If it is known, host functions raise it as an error.
        review_plan: a function of the environment, the problem and the plan that may warn about them.
        refuses: for each property that a wrapper's inner agent must not have, the reason why not.
        own: the properties that are not fields of this class, by name.

    Examples:
        >>> class Forgetful(bib.Wrapper):
        ...     @property
        ...     def traits(self):
        ...         refuses = {"batched": "it would lose a batch"}
        ...         return super().traits.changed(forgetful=True, refuses=refuses)
        >>> bib.Restart(Forgetful(bib.UCB())).traits.get("forgetful")
        True
        >>> Forgetful(bib.BatchedElimination())
        Traceback (most recent call last):
        ValueError: Forgetful cannot wrap BatchedElimination: it would lose a batch.
    """

    waits_for_plan: bool = True
    retrains_when_due: bool = False
    can_stop: bool = False
    promised_loss: Scalar = 0.0
    keeps_promise: bool = False
    guards: bool = False
    favours_an_arm: bool = False
    delay: int = 0
    batched: bool = False
    stores_rows: bool = False
    holds: bool = False
    restarts: bool = False
    wraps: bool = False
    weighs_epochs: bool = False
    retrains_its_data: bool | str = False
    needs_prompt_feedback: str = ""
    needs_single_rounds: str = ""
    nan_means: str = ""
    review_plan: Callable[..., None] | None = None
    refuses: Mapping[str, str] = dataclasses.field(default_factory=dict)
    own: Mapping[str, Any] = dataclasses.field(default_factory=dict)

    def changed(self, **values: Any) -> Self:
        """A copy with these properties set. New refusals are added to those that are there."""
        if not isinstance(values.get("refuses", {}), Mapping):
            raise ValueError("refuses must map the name of each property to the reason for refusing it")
        for name in [*values, *values.get("refuses", ())]:
            _refuse_misspelling(name)
        fields = {name: value for name, value in values.items() if name in _FIELDS}
        fields["own"] = {**self.own, **{name: value for name, value in values.items() if name not in _FIELDS}}
        fields["refuses"] = {**self.refuses, **values.get("refuses", {})}
        return dataclasses.replace(self, **fields)

    def get(self, name: str) -> Any:
        """The value of any property, your own included; or None, if no agent has stated it."""
        return getattr(self, name) if name in _FIELDS else self.own.get(name)

    def prompt_because(self, reason: str) -> Self:
        """With this reason for needing prompt feedback, unless a subclass has declared `LateFeedback`."""
        return self.changed(needs_prompt_feedback=self.needs_prompt_feedback and reason)


_FIELDS = [spec.name for spec in dataclasses.fields(Traits)]


def _refuse_misspelling(name: str) -> None:
    """A misspelt field would pass for a property of the user's own, and so do nothing."""
    if name not in _FIELDS and (close := difflib.get_close_matches(name, _FIELDS, n=1, cutoff=0.85)):
        raise ValueError(
            f"the property {name!r} is nearly {close[0]!r}; correct it, or rename your own property"
        )
