"""A labelled table as a bandit."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from bib_jax.environments.stochastic import budget_field
from bib_jax.model import checks, limits
from bib_jax.model.parts import field
from bib_jax.model.protocols import Environment
from bib_jax.model.records import FEEDBACKS, Context, Feedback, Problem, Tally
from bib_jax.model.tables import checked_table, once_per_table, sealed
from bib_jax.numerics import random
from bib_jax.numerics.arms import one_hot
from bib_jax.numerics.precision import is_traced, real
from bib_jax.numerics.types import AnyArray, Key, PerArm, Scalar


class Case(eqx.Module):
    """The `label` of the row on show, and the `mistakes` so far."""

    label: Array
    mistakes: Array


def _checked_features(name: str, value: Any) -> Any:
    return checks.array(name, value, (2,)) if is_traced(value) else checked_table(name, value)


class ClassificationArms(Environment):
    """Your own table as a contextual bandit. A round shows a row, and the arm of its label pays 1.

    Regret is the number of mistakes. All runs share one copy of the table, which may have 10,000 columns and
    10⁹ cells. Features are used as they are given, so standardise them and add a column of ones yourself.

    Args:
        features: numbers of shape (rows, d), as an array or a data frame.
        labels: one for each row, numbers or text; or the name of the frame's column that holds them.
        order: `"random"` draws rows with replacement. `"given"` takes them in turn, for data that drifts.
        feedback: `"bandit"` says only whether the guess was right. `"full"` shows the label, so with a
            `Batched` agent it is ordinary supervised retraining.
        budget: as for `Stationary`.

    Attributes:
        classes: the distinct labels, sorted. Arm i guesses `classes[i]`.
        labels: each row's right arm, shape (rows, 1).

    Examples:
        >>> bib.ClassificationArms([[0.5], [1.5], [0.4]], ["dog", "cat", "dog"]).classes
        ('cat', 'dog')
    """

    features: AnyArray = field(_checked_features)
    labels: AnyArray  # type: ignore[misc]
    classes: tuple[Any, ...] = eqx.field(static=True)  # type: ignore[misc]
    order: str = field(checks.choice, ("random", "given"), default="random", static=True)
    feedback: str = field(checks.choice, FEEDBACKS, default="bandit", static=True)
    budget: int | None = budget_field()

    def __init__(
        self,
        features: Any,
        labels: Any,
        order: str = "random",
        feedback: str = "bandit",
        *,
        budget: int | None = None,
    ) -> None:
        self.features, labels = _separated(features, labels)
        self.labels, self.classes = _numbered(labels)
        self.order, self.feedback, self.budget = order, feedback, budget

    def validate(self) -> None:
        if getattr(self.labels, "shape", None) != (len(self.features), 1):
            allowed = f"one for each of the {len(self.features):,} rows of features"
            checks.refuse("the number of labels", len(self.labels), allowed)

    def check(self, horizon: int, budget: int) -> None:
        if self.order == "given" and horizon > len(self.features):
            checks.refuse(
                "horizon", horizon, f"at most the table's {len(self.features):,} rows, with order='given'"
            )

    def problem(self, horizon: Scalar) -> Problem:
        return Problem(len(self.classes), horizon, "moving", self.feedback, "bernoulli", self.budget)

    def init(self, key: Key) -> Case:
        return Case(jnp.int32(0), jnp.zeros((), int))

    def observe(self, state: Case, context: Context, key: Key) -> tuple[Case, Array]:
        row = context.round - 1 if self.order == "given" else random.integer_below(key, len(self.features))
        # Fresh views, since JAX remembers a NumPy array at the first precision it met.
        label, features = (jnp.asarray(table[:])[row] for table in (self.labels, self.features))
        return Case(label[0], state.mistakes), real(features)

    def step(self, state: Case, context: Context, arm: Array, key: Key) -> tuple[Case, Feedback]:
        is_right = arm == state.label
        if self.feedback == "full":
            feedback = Feedback.full(arm, self.safety_rewards(state, context))
        else:
            feedback = Feedback.bandit(arm, len(self.classes), real(is_right))
        return Case(state.label, state.mistakes + (~is_right).astype(int)), feedback

    def regret(self, state: Case, tally: Tally) -> tuple[Array, Array]:
        return real(state.mistakes), jnp.zeros(())

    def safety_rewards(self, state: Case, context: Context) -> PerArm:
        return real(one_hot(state.label, len(self.classes)))

    def reward_range(self) -> tuple[float, float]:
        return 0.0, 1.0

    def feature_size(self) -> float | None:
        return None if is_traced(self.features) else _longest_row(self.features)


@once_per_table
def _longest_row(table: np.ndarray) -> float:
    return float(np.sqrt(np.einsum("ij,ij->i", table, table).max()))


def _separated(features: Any, labels: Any) -> tuple[Any, Any]:
    """The features and the labels, also if those are named as a column of the same frame."""
    import pandas as pd

    if not isinstance(labels, str):
        both_have_rows = isinstance(features, pd.DataFrame) and isinstance(labels, pd.Series | pd.DataFrame)
        if both_have_rows and len(labels) == len(features) and not features.index.equals(labels.index):
            raise ValueError(
                "features and labels differ in their index; to pair them by place, use to_numpy()"
            )
        return features, labels
    if not isinstance(features, pd.DataFrame):
        checks.refuse("features", features, "a data frame, if `labels` names a column")
    checks.choice("the column of labels", labels, map(str, features.columns))
    if (count := list(features.columns).count(labels)) > 1:
        raise ValueError(f"{count} columns are named {labels!r}; rename or drop all but one")
    return features.drop(columns=labels), features[labels]


def _numbered(labels: Any) -> tuple[np.ndarray, tuple[Any, ...]]:
    """Each label's place among the sorted distinct ones, as a column so that all runs share it; and those."""
    import pandas as pd

    if is_traced(labels) or np.ndim(labels) not in (1, 2) or np.shape(labels)[1:] not in ((), (1,)):
        checks.refuse("labels", labels, "a concrete list with one label for each row, or a column's name")
    column = pd.DataFrame(np.asarray(labels) if isinstance(labels, jax.Array) else labels).iloc[:, 0]
    if (is_bad := column.isna() | column.isin([np.inf, -np.inf, ""])).any():
        raise ValueError(
            f"the label at row {is_bad.idxmax()} is missing or infinite; fill it in, or drop the row"
        )
    codes, classes = pd.factorize(column, sort=True)
    if len(classes) > limits.MAX_ARMS:
        checks.refuse("the number of distinct labels", len(classes), f"at most {limits.MAX_ARMS:,}")
    if classes.dtype.kind == "f" and (classes % 1).any() and len(classes) > max(len(codes) / 2, 20):
        raise ValueError(
            f"the labels look like measurements, not classes: {len(classes):,} distinct real numbers in "
            f"{len(codes):,} rows. Group them into classes, as pandas.qcut does"
        )
    plain = (one if isinstance(one, str | int | float) else str(one) for one in classes.tolist())
    return sealed(codes.astype(np.int32)[:, None]), tuple(plain)
