"""A labelled table as a bandit."""

from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array

from bib_jax.environments.classification.features import prepared, without
from bib_jax.environments.classification.labels import numbered, numbered_guesses, separated
from bib_jax.environments.classification.order import refuse_order_of_time
from bib_jax.environments.stochastic import budget_field
from bib_jax.inputs import checks
from bib_jax.inputs.parts import field
from bib_jax.inputs.tables import as_frame, checked_table, once_per_table, sealed
from bib_jax.model.capabilities.baselines import HasCommonestClass
from bib_jax.model.context import Context, Tally
from bib_jax.model.feedback import Feedback
from bib_jax.model.problem import FEEDBACKS, Problem
from bib_jax.model.protocols import Environment
from bib_jax.numerics import random
from bib_jax.numerics.arms import one_hot
from bib_jax.numerics.precision import is_traced, real
from bib_jax.numerics.shuffle import shuffled
from bib_jax.numerics.trees import replace
from bib_jax.numerics.types import AnyArray, Key, PerArm, Scalar
from bib_jax.numerics.units import Magnitudes


class Case(eqx.Module):
    """The `label` of the row on show, the `mistakes` so far, and the `words` that choose a shuffled order.
    With an incumbent, also its `guess` for that row."""

    label: Array
    mistakes: Array
    words: random.Words | None
    guess: Array | None = None


def _checked_features(name: str, value: Any) -> Any:
    return checks.array(name, value, (2,)) if is_traced(value) else checked_table(name, value)


class ClassificationArms(Environment, HasCommonestClass):
    """Your own table as a contextual bandit. A round shows a row, and the arm of its label pays 1.

    Regret is the number of mistakes. By default each run takes the rows in a random order of its own, each at
    most once, so no model is scored on a row that it was fitted to. All runs share one copy of the table,
    which may have 10,000 columns and 10⁹ cells.

    Args:
        features: shape (rows, columns), as an array or a data frame.
        labels: one for each row, numbers or text; or the name of the frame's column that holds them.
        order: `"shuffled"`; `"given"`, for data that drifts; or `"random"`, which draws rows with
            replacement, and so treats the table as the whole population. If the rows seem to be in order of
            time, you must choose.
        feedback: `"bandit"` says only whether the guess was right. `"full"` shows the label, so with a
            `Batched` agent it is ordinary supervised retraining.
        prepare: standardise the numbers, fill their gaps with the mean, give each category an indicator, and
            add a column of ones. A column that numbers the rows is left out. Dates, free text and a copy of
            the labels are refused. If false, the features are used as they are.
        drop: columns to leave out.
        incumbent: the guesses of the model in service, one for each row, or the name of the column that holds
            them. Arm 0 then gives that guess, so `SafePlay` protects that model. It must not have been
            trained on these rows. Its guess is no feature, unless you add a copy of it to the features.
        check_labels: refuse labels that look like measurements, gaps, or two spellings of one class.
        budget: as for `Stationary`.

    Attributes:
        classes: the distinct labels, sorted. Arm i guesses `classes[i]`; or with an incumbent, arm i + 1
            does.
        labels, incumbent: each row's label and guess, as places in `classes`; shape (rows, 1).

    Examples:
        >>> table = bib.ClassificationArms([[0.5], [1.5]], ["dog", "cat"])
        >>> table.classes, table.features.tolist()
        (('cat', 'dog'), [[-1.0, 1.0], [1.0, 1.0]])
    """

    features: AnyArray = field(_checked_features)
    labels: AnyArray  # type: ignore[misc]
    classes: tuple[Any, ...] = eqx.field(static=True)  # type: ignore[misc]
    # With no default, the order is in every description. So no store can take one order for another.
    order: str = field(checks.choice, ("shuffled", "given", "random"), static=True)
    feedback: str = field(checks.choice, FEEDBACKS, default="bandit", static=True)
    budget: int | None = budget_field()
    incumbent: AnyArray | None = None

    def __init__(
        self,
        features: Any,
        labels: Any,
        order: str | None = None,
        feedback: str = "bandit",
        *,
        prepare: bool = True,
        drop: Any = (),
        incumbent: Any = None,
        check_labels: bool = True,
        budget: int | None = None,
    ) -> None:
        features, labels = separated(features, labels)
        codes, self.classes = numbered(labels, checks.flag("check_labels", check_labels))
        self.incumbent = None
        if incumbent is not None:
            features, guesses = separated(features, incumbent, "incumbent")
            self.incumbent = sealed(numbered_guesses(guesses, self.classes)[:, None])
        frame = None if is_traced(features) else as_frame("features", features)
        if frame is None and (checks.flag("prepare", prepare) or np.size(drop)):
            raise ValueError("traced features cannot be prepared, nor any dropped; pass prepare=False")
        _check_rows(len(codes), len(features))
        if order is None:
            refuse_order_of_time(frame, codes)
        if frame is not None:
            features = without(frame, drop)
            features = prepared(features, codes) if checks.flag("prepare", prepare) else features
        self.features, self.labels = features, sealed(codes[:, None])  # As a column, all runs share them.
        self.order, self.feedback, self.budget = "shuffled" if order is None else order, feedback, budget

    def validate(self) -> None:
        _check_rows(len(self.labels) if np.shape(self.labels)[1:] == (1,) else 0, len(self.features))
        if self.incumbent is not None:
            rows = len(self.incumbent) if np.shape(self.incumbent)[1:] == (1,) else 0
            _check_rows(rows, len(self.features), "the incumbent's guesses")

    @property
    def default_mean(self) -> float:
        """The share of the rows on which arm 0 is right."""
        return float(np.mean(np.asarray(self.labels) == (0 if self.incumbent is None else self.incumbent)))

    def default_range(self) -> tuple[float, float] | None:
        return None if is_traced(self.labels, self.incumbent) else (self.default_mean, self.default_mean)

    def check(self, horizon: int, budget: int) -> None:
        if self.order != "random" and horizon > len(self.features):
            advice = (
                '; order="random" draws rows again, but then scores a model on rows that it was fitted to'
            )
            checks.refuse("horizon", horizon, f"at most the table's {len(self.features):,} rows", advice)

    def commonest_class_mistakes(self, horizon: int) -> float:
        labels = np.asarray(self.labels)[: horizon if self.order == "given" else None, 0]
        return float(horizon * (1 - np.bincount(labels).max() / len(labels)))

    def problem(self, horizon: Scalar) -> Problem:
        return Problem(
            len(self.classes) + (self.incumbent is not None),
            horizon,
            "moving",
            self.feedback,
            "bernoulli",
            self.budget,
            one_arm_pays=self.incumbent is None,
            rows="given" if self.order == "given" else "random",
        )

    def init(self, key: Key) -> Case:
        words = random.words_of(random.fold(key, 0)) if self.order == "shuffled" else None
        return Case(jnp.int32(0), jnp.zeros((), int), words, None if self.incumbent is None else jnp.int32(0))

    def observe(self, state: Case, context: Context, key: Key) -> tuple[Case, Array]:
        row = random.integer_below(key, len(self.features)) if self.order == "random" else context.round - 1
        if state.words is not None:
            row = shuffled(row, len(self.features), state.words)
        # Fresh views, since JAX remembers a NumPy array at the first precision it met.
        label, features = (jnp.asarray(table[:])[row] for table in (self.labels, self.features))
        guess = None if self.incumbent is None else jnp.asarray(self.incumbent[:])[row, 0]
        return replace(state, label=label[0], guess=guess), real(features)

    def step(self, state: Case, context: Context, arm: Array, key: Key) -> tuple[Case, Feedback]:
        guess = arm if state.guess is None else jnp.where(arm == 0, state.guess, arm - 1)
        is_right = guess == state.label
        if self.feedback == "full":
            feedback = Feedback.full(arm, self.safety_rewards(state, context))
        else:
            feedback = Feedback.bandit(arm, context.problem.arms, real(is_right))
        return replace(state, mistakes=state.mistakes + (~is_right).astype(int)), feedback

    def regret(self, state: Case, tally: Tally) -> tuple[Array, Array]:
        return real(state.mistakes), jnp.zeros(())

    def safety_rewards(self, state: Case, context: Context) -> PerArm:
        pays = one_hot(state.label, len(self.classes))
        return real(pays if state.guess is None else jnp.append(state.guess == state.label, pays))

    def reward_range(self) -> tuple[float, float]:
        return 0.0, 1.0

    def magnitudes(self, horizon: int, budget: int) -> Magnitudes | None:
        return None if is_traced(self.features) else Magnitudes(1, 0, 1, features=_longest_row(self.features))


@once_per_table
def _longest_row(table: np.ndarray) -> float:
    return float(np.sqrt(np.einsum("ij,ij->i", table, table).max()))


def _check_rows(labels: int, rows: int, what: str = "labels") -> None:
    if labels != rows:
        checks.refuse(f"the number of {what}", labels, f"one for each of the {rows:,} rows of features")
