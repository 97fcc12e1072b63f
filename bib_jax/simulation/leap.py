"""The leap engine: each move is one leap of a `Leaping` agent, which may be any number of rounds."""

import dataclasses
from typing import ClassVar, cast

import jax.numpy as jnp
from jax import Array

from bib_jax.model.leaps import Leaping, Lookahead, Stretch
from bib_jax.model.protocols import checked_wish
from bib_jax.model.records import Context, Feedback
from bib_jax.model.streams import Stream
from bib_jax.numerics.arms import value_at
from bib_jax.numerics.precision import real
from bib_jax.numerics.trees import as_arrays, replace, select
from bib_jax.numerics.types import PerArm
from bib_jax.simulation import rounds
from bib_jax.simulation.experiment import Setup
from bib_jax.simulation.rounds import Epoch, Safety, States


class LeapRun(States):
    """A run after `leaps` leaps and `played` rounds. `latest` holds the rounds of the last leap, and
    `earlier_pulls` counts those before it. Counts of rounds are float64, which is exact for them.

    The others are None unless they were asked for. `worth` is what arm 0 and the arm played were worth in
    each round of the last leap.
    """

    leaps: Array
    played: Array
    earlier_pulls: PerArm
    latest: Stretch
    reward: Array | None
    safety: Safety | None
    worth: tuple[Array, Array] | None


@dataclasses.dataclass(frozen=True)
class LeapEngine:
    """An `Engine` for agents that declare `Leaping`. A run's law is within `tolerance` of a stepped run's.

    A leap is never cut short for a checkpoint, so checkpoints do not change a run. The pulls at a checkpoint
    are worked out from the leap that passed it.
    """

    tolerance: float = 1e-6
    reward: bool = False
    safety: bool = False

    name: ClassVar[str] = "leap"
    uneven: ClassVar[bool] = True

    def start(self, setup: Setup, epoch: Epoch) -> LeapRun:
        environment = setup.instance.init(epoch.key(Stream.ENVIRONMENT_EPOCH, 0))
        agent = _agent(setup).leap_init(epoch.context, epoch.key(Stream.AGENT_EPOCH, 0))
        pulls, zero = jnp.zeros(epoch.context.problem.arms), jnp.zeros(())
        run = LeapRun(
            environment,
            agent,
            rounds.first_rule_state(setup, epoch),
            leaps=jnp.zeros((), int),
            played=zero,
            earlier_pulls=pulls,
            latest=Stretch(pulls > 0, zero),
            reward=zero if self.reward else None,
            safety=Safety.zero() if self.safety else None,
            worth=(zero, zero) if self.safety else None,
        )
        return as_arrays(run)

    def played(self, run: LeapRun, moves: Array) -> Array:
        return run.played.astype(int)

    def retraining_granted(self, setup: Setup, epoch: Epoch, run: LeapRun, round: Array) -> Array:
        context = run.context(epoch, round)
        allowed = (
            (context.budget_left > 0)
            & (context.last_retraining < round)
            & (real(round) <= context.problem.horizon)
        )
        return checked_wish(setup.agent, _agent(setup).leap_wants_retraining(run.agent, context)) & allowed

    def retrain(self, setup: Setup, epoch: Epoch, run: LeapRun, round: Array) -> tuple[Epoch, LeapRun]:
        return rounds.retrain(setup, epoch, run, round, _agent(setup).leap_retrain)

    def moves_ahead(self, setup: Setup, epoch: Epoch, run: LeapRun, moves: Array, checkpoint: Array) -> Array:
        return checkpoint

    def move(self, setup: Setup, epoch: Epoch, run: LeapRun, number: Array, checkpoint: Array) -> LeapRun:
        context = run.context(epoch, run.played.astype(int) + 1)
        keys = (
            epoch.key(Stream.AGENT_ROUND, context.round),
            epoch.key(Stream.ENVIRONMENT_ROUND, context.round),
        )
        lookahead = Lookahead(setup.instance, run.environment, context, run.leaps, self.tolerance, keys)
        agent, stretch = _agent(setup).leap(run.agent, context, lookahead, epoch.key(Stream.LEAP, run.leaps))

        left, one_arm = context.problem.horizon - run.played, _agent(setup).leaps_show_feedback
        count = 1.0 if one_arm else stretch.arms.sum(dtype=float)
        loops = jnp.minimum(jnp.asarray(stretch.loops, dtype=float), jnp.floor(left / count) + 2)
        # A leap of no rounds would never end. End the run there instead, with too few pulls and so NaN
        # regret.
        valid = (count > 0) & (loops >= 1) & (loops == jnp.floor(loops))
        valid &= run.rule_state.valid if run.rule_state else True
        after = replace(
            rounds.with_states(setup, run, run.environment, agent),
            leaps=run.leaps + 1,
            played=run.played + jnp.where(valid, loops * count, left),
            earlier_pulls=run.earlier_pulls + jnp.where(run.latest.arms, run.latest.loops, 0),
            latest=Stretch(stretch.arms, jnp.where(valid, loops, 0)),
        )
        if one_arm:
            after = _informed(setup, after, context, cast(Feedback, stretch.feedback))
        return select(run.played >= real(checkpoint), run, after)

    def after_moves(self, run: LeapRun, moves: Array) -> LeapRun:
        return run

    def pulls(self, run: LeapRun, round: Array) -> PerArm:
        latest = jnp.maximum(run.latest.pulls_without_last(run.played - real(round)), 0)
        return (run.earlier_pulls + latest).astype(int)

    def curves(self, run: LeapRun, round: Array) -> dict[str, Array]:
        if not (run.safety and run.worth):
            return {}
        beyond, (default, own) = run.played - real(round), run.worth
        return {
            "default": run.safety.default.value - beyond * default,
            "shortfall": run.safety.shortfall.value - beyond * (default - own),
        }

    def totals(self, run: LeapRun) -> dict[str, Array]:
        reward = {} if run.reward is None else {"reward": run.reward}
        return reward | ({"worst_loss": run.safety.worst_loss} if run.safety else {})


def _informed(setup: Setup, run: LeapRun, context: Context, feedback: Feedback) -> LeapRun:
    """The run, with the feedback of the leap that began at `context.round` counted and shown to the rule."""
    count = run.latest.loops
    if run.reward is not None:
        run = replace(run, reward=run.reward + count * feedback.reward)
    if run.safety:
        rewards = real(setup.instance.safety_rewards(run.environment, context))
        worth = rewards[0], value_at(rewards, feedback.arm)
        run = replace(run, safety=run.safety.after(rewards, feedback.arm, count), worth=worth)
    return rounds.update_rule(setup, run, context.at(run.played.astype(int)), feedback)


def _agent(setup: Setup) -> Leaping:
    return cast(Leaping, setup.agent)
