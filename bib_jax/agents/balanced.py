"""What Algorithms 2 and 3 share: beliefs, and the estimator for arms that are observed equally often."""

from typing import ClassVar, Self

import equinox as eqx
import jax.numpy as jnp
from jax import Array

from bib_jax.inputs import checks
from bib_jax.inputs.parts import field
from bib_jax.memory.estimators import Pooled
from bib_jax.model.problem import Problem, Variances
from bib_jax.model.profiles import PowerLaw, on_same_clock
from bib_jax.model.protocols import Agent
from bib_jax.numerics.precision import is_traced, real
from bib_jax.numerics.trees import replace
from bib_jax.numerics.types import PerArm, Scalar


class BalancedEstimator(eqx.Module):
    """`WeightedEstimator` for arms that share one `count` in each epoch, and so one information.

    Only differences between such estimates matter. So callers subtract from each loop of observations
    a common reference, which keeps the means near 0, where float32 is finest. Information is in the problem's
    standard unit, and estimates are in the unit of the rewards.
    """

    past: Pooled
    means: PerArm
    count: Array
    variances: Variances

    @classmethod
    def empty(cls, problem: Problem) -> Self:
        zeros = jnp.zeros(problem.arms)
        return cls(Pooled(zeros, jnp.zeros(())), zeros, jnp.zeros((), int), problem.standard_variances(0))

    def next_epoch(self, past: Pooled, variances: Variances) -> Self:
        return type(self)(past, jnp.zeros_like(self.means), jnp.zeros_like(self.count), variances)

    def observe(self, seen: bool | PerArm, observations: Array, loops: int | Array = 1) -> Self:
        """Take the `seen` arms' observations of the loop under way, or their means over several `loops`."""
        means = self.means + (observations - self.means) * (real(loops) / (real(self.count) + real(loops)))
        return replace(self, means=jnp.where(seen, means, self.means))

    def counted(self, complete: int | Array) -> Self:
        """Count the loops that are `complete`."""
        return replace(self, count=self.count + jnp.asarray(complete, dtype=int))

    @property
    def pooled(self) -> Pooled:
        """The estimates; valid only between loops."""
        return self.past.including(self.means, self.variances.information(self.count))


class BelievingAgent(Agent):
    """An agent that takes σ, φ and α from the problem unless it is given its own."""

    round_methods: ClassVar[tuple[str, ...]] = (*Agent.round_methods, "believed")

    sigma: Scalar | None = field(checks.number, 0, default=None, kw_only=True)
    phi: Scalar | None = field(checks.number, 0, default=None, kw_only=True)
    alpha: Scalar | None = field(checks.number, 0, 1, default=None, kw_only=True)

    def believed(self, problem: Problem) -> Problem:
        """The problem as this agent takes it to be."""
        profile = None if self.alpha is None else on_same_clock(PowerLaw(self.alpha), problem.profile)
        beliefs = {"sigma": self.sigma, "phi": self.phi, "profile": profile}
        return replace(problem, **{name: value for name, value in beliefs.items() if value is not None})

    def why_mistaken(self, problem: Problem) -> str | None:
        """None if the agent's beliefs are known to be true, else the first that may not be."""
        alpha = problem.profile.alpha if isinstance(problem.profile, PowerLaw) else None
        for name, truth in {"sigma": problem.sigma, "phi": problem.phi, "alpha": alpha}.items():
            belief = getattr(self, name)
            if belief is not None and (is_traced(belief, truth) or belief != truth):
                return f"the agent's σ, φ and α must equal the environment's, but it has its own {name}"
        return None
