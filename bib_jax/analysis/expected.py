"""Expected regret as a differentiable function: of real-valued retraining times, or of a policy's weights."""

from collections.abc import Callable
from typing import Any, Self, cast

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from bib_jax.analysis.policy_gradient import DEFAULT_SAMPLES, check_policy_memory, policy_regret
from bib_jax.backends.retracing import retraced
from bib_jax.inputs import checks
from bib_jax.model.capabilities.policy import Policy, why_no_policy
from bib_jax.model.capabilities.relaxing import Instances, Relaxation, Relaxing, why_no_relaxation
from bib_jax.model.context import Context, Tally
from bib_jax.model.protocols import Agent, Environment
from bib_jax.numerics import random
from bib_jax.numerics.gradients import nan_with
from bib_jax.numerics.precision import is_traced
from bib_jax.numerics.sharding import allows_sharding
from bib_jax.numerics.trees import Split, replace
from bib_jax.numerics.types import Key, Scalar, State
from bib_jax.simulation.costs import check_memory, relaxation_bytes
from bib_jax.simulation.experiment import Experiment
from bib_jax.simulation.streams import run_key

_SAMPLED_RUNS = 4096


class RelaxedRegret(eqx.Module):
    """Expected regret at any times and gap scale: the agent's relaxation, plus the environment's delay."""

    environment: Environment
    state: State
    relaxation: Relaxation
    horizon: Scalar
    budget: int = eqx.field(static=True)

    @classmethod
    def of(
        cls,
        environment: Environment,
        agent: Any,
        budget: int,
        horizon: Scalar,
        key: Key,
        samples: int,
        gap_scale: Scalar = 1.0,
    ) -> Self:
        """For a pair that has a relaxation, averaged over `samples` instances."""
        keys = jax.vmap(random.fold, (None, 0))(key, jnp.arange(samples))
        gaps = jax.vmap(lambda key: environment.gaps(environment.init(key)))(keys)
        problem, means = environment.problem(horizon), None
        if agent.relaxation_samples_runs:
            context = Context.start(problem)
            means = jax.vmap(lambda key: environment.safety_rewards(environment.init(key), context))(keys)
        relaxation = agent.relaxation(problem, Instances(gaps, keys, gap_scale, environment.scalable, means))
        return cls(environment, environment.init(key), relaxation, horizon, budget)

    def thinned(self) -> Self:
        """A cheaper, rougher version."""
        return replace(self, relaxation=self.relaxation.thinned())

    def __call__(self, times: Array, gap_scale: Scalar = 1.0) -> Array:
        problem = self.environment.problem(self.horizon)
        choice, retrain_times = self.relaxation(problem, times, gap_scale)
        unspent = jnp.full(self.budget - len(times), self.horizon + 1.0)
        tally = Tally(
            jnp.asarray(self.horizon), jnp.zeros(problem.arms), jnp.concatenate([retrain_times, unspent])
        )
        _, delay = self.environment.regret(self.state, tally)
        return choice + delay


def default_samples(arms: int, draws: int) -> int:
    """Enough samples for about this many draws over all arms."""
    return max(4, min(draws // 4, draws // arms))


@allows_sharding
def expected_regret(
    environment: Environment,
    agent: Agent,
    times: Any,
    horizon: Scalar,
    *,
    gap_scale: Scalar = 1.0,
    key: Key | None = None,
    samples: int | None = None,
) -> Array:
    """Expected regret as a pure, differentiable function. A gradient that it lacks raises an error.

    For an agent that declares `Relaxing`, it is a formula whose cost does not grow with the horizon. For
    `FollowTheLeader` the value is exact at whole times. For `SuccessiveElimination` it is sampled, and
    approximates whole loops by real numbers. Where that would be rough, for a radius under 4 or arms that
    fall within a few pulls, it refuses; under `jit` it gives NaN. For both, the noise must be Gaussian, and
    the agent's σ, φ and α must equal the environment's.

    It is differentiable in the times, `gap_scale`, and the environment's `alpha`, `sigma`, `phi`,
    `increments` and `profile`; for `FollowTheLeader` also in each mean.

    For an `Allocator` inside `Batched`, it is the mean of `samples` runs in which a batch's pulls are real
    numbers and its rewards are normal. It is differentiable in the times, the agent's numbers, the means, σ
    and a prior's numbers. It refuses a retraining that has under one pull of each arm to go on, or under two
    expected successes.

    For a `SoftmaxAgent`, in any environment, it is the mean regret of `samples` runs. Its gradient in the
    agent's numbers is an unbiased estimate, by the policy gradient theorem.

    Args:
        environment: the bandit. With a prior, the mean over `samples` of its instances.
        agent: the algorithm.
        times: real-valued retraining times of shape (retrainings,), or a schedule.
        horizon: the number of rounds. It may be traced, except for a policy.
        gap_scale: multiplies every gap.
        key: for the samples; by default a fixed one, so that the function is deterministic. To train a
            policy, use a new one at each step.
        samples: by default 512 runs of a policy, or 4,096 of an allocator. For a formula it is about 4,096
            divided by the number of arms.

    Examples:
        >>> environment = bib.ImprovableArms([0.5], increments=0.1, feedback="full")
        >>> regret = lambda times: bib.expected_regret(environment, bib.FollowTheLeader(), times, 1000)
        >>> print(f"{jax.grad(regret)(jnp.array([50.0]))[0]:.2f}")  # Each round of delay loses the increment.
        0.10
    """
    is_sampled = isinstance(agent, Policy) and not isinstance(agent, Relaxing)
    experiment = Experiment.of(environment, agent, times, horizon, traced_horizon=not is_sampled)
    gap_scale = checks.number("gap_scale", gap_scale, 0, above=True)
    samples = None if samples is None else checks.integer("samples", samples, 1, 10**6)
    if is_sampled:
        key = run_key(0, 0) if key is None else key
        regret = _sampled(experiment, gap_scale, key, samples or DEFAULT_SAMPLES)
        return nan_with(experiment.nan_if_out_of_range(regret), gap_scale)
    return by_formula("expected_regret", experiment, _at_scale, gap_scale, key, samples, gap_scale)


def by_formula(
    name: str,
    experiment: Experiment,
    formula: Callable[[RelaxedRegret, Array, Array], tuple[Array, Array]],
    argument: Scalar,
    key: Key | None,
    samples: int | None = None,
    gap_scale: Scalar = 1.0,
) -> Array:
    """The value of `formula(relaxed, times, argument)`, for the public function of this `name`. The formula
    also gives the gap scale that decided it. Where the relaxation does not hold, there is an error or NaN."""
    environment, agent, problem = experiment.environment, experiment.agent, experiment.problem
    if reason := why_no_relaxation(environment, agent, problem):
        raise ValueError(f"{name} has no formula here: {reason}; use smoothed_regret")
    if reason := cast(Relaxing, agent).why_relaxation_is_rough(problem):
        raise ValueError(f"{name} has no formula {reason}; use smoothed_regret")
    experiment.check_pure_gaps()
    samples_runs = cast(Relaxing, agent).relaxation_samples_runs
    samples = samples or (_SAMPLED_RUNS if samples_runs else default_samples(problem.arms, 4096))
    key = run_key(0, 0) if key is None else key
    check_memory(f"{samples:,} samples", relaxation_bytes(experiment, samples), "ask for fewer")
    times, horizon = experiment.fixed_times(), checks.real_horizon(experiment.horizon)
    parts, static = (environment.centered(), Split.of(agent)), (formula, experiment.budget, samples)
    regret, holds = _evaluate(*parts, times, horizon, gap_scale, argument, key, *static)
    if not is_traced(holds) and not holds:
        raise ValueError(
            f"{name} has no formula here, since single rounds matter too much, as when arms fall within a "
            "few pulls, or a retraining has only a few successes to go on; use smoothed_regret"
        )
    if agent.traits.nan_means and not is_traced(regret) and jnp.isnan(regret):
        raise ValueError(agent.traits.nan_means)
    return nan_with(checks.nan_unless(holds, regret), (environment, agent, times, horizon, argument))


def _at_scale(relaxed: RelaxedRegret, times: Array, gap_scale: Array) -> tuple[Array, Array]:
    return relaxed(times, gap_scale), gap_scale


def _sampled(experiment: Experiment, gap_scale: Scalar, key: Key, samples: int) -> Array:
    if reason := why_no_policy(experiment.agent):
        raise ValueError(f"expected_regret has no policy gradient here: {reason}; use smoothed_regret")
    if is_traced(gap_scale) or gap_scale != 1:
        experiment.environment.scaled(1.0)  # It says why, if the gaps cannot be scaled.
    experiment.check_pure_runs()
    setup = replace(experiment.setup, gap_scale=gap_scale)
    check_policy_memory(setup, experiment.horizon, samples)
    return policy_regret(setup, experiment.horizon, key, samples)


@retraced(static=(7, 8, 9))
def _evaluate(
    environment: Environment,
    agent: Split,
    times: Array,
    horizon: Array,
    gap_scale: Array,
    argument: Array,
    key: Key,
    formula: Any,
    budget: int,
    samples: int,
) -> tuple[Array, bool | Array]:
    relaxed = RelaxedRegret.of(environment, agent.joined(), budget, horizon, key, samples, gap_scale)
    value, gap_scale = formula(relaxed, jnp.asarray(times, float), argument)
    return value, relaxed.relaxation.holds(environment.problem(horizon), times, gap_scale)
