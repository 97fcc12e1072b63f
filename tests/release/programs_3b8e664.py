"""Programs that follow the manual of the release 3b8e664. Never edit one: add another."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

import bib_jax as bib


class Dithering(bib.Agent, bib.AveragedFeedback):
    epsilon: float = 0.1

    def init(self, problem, key):
        return bib.SampleMeans.empty(problem.arms)

    def act(self, state, context, key):
        return state, bib.argmax(jnp.where(bib.uniform(key) < self.epsilon, 0.0, state.means), key)

    def update(self, state, context, feedback):
        return state.update(feedback)

    def probabilities(self, state, context):
        best = state.means == state.means.max()
        return self.epsilon / len(best) + (1 - self.epsilon) * best / best.sum()


class TwoSigma(bib.WeightedAgent):
    def index(self, estimates, context, key):
        return estimates.means + 2 * estimates.deviations


class WarmedUp(bib.Wrapper):
    rounds: int = eqx.field(static=True, default=5)

    def act(self, state, context, key):
        state, arm = super().act(state, context, key)
        return state, jnp.where(context.round <= self.rounds, 0, arm)


class Boltzmann(bib.SoftmaxAgent):
    sharpness: float = 3.0

    def init(self, problem, key):
        return bib.SampleMeans.empty(problem.arms)

    def logits(self, state, context):
        return self.sharpness * state.means

    def update(self, state, context, feedback):
        return state.update(feedback)


class AfterPulls(bib.ScheduleRule, bib.AveragedFeedback):
    pulls: float = 8.0

    def init(self, problem, key):
        return bib.SampleMeans.empty(problem.arms)

    def update(self, state, context, feedback):
        return state.update(feedback)

    def retrain(self, state, context, key):
        return self.init(context.problem, key)

    def next_time(self, state, context):
        return jnp.where(state.counts.max() >= self.pulls, context.round, jnp.inf)


class Walking(bib.Environment):
    means: tuple[float, ...] = (0.5, 0.4)
    drift: float = 0.01

    def problem(self, horizon):
        return bib.Problem(arms=len(self.means), horizon=horizon, sigma=1.0)

    def init(self, key):
        return jnp.array(self.means), bib.Total.zero()

    def step(self, state, context, arm, key):
        (means, regret), draws = state, bib.normal(key, (len(self.means) + 1,))
        mean = bib.value_at(means, arm)
        state = means + self.drift * draws[1:], regret.plus(means.max() - mean)
        return state, bib.Feedback.bandit(arm, len(means), mean + draws[0])

    def regret(self, state, tally):
        return state[1].value, 0.0


class TwoArms(bib.Environment, bib.ManyRounds):
    gap: float = 0.1

    def problem(self, horizon):
        return bib.Problem(arms=2, horizon=horizon)

    def init(self, key):
        return ()

    def step(self, state, context, arm, key):
        return state, self.mean_of_rounds(state, context, arm, 1, key)

    def mean_of_rounds(self, state, context, arm, rounds, key):
        return bib.Feedback.bandit(arm, 2, self.gap * arm + bib.normal(key) / jnp.sqrt(rounds))

    def regret(self, state, tally):
        return self.gap * tally.pulls[0], 0.0


THREE = [0.5, 0.6, 0.3]
RISING, STILL = bib.ImprovableArms(THREE, increments=0.01), bib.Stationary(THREE)
STEP, LEAP = {"engine": "step", "horizon": 600}, {"engine": "leap", "horizon": 10**7}
SIMULATIONS = {
    "a held agent": (TwoArms(), bib.Hold(Dithering(), 0.1), None, LEAP | {"reward": True}),
    "an index and a rule": (RISING, bib.Hold(TwoSigma(), 0.1), AfterPulls(2), LEAP | {"safety": True}),
    "a wrapper": (Walking(), WarmedUp(bib.MOSS()), None, STEP | {"backend": "kernel"}),
    "a policy": (STILL, Boltzmann(), None, STEP | {"backend": "xla"}),
    "exact arithmetic": (
        bib.ImprovableArms(np.arange(9) / 16, sigma=0.5, alpha=0, increments=1 / 64, noise="rademacher"),
        bib.Restart(bib.ExploreThenCommit(4)),
        [100, 200],
        STEP | {"reward": True},
    ),
    "an unknown alpha": (
        bib.ImprovableArms(THREE),
        bib.WeightedMOSS(measure_noise=True),
        bib.LearnedSchedule(2),
        STEP,
    ),
}


def expectations():
    """Values and gradients in an agent's own number."""
    key = jax.random.key(0)
    functions = [
        lambda x: bib.expected_regret(STILL, Boltzmann(x), None, 30, key=key, samples=64),
        lambda x: bib.smoothed_regret(STILL, Dithering(x / 10), None, 30, key, samples=8),
    ]
    return np.array([jax.jit(jax.value_and_grad(function))(3.0) for function in functions])


def stored_sweeps(folder, runs=4):
    """One store, with a user's agent and rule, a wrapper and safety."""
    over = {"agent": [Dithering(), bib.Restart(bib.UCB())], "schedule.pulls": [4, 8]}
    options = {"horizon": 60, "runs": runs, "checkpoints": 3, "safety": True}
    return [bib.sweep(RISING, None, AfterPulls(2), over=over, out=folder / "rules", **options)]
