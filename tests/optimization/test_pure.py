"""The optimiser's pure pieces, leaps in a user's own function, and other people's parts."""

import re

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import bib_jax as bib
from tests.helpers import CLOSED_FORM, LEADER, ONE_BEST, ROOT, TIGHT

FULL = bib.ImprovableArms(ONE_BEST, feedback="full")
TIMES = jnp.array([300.0, 5000, 40_000])


@pytest.mark.crossing("objectives")
@settings(deadline=None, derandomize=True)
@given(
    st.lists(st.floats(-1e30, 1e30), min_size=30, max_size=30),
    st.sampled_from([1, 999, 10**12]),
    st.booleans(),
)
def test_any_vector_gives_ordered_times(free, horizon, small):
    times = np.asarray(
        jax.jit(bib.constrain_times)(np.mod(free, 40) if small else np.array(free), float(horizon))
    )
    assert (np.diff(times, prepend=1, append=np.float32(horizon + 1)) >= 0).all()


@pytest.mark.parametrize("times", [[], [1, 1, 7], [500, 501, 10**6 + 1]])
def test_times_survive_the_round_trip(times):
    with jax.enable_x64(True):
        np.testing.assert_allclose(
            bib.constrain_times(bib.unconstrain_times(times, 10**6), 10**6), times, 1e-9
        )


@pytest.mark.crossing("searches")
def test_the_recipe_finds_the_leader_s_best_known_times():
    recipe = re.search(
        r"```python\n(.*?)\n\n\nenvironment,", (ROOT / "docs/recipes.md").read_text("utf-8"), re.S
    )
    exec(recipe[1], namespace := {})
    best_times = jax.jit(lambda environment: namespace["best_times"](environment, LEADER, 10**6))
    for environment, best_known in [
        (FULL, 44.8),
        (bib.ImprovableArms(ONE_BEST, increments=0.01, feedback="full"), 139.8),
        (bib.ImprovableArms(ONE_BEST, alpha=1, feedback="full"), 4.8),
        (bib.DecreasingBiases(ONE_BEST, feedback="full"), 18534),
    ]:
        worst = bib.worst_case_regret(environment, LEADER, best_times(environment), horizon=10**6)
        assert worst.regret < 1.03 * best_known


@pytest.mark.parametrize(("environment", "agent"), [(FULL, LEADER), (bib.ImprovableArms(ONE_BEST), TIGHT)])
def test_the_worst_case_is_the_measured_one_at_traced_horizons(environment, agent):
    def both(horizon):
        worst = bib.expected_worst_case(environment, agent, CLOSED_FORM, horizon)
        return worst, bib.expected_regret(environment, agent, CLOSED_FORM, horizon, gap_scale=0.1)

    horizons = [10**6, 10**12]
    for horizon, worst, regret in zip(
        horizons, *jax.jit(jax.vmap(both))(jnp.array(horizons, float)), strict=True
    ):
        measured = bib.worst_case_regret(environment, agent, CLOSED_FORM, horizon=horizon)
        assert float(worst) == pytest.approx(measured.regret, rel=0.02)
        static = bib.expected_regret(environment, agent, CLOSED_FORM, horizon, gap_scale=0.1)
        assert float(regret) == pytest.approx(float(static), rel=1e-3)


@pytest.mark.crossing("objectives")
@pytest.mark.quick
def test_the_worst_case_has_its_gradients_and_softness_raises_it():
    def worst(alpha, times, softness):
        return bib.expected_worst_case(
            bib.ImprovableArms(ONE_BEST, 1, alpha, 0, "full"), LEADER, times, 10**6, softness
        )

    with jax.enable_x64(True):
        compiled, times = jax.jit(jax.value_and_grad(worst, (0, 1))), TIMES.astype(float)

        def both(*arguments):
            return jax.tree.map(lambda one: one.tolist(), compiled(*arguments))

        (value, (in_alpha, in_times)), last = both(0.5, times, 0.0), np.array([0, 0, 1.0])
        assert in_alpha == pytest.approx(
            (both(0.501, times, 0.0)[0] - both(0.499, times, 0.0)[0]) / 0.002, rel=0.01
        )
        assert in_times[2] == pytest.approx((both(0.5, times + 40 * last, 0.0)[0] - value) / 40, rel=0.02)
        assert value < both(0.5, times, 0.01)[0] <= both(0.5, times, 0.1)[0] < 1.2 * value


def test_the_worst_case_refuses_what_has_no_formula():
    with pytest.raises(ValueError, match=r"expected_worst_case has no formula here.*smoothed_regret"):
        bib.expected_worst_case(FULL, bib.UCB(), TIMES, 10**6)
    with pytest.raises(ValueError, match="needs fixed means"):
        bib.expected_worst_case(bib.ImprovableArms(bib.UniformPrior(2)), TIGHT, TIMES, 10**6)


@pytest.mark.crossing("objectives")
@pytest.mark.parametrize("agent", [TIGHT, bib.Hold(bib.WeightedUCB(), 0.1)])
def test_a_leaping_rollout_equals_simulate(agent):
    def run(sigma, number):
        environment, key = (
            bib.ImprovableArms([0.5, 0.49, 0.3], sigma, increments=1e-3),
            bib.run_key(4, number),
        )
        one = bib.rollout(environment, agent, CLOSED_FORM, 10**12, key, engine="leap", metrics=metrics)
        return one.pulls, one.retrain_times, one.regret, one.metrics["first"]

    metrics, environment = (
        {"first": lambda run: run.pulls[0]},
        bib.ImprovableArms([0.5, 0.49, 0.3], increments=1e-3),
    )
    many = bib.simulate(environment, agent, CLOSED_FORM, horizon=10**12, runs=20, seed=4, metrics=metrics)
    with jax.enable_x64(True):
        batched, alone = jax.device_get((jax.jit(jax.vmap(run, (None, 0)))(1.0, jnp.arange(20)), run(1.0, 7)))
    expected = many.pulls, many.retrain_times, many.regret, many.metrics["first"]
    for found, one, theirs in zip(batched, alone, expected, strict=True):
        np.testing.assert_allclose(found, theirs, rtol=1e-13)
        np.testing.assert_allclose(one, theirs[7], rtol=1e-13)
    assert len(set(many.regret)) > 10


def test_a_rollout_says_why_it_cannot_leap():
    def leap(agent, **options):
        bib.rollout(bib.ImprovableArms([1, 0]), agent, None, 99, jax.random.key(0), engine="leap", **options)

    with pytest.raises(ValueError, match="set jax_enable_x64"):
        leap(TIGHT)
    with jax.enable_x64(True), pytest.raises(ValueError, match="no rounds to record"):
        leap(TIGHT, record=lambda round: 0)
    with jax.enable_x64(True), pytest.raises(ValueError, match="UCB"):
        leap(bib.UCB())


@pytest.mark.parametrize(
    ("function", "options", "pure"),
    [
        (bib.simulate, {"horizon": 9, "runs": 1}, "rollout"),
        (bib.sweep, {"horizon": 9, "runs": 1, "over": {}}, "rollout"),
        (bib.worst_case_regret, {"horizon": 9}, "expected_worst_case"),
        (bib.regret_by_gap, {"horizon": 9, "schedules": {"none": []}}, "expected_regret"),
        (bib.train_agent, {"horizon": 9}, "expected_regret"),
        (bib.measure_rate, {"retrainings": 1}, "expected_worst_case"),
        *(
            (function, {"horizon": 9, "retrainings": 1}, "expected_worst_case")
            for function in (
                bib.optimize_schedule,
                bib.compare,
                bib.value_of_retraining,
                bib.regret_landscape,
            )
        ),
    ],
)
def test_a_host_function_on_tracers_names_the_pure_one(function, options, pure):
    with pytest.raises(ValueError, match=f"{function.__name__} runs from the host.* use {pure}"):
        jax.grad(lambda sigma: function(bib.ImprovableArms([1, 0], sigma), TIGHT, **options))(1.0)


def distance(times):
    return 1 + jnp.sum(jnp.log(times / jnp.array([20.0, 300.0])) ** 2)


def descended(optimizer, **options):
    task = {"retrainings": 2, "horizon": 1000, "objective": distance, "runs": 0, "starts": 1}
    return bib.optimize_schedule(FULL, LEADER, optimizer=optimizer, **task | options)


@pytest.mark.crossing
@pytest.mark.parametrize(
    "optimizer",
    [
        optax.lookahead(optax.adam(0.1), 5, 0.5),
        optax.contrib.schedule_free_adamw(0.1, warmup_steps=5),
        optax.contrib.sam(optax.adam(0.05), optax.sgd(0.001)),
    ],
    ids=["lookahead", "schedule-free", "sam"],
)
def test_optax_s_unusual_optimisers_descend(optimizer):
    np.testing.assert_allclose(descended(optimizer, steps=300).trace_times[0, -1], [20, 300], rtol=0.05)


@pytest.mark.parametrize(
    ("optimizer", "needed"),
    [
        (optax.contrib.sophia(0.1), "obj_fn"),
        (optax.contrib.sam(optax.sgd(0.1), optax.sgd(0.1), opaque_mode=True), "grad_fn"),
    ],
)
def test_an_optimiser_that_needs_the_objective_is_refused_by_name(optimizer, needed):
    with pytest.raises(ValueError, match=f"needs `{needed}` cannot be used"):
        descended(optimizer)


class Biased(bib.SoftmaxAgent):
    preference: float = 0.0

    def init(self, problem, key):
        return ()

    def logits(self, state, context):
        return jnp.array([0, self.preference])

    def update(self, state, context, feedback):
        return state


def pushing():
    """An optimiser that adds 1 in every step."""
    return optax.stateless(lambda updates, _: jax.tree.map(jnp.ones_like, updates))


@pytest.mark.crossing
@pytest.mark.parametrize(
    ("optimizer", "answer"),
    [
        (pushing(), 3),
        (optax.lookahead(pushing(), 2, 0.5), 1),
        (optax.contrib.schedule_free(pushing(), 1.0), 2),
    ],
    ids=["the last update", "the slow weights", "the mean of 1, 2 and 3"],
)
def test_training_returns_the_optimiser_s_own_answer(optimizer, answer):
    trained = bib.train_agent(
        bib.Stationary([0, 1]), Biased(), horizon=2, optimizer=optimizer, steps=3, runs=0
    )
    assert trained.agent.preference == pytest.approx(answer, rel=1e-4)


class Attentive(bib.SoftmaxAgent):
    """Its dropout is on, with a key from its state."""

    embedding: eqx.nn.Linear
    attention: eqx.nn.MultiheadAttention
    dropout: eqx.nn.Dropout

    def init(self, problem, key):
        return bib.SampleMeans.empty(problem.arms), key

    def logits(self, state, context):
        samples, key = state
        x = jax.vmap(self.embedding)(jnp.stack([samples.means, 1 / (1.0 + samples.counts)], axis=1))
        return 3 * self.dropout(x + self.attention(x, x, x), key=jax.random.fold_in(key, context.round)).sum(
            axis=1
        )

    def update(self, state, context, feedback):
        return state[0].update(feedback), state[1]


@pytest.mark.crossing("training")
def test_a_policy_may_hold_equinox_s_layers():
    keys, coins = jax.random.split(jax.random.key(0)), bib.Stationary(bib.UniformPrior(2), noise="bernoulli")
    agent = Attentive(
        eqx.nn.Linear(2, 4, key=keys[0]), eqx.nn.MultiheadAttention(2, 4, key=keys[1]), eqx.nn.Dropout(0.1)
    )
    trained = bib.train_agent(coins, agent, horizon=20, steps=40, samples=128, runs=256)
    assert trained.regret < 0.7 * trained.initial_regret
    assert trained.agent.dropout == agent.dropout
    assert bib.simulate(coins, trained.agent, horizon=20, runs=256).backend == "kernel"


def test_integers_that_jax_has_wrapped_around_give_no_number():
    def regret(times, horizon=10**12):
        return bib.expected_regret(bib.ImprovableArms([1, 0], feedback="full"), LEADER, times, horizon)

    times = np.array([7_517_291, 2**32 + 10**8])
    for function in (regret, lambda times: bib.unconstrain_times(times, 10**12)):
        with pytest.raises(ValueError, match="pass them as floats"):
            jax.jit(function)(times)
    with pytest.raises(ValueError, match="pass it as a float"):
        jax.vmap(regret, (None, 0))([30, 400], np.array([10**6, 10**12]))
