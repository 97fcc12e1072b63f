"""The leap engine: each move is one leap of a `Leaping` agent, which may be any number of rounds."""

import dataclasses
from typing import Any, ClassVar, cast

import jax.numpy as jnp
from jax import Array

from bib_jax.model.capabilities.leaping import Leaping, Lookahead, Stretch
from bib_jax.model.capabilities.many_rounds import ManyRounds, moves_in_leaps
from bib_jax.model.feedback import Feedback
from bib_jax.model.metrics import Round
from bib_jax.model.protocols import checked_wish
from bib_jax.numerics.arms import as_arm
from bib_jax.numerics.precision import real
from bib_jax.numerics.trees import as_arrays, replace, select
from bib_jax.numerics.types import PerArm
from bib_jax.simulation import rounds
from bib_jax.simulation.experiment import Setup
from bib_jax.simulation.rounds import Epoch, States
from bib_jax.simulation.streams import Stream


class LeapRun(States):
    """A run after `leaps` leaps and `played` rounds. `latest` holds the rounds of the last leap, and
    `earlier_pulls` counts those before it. Counts of rounds are float64, which is exact for them."""

    leaps: Array
    played: Array
    earlier_pulls: PerArm
    latest: Stretch


@dataclasses.dataclass(frozen=True)
class LeapEngine:
    """An `Engine` for agents that declare `Leaping`. A run's law is within `tolerance` of a stepped run's.

    A leap is never cut short for a checkpoint, so checkpoints do not change a run. The pulls at a checkpoint
    are worked out from the leap that passed it.
    """

    tolerance: float = 1e-6

    name: ClassVar[str] = "leap"
    uneven: ClassVar[bool] = True

    def start(self, setup: Setup, epoch: Epoch) -> LeapRun:
        agent = _agent(setup).leap_init(epoch.context, epoch.key(Stream.AGENT_EPOCH, 0))
        pulls, zero = jnp.zeros(epoch.context.problem.arms), jnp.zeros(())
        counts: dict[str, Any] = {
            "leaps": 0,
            "played": zero,
            "earlier_pulls": pulls,
            "latest": Stretch(pulls > 0, zero),
        }
        return as_arrays(LeapRun(**rounds.first_states(setup, epoch), agent=agent, **counts))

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
        lookahead = Lookahead(
            setup.scaled_environment, run.environment, context, run.leaps, self.tolerance, keys
        )
        agent, stretch = _agent(setup).leap(run.agent, context, lookahead, epoch.key(Stream.LEAP, run.leaps))

        left, one_arm = context.problem.horizon - run.played, _agent(setup).leaps_show_feedback
        count = 1.0 if one_arm else stretch.arms.sum(dtype=float)
        loops = jnp.minimum(jnp.asarray(stretch.loops, dtype=float), jnp.floor(left / count) + 2)
        # A leap of no rounds would never end. End the run instead, with too few pulls and so a NaN regret.
        valid = (count > 0) & (loops >= 1) & (loops == jnp.floor(loops))
        valid &= run.rule_state.valid if run.rule_state else True
        after = replace(
            rounds.with_states(setup, run, run.environment, agent),
            leaps=run.leaps + 1,
            played=run.played + jnp.where(valid, loops * count, left),
            earlier_pulls=run.earlier_pulls + jnp.where(run.latest.arms, run.latest.loops, 0),
            latest=Stretch(stretch.arms, jnp.where(valid, loops, 0)),
        )
        at_the_end = context.at(after.played.astype(int))
        if one_arm:
            feedback = replace(cast(Feedback, stretch.feedback), rounds=real(after.latest.loops).astype(int))
            if moves_in_leaps(environment := setup.scaled_environment):
                arm = as_arm(feedback.arm)
                moved = cast(ManyRounds, environment).after_rounds(
                    run.environment, context, arm, feedback.rounds
                )
                after = rounds.with_states(setup, after, moved, after.agent)
            played = Round(
                at_the_end,
                feedback.in_round(at_the_end),
                after.agent,
                after.environment,
                run.agent,
                run.environment,
            )
            after = rounds.update_metrics_and_rule(setup, after, played)
        after = rounds.stop_if_done(setup, after, at_the_end)
        return select(run.played >= real(run.last_round(checkpoint)), run, after)

    def after_moves(self, run: LeapRun, moves: Array) -> LeapRun:
        return run

    def pulls(self, run: LeapRun, round: Array) -> PerArm:
        latest = jnp.maximum(run.latest.pulls_without_last(run.played - real(round)), 0)
        return (run.earlier_pulls + latest).astype(int)

    def has_passed(self, run: LeapRun, round: Array) -> Array:
        return run.played > real(round)


def _agent(setup: Setup) -> Leaping:
    return cast(Leaping, setup.agent)
