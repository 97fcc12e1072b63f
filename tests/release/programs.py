"""Programs written against the release b83ee42, from its public names alone. Never edit one: add another."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

import bib_jax as bib


class Greedy(bib.Agent):
    epsilon: float = 0.1
    bonuses: tuple = (0.0, 0.01, 0.0)

    def check(self, environment, problem):
        if problem.biased or problem.model == "reward_table":
            raise ValueError("Greedy needs unbiased, random rewards")

    def init(self, problem, key):
        return bib.WeightedEstimator.empty(problem.arms, problem.variances(0))

    def retrain(self, state, context, key):
        return state.next_epoch(context.problem.variances(context.last_retraining))

    def act(self, state, context, key):
        values = state.pooled.estimate + jnp.array(self.bonuses)
        return state, bib.argmax(jnp.where(bib.uniform(key) < self.epsilon, 0.0, values), key)

    def update(self, state, context, feedback):
        return state.update(feedback)


class Late(bib.UCB):
    """Retrains only in even rounds, and promises to wait for the plan."""

    def wants_retraining(self, state, context):
        return context.due & (context.round % 2 == 0)

    @property
    def waits_for_plan(self):
        return True


class SelfTimed(bib.UCB):
    def wants_retraining(self, state, context):
        return (state.counts.max() % 40 == 39) & (context.budget_left > 0)


class Widened(bib.SuccessiveElimination):
    def rho_and_cap(self, problem, planned_length):
        rho, cap = super().rho_and_cap(problem, planned_length)
        return 1.5 * rho, cap


class Gaussian(bib.Environment):
    """Defines every optional method, and claims the information clock."""

    means: np.ndarray = eqx.field(converter=np.asarray)
    scale: float = 1.0

    def problem(self, horizon):
        return bib.Problem(len(self.means), horizon, "improvable_arms", profile=bib.PowerLaw(0.5))

    def init(self, key):
        return jnp.ones(())

    def retrain(self, state, context, key):
        return context.last_retraining**-0.25

    def step(self, state, context, arm, key):
        observation = state * bib.normal(key) - bib.value_at(self.gaps(state), arm)
        return state, bib.Feedback.bandit(arm, len(self.means), observation)

    def regret(self, state, tally):
        return tally.pulls @ self.gaps(state), jnp.zeros(())

    def safety_rewards(self, state, context):
        return 1 - self.gaps(state)

    def gaps(self, state):
        return self.scale * (jnp.max(self.means[:]) - jnp.asarray(self.means[:]))

    @property
    def scalable(self):
        return True

    def scaled(self, gap_scale):
        return eqx.tree_at(lambda one: one.scale, self, self.scale * gap_scale)

    def centered(self):
        return self

    def needs_double(self, horizon):
        return False

    def why_no_clock(self):
        return None


class Halves(bib.Schedule):
    def times(self, environment, horizon):
        return np.array([horizon / 4, horizon / 2])


THREE, FIVE = [0.5, 0.6, 0.3], [0.5, 0.4, 0.3, 0.2, 0.1]
RISING = bib.ImprovableArms(THREE, sigma=0.3, increments=0.01)
TIGHT, CLOSED_FORM = bib.SuccessiveElimination("tight"), bib.ClosedFormSchedule(3)
CAPPED = bib.SuccessiveElimination(observation_bound=0.15)
BIASED = bib.DecreasingBiases(FIVE, sigma=0.3, phi=0.3, alpha=1)
STEP = {"engine": "step", "horizon": 1500}
LEAP = {"engine": "leap", "horizon": 10**6}
SIMULATIONS = {
    "elimination": (RISING, TIGHT, CLOSED_FORM, STEP | {"reward": True}),
    "capped elimination": (BIASED, bib.SuccessiveElimination(observation_bound=0.03), [50, 400], STEP),
    "leader": (bib.DecreasingBiases(THREE, feedback="full"), bib.FollowTheLeader(), CLOSED_FORM, STEP),
    "thompson": (bib.Stationary(bib.UniformPrior(3), noise="bernoulli"), bib.ThompsonSampling(), None, STEP),
    "conservative": (bib.Stationary(THREE, 0.2), bib.ConservativeUCB(0.1), None, STEP | {"safety": True}),
    "guard": (RISING, bib.ConservativeGuard(bib.Restart(bib.UCB()), 0.1), Halves(), STEP | {"safety": True}),
    "safe play": (
        bib.RewardTable.adversary("drifting", horizon=300, arms=3),
        bib.SafePlay(bib.Exp3IX(), 0.2, 0.5),
        None,
        STEP | {"horizon": 300},  # Exp3-IX amplifies rounding, so longer runs depend on the compiler.
    ),
    "a user's parts": (Gaussian(THREE), Greedy(), Halves(), STEP | {"safety": True}),
    "a user's promise to wait": (RISING, Late(), [7, 100.5], STEP),
    "a user's own times": (bib.ImprovableArms(THREE, budget=3), SelfTimed(), None, STEP),
    "leaps": (bib.ImprovableArms(FIVE, increments=0.01), TIGHT, CLOSED_FORM, LEAP),
    "long leaps": (bib.DecreasingBiases(FIVE), TIGHT, CLOSED_FORM, LEAP | {"horizon": 10**12}),
    "capped leaps": (bib.DecreasingBiases(FIVE, sigma=0.5, alpha=1), CAPPED, [100, 1000, 3000], LEAP),
    "a user's leaps": (Gaussian(THREE), Widened("tight"), Halves(), LEAP),
}


def simulated(environment, agent, schedule, options):
    """A row a run: its pulls, retraining times, regret curve and whatever else was asked for."""
    result = bib.simulate(environment, agent, schedule, runs=48, seed=7, checkpoints=5, **options)
    columns = [result.pulls, result.retrain_times, result.regret_curve, result.reward, result.worst_loss]
    return np.column_stack([column for column in columns if column is not None]).astype(float)


def expectations():
    """Values and gradients in the times of the two pure objectives."""
    full, times = bib.ImprovableArms(FIVE, feedback="full"), jnp.array([30.0, 200.0])
    functions = [
        lambda times: bib.expected_regret(full, bib.FollowTheLeader(), times, 1000),
        lambda times: bib.expected_regret(Gaussian(THREE), TIGHT, times, 10**5, samples=16),
        lambda times: bib.smoothed_regret(RISING, Greedy(), times, 300, jax.random.key(0), samples=8),
    ]
    return np.array([np.hstack(jax.jit(jax.value_and_grad(function))(times)) for function in functions])


def returned_values():
    """One of each kind of object that reaches a program without being exported."""
    key, problem, rounds = jax.random.key(0), RISING.problem(10), []
    played = bib.rollout(RISING, bib.UCB(), [2], 3, key, record=rounds.append)
    full, x = bib.ImprovableArms([1, 0], feedback="full"), np.geomspace(1, 100, 9)
    return {
        "rollout's result": played,
        "rollout's round": rounds[0],
        "variances": problem.variances(0),
        "pooled": bib.WeightedEstimator.empty(3, problem.variances(0)).pooled,
        "plan": bib.Context.start(problem, [4]).plan,
        "elimination's state": TIGHT.init(problem, key),
        "the guard's state": bib.ConservativeGuard(TIGHT, 0.1).init(problem, key),
        "score": bib.worst_case_regret(full, bib.FollowTheLeader(), horizon=10),
        "rate": bib.measure_rate(full, bib.FollowTheLeader(), retrainings=0, horizons=[10, 20, 40]),
        "fit": bib.fit_profile(x, 0.1 + x**-0.5),
    }


def stored_sweeps(folder, runs=4):
    """Two stores: one with a user's agent on an axis, and one with it fixed."""
    agents = [Greedy(), bib.ConservativeGuard(bib.UCB(), 0.1), TIGHT]
    over = {"agent": agents, "environment.alpha": [0.25, 0.5]}
    options = {"horizon": 60, "runs": runs, "checkpoints": 3}
    return [
        bib.sweep(RISING, None, bib.ClosedFormSchedule(2), over=over, out=folder / "agents", **options),
        bib.sweep(
            Gaussian(THREE), Greedy(), [9], over={"agent.epsilon": [0.1, 1]}, out=folder / "fixed", **options
        ),
    ]
