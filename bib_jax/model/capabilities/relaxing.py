"""The capability to give expected regret as a differentiable function of real-valued retraining times."""

import abc
from typing import Any, ClassVar, Self, cast

import equinox as eqx
import jax.numpy as jnp
from jax import Array, lax

from bib_jax.model.capabilities.declarations import why_undeclared
from bib_jax.model.capabilities.information_clock import why_no_clock
from bib_jax.model.problem import Problem
from bib_jax.model.protocols import Agent, Environment
from bib_jax.numerics.types import Key, Scalar
from bib_jax.numerics.units import standard_unit


class Instances(eqx.Module):
    """The bandits over which a relaxation averages.

    Attributes:
        gaps: each arm's distance from the best mean, shape (samples, arms).
        keys: one for each sample, for a relaxation that draws; shape (samples,).
        gap_scale: about the scale at which the relaxation will be called.
        identical: whether all samples have the same gaps, as they do without a prior. It is static.
        means: each arm's mean, shape (samples, arms), for a relaxation that samples runs; otherwise None.

    Examples:
        >>> keys = jax.random.split(jax.random.key(0), 1)
        >>> bib.Instances(jnp.array([[0.0, 0.5]]), keys).gaps.shape
        (1, 2)
    """

    gaps: Array
    keys: Key
    gap_scale: Scalar = 1.0
    identical: bool = eqx.field(static=True, default=False)
    means: Any = None

    def unit(self, problem: Problem) -> Array:
        """A unit of reward in which neither the variances nor these gaps overflow."""
        size = jnp.maximum(problem.spread, 2**-12 * self.gap_scale * self.gaps.max())
        return standard_unit(lax.stop_gradient(size))  # type: ignore[return-value]


class Relaxation(eqx.Module):
    """An agent's expected choice regret, as a differentiable function. `Relaxing.relaxation` returns one.

    Its fields hold whatever depends on neither the times nor the gap scale, so that is computed only once.
    A subclass defines `__call__`.

    Examples:
        >>> class OfRandomPlay(bib.Relaxation):
        ...     mean_gap: float
        ...
        ...     def __call__(self, problem, times, gap_scale):
        ...         return problem.horizon * gap_scale * self.mean_gap, times
        >>> OfRandomPlay(0.25)(bib.Problem(arms=2, horizon=100), jnp.array([10.0]), 1.0)[0]
        25.0
    """

    @abc.abstractmethod
    def __call__(self, problem: Problem, times: Array, gap_scale: Scalar) -> tuple[Array, Array]:
        """The expected choice regret, and the expected rounds of the retrainings.

        Args:
            problem: what the agent knows.
            times: the planned times, in order, shape (retrainings,). T + 1 or more means never.
            gap_scale: a factor on every gap.

        Returns:
            A scalar, and an array of the shape of `times`, from which the environment computes the delay.
        """

    def thinned(self) -> Self:
        """A cheaper, rougher version, for scanning many gap scales."""
        return self

    def holds(self, problem: Problem, times: Array, gap_scale: Scalar) -> bool | Array:
        """Whether it is near the truth at these arguments. Where it is not, `expected_regret` refuses."""
        return True


class Relaxing(eqx.Module):
    """A capability of agents: a formula for expected regret that has gradients in the retraining times.

    It gives the agent `expected_regret`, and lets `optimize_schedule` search without simulating. List it
    among an agent's bases, and define `relaxation`. `testing.check_agent` compares it with simulated runs.

    Examples:
        >>> class OfRandomPlay(bib.Relaxation):
        ...     mean_gap: jax.Array
        ...
        ...     def __call__(self, problem, times, gap_scale):
        ...         return problem.horizon * gap_scale * self.mean_gap, times
        >>> class RandomPlay(bib.UCB, bib.Relaxing):
        ...     def act(self, state, context, key):
        ...         return state, bib.argmax(jnp.zeros(context.problem.arms), key)
        ...
        ...     def relaxation(self, problem, instances):
        ...         return OfRandomPlay(instances.gaps.mean())
        >>> float(bib.expected_regret(bib.ImprovableArms([1, 0]), RandomPlay(), [10], 100))
        50.0
    """

    relaxation_is_exact: ClassVar[bool] = False
    """Whether it is the exact expectation at whole times, without sampling. Schedules are then scored by it,
    and not by simulation."""
    relaxation_is_tunable: ClassVar[bool] = False
    """Whether it also has gradients in the agent's own numbers. `tune` then follows those, and simulates
    nothing until the end."""
    relaxation_samples_runs: ClassVar[bool] = False
    """Whether it averages whole runs, and so is given their means. A search then takes more samples and fewer
    steps, and `train_agent` can descend it."""

    @abc.abstractmethod
    def relaxation(self, problem: Problem, instances: Instances) -> Relaxation:
        """The expected regret, averaged over these instances. Numbers may be tracers."""

    def why_no_relaxation(self, environment: Environment, problem: Problem) -> str | None:
        """None if the relaxation holds there, else the reason. By default it needs the `InformationClock`."""
        return why_no_clock(environment)

    def why_relaxation_is_rough(self, problem: Problem) -> str | None:
        """None, or why it is a poor guide for these parameters. The optimiser then simulates instead."""
        return None


def why_no_relaxation(environment: Environment, agent: Agent, problem: Problem) -> str | None:
    """None if this pair has a relaxation, else what is missing."""
    if agent.traits.can_stop:
        return f"{type(agent).__name__} can stop, and a relaxation is of all the rounds"
    return why_undeclared(agent, Relaxing) or cast(Relaxing, agent).why_no_relaxation(environment, problem)
