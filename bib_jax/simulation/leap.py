"""The leap engine: each move is one leap of a `Leaping` agent, which may be any number of rounds."""

import dataclasses
from typing import Any, ClassVar, cast

import jax.numpy as jnp
from jax import Array

from bib_jax.model.capabilities.batch_draws import Mixture
from bib_jax.model.capabilities.leaping import Leaping, Lookahead, Stretch
from bib_jax.model.capabilities.many_rounds import ManyRounds, moves_in_leaps
from bib_jax.model.feedback import Feedback
from bib_jax.model.metrics import Round
from bib_jax.model.protocols import checked_wish
from bib_jax.numerics import random, tails
from bib_jax.numerics.arms import as_arm, one_hot
from bib_jax.numerics.precision import real
from bib_jax.numerics.trees import as_arrays, replace, select
from bib_jax.numerics.types import PerArm
from bib_jax.simulation import rounds
from bib_jax.simulation.experiment import Setup
from bib_jax.simulation.rounds import Epoch, States
from bib_jax.simulation.streams import Stream


class LeapRun(States):
    """A run after `leaps` leaps and `played` rounds. `latest` holds the rounds of the last leap, and
    `earlier_pulls` counts those before it. Counts of rounds are float64, which is exact for them.

    If runs are tilted, `log_ratios` has those of each batch; see `numerics/tails.py`.
    """

    leaps: Array
    played: Array
    earlier_pulls: PerArm
    latest: Stretch | Mixture
    log_ratios: Array | None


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
            "latest": _agent(setup).leap_record.none(len(pulls)),
            "log_ratios": None
            if setup.tilted is None
            else jnp.zeros((setup.plan.budget, len(tails.FACTORS))),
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
        tilt = None if setup.tilted is None else _tilt(setup, epoch)
        lookahead = Lookahead(
            setup.scaled_environment, run.environment, context, run.leaps, self.tolerance, keys, tilt
        )
        agent, stretch = _agent(setup).leap(run.agent, context, lookahead, epoch.key(Stream.LEAP, run.leaps))

        left, one_arm = context.problem.horizon - run.played, _agent(setup).leaps_show_feedback
        latest, length = _checked(stretch, left, one_arm)
        # A leap of no rounds would never end. End the run instead, with too few pulls and so a NaN regret.
        valid = (length >= 1) & (run.rule_state.valid if run.rule_state else True)
        after = replace(
            rounds.with_states(setup, run, run.environment, agent),
            leaps=run.leaps + 1,
            played=run.played + jnp.where(valid, length, left),
            earlier_pulls=run.earlier_pulls + run.latest.pulls,
            latest=select(valid, latest, latest.none(context.problem.arms)),
        )
        if run.log_ratios is not None and stretch.log_ratios is not None:
            this_batch = one_hot(context.retrainings, setup.plan.budget)[:, None]
            added = jnp.where(this_batch, stretch.log_ratios[None], 0)
            after = replace(after, log_ratios=run.log_ratios + added)
        at_the_end = context.at(after.played.astype(int))
        if one_arm:
            feedback = replace(cast(Feedback, stretch.feedback), rounds=real(length).astype(int))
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

    def pulls(self, run: LeapRun, round: Array, at_the_end: bool = True) -> PerArm:
        if at_the_end and isinstance(run.latest, Mixture):  # It stops at the horizon, so nothing is cut.
            return (run.earlier_pulls + run.latest.pulls).astype(int)
        latest = jnp.maximum(run.latest.pulls_without_last(run.played - real(round)), 0)
        return (run.earlier_pulls + latest).astype(int)

    def tilt_ratio(self, epoch: Epoch, run: LeapRun) -> Array | None:
        if run.log_ratios is None:
            return None
        return tails.mean_ratio(real(run.log_ratios), _batches_that_teach(epoch))

    def has_passed(self, run: LeapRun, round: Array) -> Array:
        return run.played > real(round)


def _agent(setup: Setup) -> Leaping:
    return cast(Leaping, setup.agent)


def _checked(stretch: Stretch | Mixture, left: Array, one_arm: bool) -> tuple[Stretch | Mixture, Array]:
    """The rounds as a run keeps them, and how many they are. That is 0 if they are not whole."""
    if isinstance(stretch, Mixture):
        return Mixture(stretch.pulls, stretch.words), stretch.pulls.sum()
    count = 1.0 if one_arm else stretch.arms.sum(dtype=float)
    loops = jnp.minimum(jnp.asarray(stretch.loops, dtype=float), jnp.floor(left / count) + 2)
    return Stretch(stretch.arms, loops), jnp.where(loops == jnp.floor(loops), loops * count, 0)


def _batches_that_teach(epoch: Epoch) -> Array:
    """The number of batches that end in a retraining."""
    plan = epoch.context.plan
    return (plan.due < plan.never).sum()


def _tilt(setup: Setup, epoch: Epoch) -> Array:
    """The level of this batch: 1 or 2 if it is the one that a tilted run has chosen, and otherwise 0."""
    batch, level = random.uniform(epoch.key(Stream.CHOICE, 0), (2,))
    is_chosen = (batch * real(_batches_that_teach(epoch))).astype(int) == epoch.context.retrainings
    return jnp.where(is_chosen & setup.tilted, jnp.where(level < 0.5, 1, 2), 0)
