"""Programs that follow the manual of the release d7e4ba5. Never edit one: add another."""

import jax
import jax.numpy as jnp
import numpy as np

import bib_jax as bib


class Optimist(bib.UCB, bib.LateFeedback):
    def index(self, state, context, key):
        return state.upper(jnp.sqrt(3 * jnp.log(1.0 * context.round)))


class Switches(bib.Metric):
    def init(self, problem):
        return jnp.int32(-1), -1

    def update(self, state, round):
        return round.feedback.arm, state[1] + (round.feedback.arm != state[0])

    def value(self, state, run):
        return state[1]


class Seasons(bib.Environment):
    """It shows the season, and the best arm follows that."""

    def problem(self, horizon):
        return bib.Problem(2, horizon, "moving")

    def init(self, key):
        return bib.Total.zero()

    def observe(self, state, context, key):
        return state, jnp.array([1.0, jnp.sin(context.round / 20)])

    def step(self, state, context, arm, key):
        means = jnp.array([0.0, context.features[1]])
        mean = bib.value_at(means, arm)
        return state.plus(means.max() - mean), bib.Feedback.bandit(arm, 2, mean + bib.normal(key))

    def regret(self, state, tally):
        return state.value, 0.0


THREE, STEP = [0.5, 0.6, 0.3], {"engine": "step", "horizon": 400}
STILL, JUMPING = bib.Stationary(THREE), bib.PiecewiseArms([[0.9, 0.3], [0.1, 0.6]], [200], noise="bernoulli")
POINTS = np.random.default_rng(0).normal(size=(300, 3))
FEATURES = np.column_stack([(POINTS - POINTS.mean(axis=0)) / POINTS.std(axis=0), np.ones(300)])
LABELLED = bib.ClassificationArms(FEATURES, POINTS.argmax(axis=1), order="random")
SIMULATIONS = {
    "a refitted model": (LABELLED, bib.Batched(bib.LinUCB(0)), [30, 100], STEP),
    "a user's features": (Seasons(), bib.LinearThompson(), None, STEP),
    "a detector": (JUMPING, bib.Restart(bib.KLUCB()), bib.ChangeDetector(2), STEP),
    "late batches": (STILL, bib.Batched(bib.Delayed(Optimist(), 10)), bib.MinimaxSchedule(3), STEP),
    "a window": (bib.DriftingArms(THREE, 0.02), bib.SlidingWindow(bib.UCB(), 50), None, STEP),
}


def expectations():
    """Values and gradients in the times."""
    full, times = bib.ImprovableArms([1, 0, 0], feedback="full"), jnp.array([30.0, 200.0])
    function = jax.value_and_grad(
        lambda times: bib.expected_worst_case(full, bib.FollowTheLeader(), times, 1000)
    )
    return np.hstack(jax.jit(function)(times))


def linear(folder, runs=8, agent=None, sigmas=(1, 2)):
    arms, over = bib.LinearArms([1, 0], arms=3), {"environment.sigma": list(sigmas)}
    return bib.sweep(arms, agent or bib.LinUCB(), horizon=60, runs=runs, over=over, checkpoints=3, out=folder)


def widths(folder, runs=8):
    arms, over = bib.LinearArms([1, 0], arms=3, sigma=2), {"agent.width": [0.5, 1]}
    return bib.sweep(arms, bib.LinUCB(), horizon=60, runs=runs, over=over, checkpoints=3, out=folder)


def table(folder, runs=8, **declared):
    rewards = bib.RewardTable(10 * POINTS[:60] + [0, 3, 1], **declared)
    return bib.sweep(
        rewards, bib.ThompsonSampling(), horizon=60, runs=runs, over={}, checkpoints=3, out=folder
    )


def labelled(folder, runs=8, **options):
    arms = bib.ClassificationArms(POINTS[:40], POINTS[:40].argmax(axis=1), **options)
    return bib.sweep(arms, bib.LinUCB(), horizon=40, runs=runs, over={}, checkpoints=3, out=folder)


def own(folder, runs=8):
    options = {"checkpoints": 3, "metrics": {"switches": Switches()}, "out": folder}
    return bib.sweep(STILL, Optimist(), horizon=60, runs=runs, over={"environment.sigma": [1, 2]}, **options)


def comparison(folder, sigmas=(1, 2)):
    options = {"objective": "instance", "steps": 4, "samples": 4, "runs": 64, "out": folder}
    over = {"environment.sigma": list(sigmas)}
    return bib.compare(STILL, bib.Batched(Optimist()), retrainings=1, horizon=60, over=over, **options)


def stored_sweeps(folder):
    """A store for each of the programs above."""
    programs = linear, widths, table, labelled, own, comparison
    return [program(folder / program.__name__) for program in programs]
