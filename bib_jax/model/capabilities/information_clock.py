"""The capability of an environment whose observations are Gaussian, with known variances."""

from typing import Any

import equinox as eqx

from bib_jax.model.capabilities.declarations import (
    defining_class,
    why_features_forbid,
    why_lapsed,
    why_undeclared,
)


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

    def why_no_clock(self) -> str | None:
        """None if these promises hold for the environment's parameters; otherwise, the reason why not."""
        return why_undeclared(self, InformationClock)


def why_no_clock(environment: Any) -> str | None:
    """The environment's own answer. A class may also declare the clock just by answering None."""
    undeclared = why_undeclared(environment, InformationClock)
    if not hasattr(environment, "why_no_clock"):
        return undeclared
    reason = why_features_forbid(environment) or environment.why_no_clock()
    if reason or not undeclared:
        return reason
    return why_lapsed(environment, defining_class(type(environment), "why_no_clock"), InformationClock)
