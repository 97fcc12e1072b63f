"""How a part says what it can do beyond single rounds, and the two capabilities of environments.

A class declares a capability by listing it among its bases. The declaration vouches for the class's
`round_methods`, so a subclass that overrides one of those has to list the capability again.
"""

import abc
import inspect
from collections.abc import Iterable
from typing import Any

import equinox as eqx
from jax import Array

from bib_jax.model.records import Context, Feedback
from bib_jax.numerics.types import Key, State


def defining_class(cls: type, name: str) -> type:
    """The class from which `cls` has this attribute."""
    return next(base for base in cls.__mro__ if name in vars(base))


def overridden(cls: type, base: type, names: Iterable[str]) -> list[str]:
    """Those of the methods `names` that `cls` does not take from `base`."""
    return [
        name
        for name in names
        if inspect.getattr_static(cls, name, None) is not inspect.getattr_static(base, name, None)
    ]


def why_undeclared(part: Any, capability: type) -> str | None:
    """None if the part has this capability. Otherwise, what is missing and how to declare it."""
    declarer = next((base for base in type(part).__mro__ if capability in base.__bases__), None)
    if declarer is None:
        name = capability.__name__
        how = f" (if it keeps the promises in that class's docstring, list bib_jax.{name} among its bases)"
        is_ours = type(part).__module__.startswith("bib_jax.")
        return f"{type(part).__name__} does not declare {name}{'' if is_ours else how}"
    return why_lapsed(part, declarer, capability)


def why_lapsed(part: Any, declarer: type, capability: type) -> str | None:
    """None if the part still plays a round as `declarer` does, else which methods it has changed."""
    if changed := overridden(type(part), declarer, part.round_methods):
        name = capability.__name__
        return (
            f"{type(part).__name__} overrides {', '.join(changed)}, so it does not inherit {name} "
            f"(if that still holds, list bib_jax.{name} among its bases)"
        )
    return None


def shows_features(environment: Any) -> bool:
    """Whether an environment has an `observe` of its own, besides that of the base class."""
    return sum("observe" in vars(base) for base in type(environment).__mro__) > 1


def why_features_forbid(environment: Any) -> str | None:
    """None unless the environment shows features, which may call for another arm in every round."""
    if shows_features(environment):
        return f"{type(environment).__name__} shows features, so each of its rounds must be played by itself"
    return None


class InformationClock(eqx.Module):
    """A capability of environments: a promise that observations are Gaussian, with the problem's variances.

    The information I of an estimate is its inverse variance. Under this promise an arm's score, I times its
    estimate, is a Brownian motion in I whose drift is the arm's mean. So information is the natural clock,
    and a schedule only sets how many rounds a unit of it costs. That is why `SuccessiveElimination` can
    leap, and why `expected_regret` has a formula.

    List it among the bases of an environment for which all of these hold:

    - `gaps` is defined and stays the same throughout a run, and choice regret is pulls × gaps;
    - an observation is the arm's mean plus Gaussian errors with `problem.variances(last_retraining)`;
    - `step` does not change the state.

    If they hold only for some parameters, also override `why_no_clock`, and call `super()` in it.

    Examples:
        >>> class Shifted(bib.ImprovableArms):
        ...     def step(self, state, context, arm, key):
        ...         state, feedback = super().step(state, context, arm, key)
        ...         return state, bib.Feedback.bandit(arm, self.arms, feedback.observation + 1)
        >>> Shifted([0.5, 0.4]).why_no_clock()
        'Shifted overrides step, so it does not inherit InformationClock ...'
        >>> class Vouched(Shifted, bib.InformationClock):
        ...     pass
        >>> print(Vouched([0.5, 0.4]).why_no_clock())
        None
    """


def why_no_clock(environment: Any) -> str | None:
    """The environment's own answer. A class may also declare the clock by just answering None."""
    reason = why_features_forbid(environment) or environment.why_no_clock()
    if reason or not why_undeclared(environment, InformationClock):
        return reason
    return why_lapsed(environment, defining_class(type(environment), "why_no_clock"), InformationClock)


class ManyRounds(eqx.Module):
    """A capability of environments: many rounds of one arm can be drawn at once. `Hold` needs it to leap.

    List it among the bases of an environment whose `step` does not change the state and does not depend on
    the round, and define `mean_of_rounds`. If it does either, also define `after_rounds`. The stochastic
    environments have it under Gaussian and Bernoulli noise.

    Examples:
        >>> environment, key = bib.Stationary([0.5, 0.4]), jax.random.key(0)
        >>> context = bib.Context.start(environment.problem(10**8))
        >>> feedback = environment.mean_of_rounds(environment.init(key), context, 1, 10**8, key)
        >>> print(f"{feedback.observation:.3f}")
        0.400
    """

    @abc.abstractmethod
    def mean_of_rounds(self, state: State, context: Context, arm: Array, rounds: Array, key: Key) -> Feedback:
        """The feedback of `rounds` pulls of `arm` within one epoch, averaged. `rounds` is at least 1.

        Also set its `spread` if agents and rules should be able to measure the noise.
        """

    def after_rounds(self, state: State, context: Context, arm: Array, rounds: Any) -> State:
        """The state after those pulls, from `context.round` on. `rounds` is an integer.

        `regret` may then be asked about any of those rounds, for a checkpoint.
        """
        return state

    def why_no_many_rounds(self) -> str | None:
        """None, or the reason why `mean_of_rounds` is not exact for these parameters."""
        return None


def moves_in_leaps(environment: Any) -> bool:
    """Whether it has an `after_rounds` of its own, so that the order of the pulls matters."""
    return isinstance(environment, ManyRounds) and bool(
        overridden(type(environment), ManyRounds, ["after_rounds"])
    )


def why_no_many_rounds(environment: Any) -> str | None:
    """None if the environment can draw many rounds at once, else what is missing."""
    reason = why_features_forbid(environment) or why_undeclared(environment, ManyRounds)
    return reason or environment.why_no_many_rounds()
