import _thread
import concurrent.futures
import threading
import time
import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import bib_jax as bib
from bib_jax.backends.devices import thread_pool, usable_cores
from tests.helpers import CLOSED_FORM, FIVE, LEADER, TIGHT, EpsilonGreedy, Impatient, z_score

PAPER = bib.SuccessiveElimination()


def step(environment, agent=TIGHT, schedule=CLOSED_FORM, horizon=1000, runs=8, **options):
    return bib.simulate(environment, agent, schedule, horizon=horizon, runs=runs, engine="step", **options)


@pytest.mark.crossing
@pytest.mark.parametrize(
    ("environment", "agent", "regret", "stderr"),
    [
        (bib.ImprovableArms(FIVE), PAPER, 750.50, 0.16),
        (bib.ImprovableArms(FIVE, increments=0.01), PAPER, 828.87, 0.16),
        (bib.ImprovableArms(FIVE, increments=0.01), TIGHT, 363.52, 0.17),
        (bib.DecreasingBiases(FIVE, alpha=1), TIGHT, 8006.1, 6.4),
        (bib.ImprovableArms(FIVE, feedback="full"), LEADER, 8.4861, 0),
        (bib.ImprovableArms(FIVE, increments=0.01, feedback="full"), LEADER, 86.826, 0),
        (bib.DecreasingBiases(FIVE, feedback="full"), LEADER, 3338.2, 0),
    ],
)
def test_expected_regrets_hold_within_four_standard_errors(environment, agent, regret, stderr):
    assert z_score(step(environment, agent, horizon=10**5, runs=1024).regret, regret, stderr) < 4


def test_a_slightly_wrong_alpha_misses_that_regret():
    assert (
        z_score(
            step(bib.ImprovableArms(FIVE, alpha=0.49), PAPER, horizon=10**5, runs=1024).regret, 750.50, 0.16
        )
        > 4
    )


@pytest.mark.quick
@pytest.mark.device
def test_a_run_is_the_same_alone_in_a_large_odd_batch_and_in_rollout():
    environment = bib.DecreasingBiases(FIVE, alpha=1, sigma=0.1, phi=0.1)
    few, many = (step(environment, runs=runs, horizon=200) for runs in (8, 32_769))
    np.testing.assert_array_equal(few.regret, many.regret[:8])
    replay = jax.jit(
        jax.vmap(lambda run: bib.rollout(environment, TIGHT, CLOSED_FORM, 200, bib.run_key(0, run)))
    )
    replayed = replay(jnp.arange(32_769))
    # Two programs may round a near tie differently; a miscompiled batch gets half its rows wrong.
    assert (replayed.pulls == many.pulls).all(axis=1).mean() > 0.999
    assert (replayed.retrain_times == many.retrain_times).all(axis=1).mean() > 0.999
    assert len(np.unique(many.regret)) > 100


@pytest.mark.quick
def test_new_numbers_compile_nothing(compilations):
    step(bib.ImprovableArms(FIVE))
    compilations.clear()
    step(
        bib.ImprovableArms([5, 4, 3, 2, 1], sigma=np.float32(2), alpha=1, increments=1),
        schedule=[1, 2.5, 7],
        seed=2**40,
        runs=999,
        horizon=77,
    )
    assert not compilations
    step(bib.ImprovableArms(FIVE * 7))
    assert "jit(_advance)" in compilations


def test_planned_times_in_one_loop_queue():
    assert (
        step(bib.ImprovableArms(FIVE), schedule=[2, 3, 4], horizon=20).retrain_times.tolist()
        == [[6, 11, 16]] * 8
    )


def test_other_agents_retrain_once_a_round_from_round_one():
    result = step(bib.ImprovableArms(FIVE, increments=1, feedback="full"), LEADER, [1, 1, 4.2])
    assert result.retrain_times[0].tolist() == [1, 2, 5]
    assert (result.delay_regret == 2).all()


def test_a_time_beyond_the_horizon_never_happens_and_is_charged_to_the_end():
    result = step(bib.ImprovableArms(FIVE, increments=0.5), schedule=[6, 101, np.inf], horizon=100)
    assert result.retrain_times[0].tolist() == [6, 101, 101]
    assert (result.delay_regret == 0.5 * (5 + 99 + 98)).all()
    assert (
        step(bib.ImprovableArms(FIVE, increments=0.5, budget=3), schedule=[6], horizon=100).delay_regret
        == 101
    ).all()


def test_one_arm_has_only_delay_regret():
    result = step(
        bib.ImprovableArms([0], increments=[1, 1]), schedule=[3, 5], horizon=10, checkpoints=[1, 2, 4, 9]
    )
    assert (result.regret == 5).all()
    assert result.regret_curve[0].tolist() == [1, 3, 5, 5]


def test_the_last_loop_is_cut_at_the_horizon():
    result = step(bib.ImprovableArms(np.arange(10) / 10), schedule=None, horizon=3)
    assert result.pulls[0].tolist() == [1] * 3 + [0] * 7
    assert result.mean == pytest.approx(2.4, abs=1e-12)


def test_regret_is_pulls_times_gaps_even_below_float32():
    assert not step(bib.ImprovableArms([0.3] * 5)).regret.any()
    result = step(bib.ImprovableArms([0.5, 0.5, 0.1, 0.5 - 1e-9, 0.5]))
    np.testing.assert_allclose(result.regret, result.pulls @ [0, 0, 0.4, 1e-9, 0], rtol=1e-13)


def test_gaps_below_float32_s_resolution_of_the_mean_are_still_learnt():
    environment = bib.ImprovableArms([1] + [1 - 2e-8] * 4, sigma=4e-6, alpha=0, feedback="full")
    result = step(environment, LEADER, horizon=10**5, runs=512)
    assert (
        z_score(result.regret, bib.expected_regret(environment, LEADER, [1], 10**5))
        < 4
        < z_score(result.regret, 0.8 * 2e-3)
    )


def test_means_far_from_zero_switch_to_float64():
    near, far = (
        step(bib.ImprovableArms(np.array(FIVE) + level), horizon=5000, runs=64) for level in (0, 1e9)
    )
    assert (near.pulls == far.pulls).all(axis=1).mean() > 0.9


@pytest.mark.crossing
@pytest.mark.parametrize("x64", [False, True])
@pytest.mark.parametrize(("model", "options"), [(bib.ImprovableArms, {}), (bib.DecreasingBiases, {"phi": 0})])
def test_degenerate_parameters_give_finite_results_as_one_vmapped_grid(model, options, x64):
    def regret(sigma, alpha):
        environment = model([3, 2, 1], sigma=sigma, alpha=alpha, **options)
        return bib.rollout(environment, TIGHT, CLOSED_FORM, 100, jax.random.key(0)).regret

    with jax.enable_x64(x64):
        regrets = np.asarray(jax.jit(jax.vmap(regret))(jnp.array([0.0, 0, 1, 1]), jnp.array([0.0, 1, 0, 1])))
    assert np.isfinite(regrets).all()
    assert regrets[:2].tolist() == [3, 3]


class Stubborn(bib.Agent):
    arm: int

    def init(self, problem, key):
        return ()

    def act(self, state, context, key):
        return state, self.arm

    def update(self, state, context, feedback):
        return state


def test_counts_are_exact_beyond_float32():
    pure = bib.rollout(bib.Stationary([0.6, 0.5]), Stubborn(1), None, 2 * 10**7 + 1, jax.random.key(0))
    assert pure.pulls[1] == 2 * 10**7 + 1
    assert pure.regret == pytest.approx(2_000_000.1, rel=1e-7)


@pytest.mark.parametrize("arm", [-1, 0, 2, 3, 4, 5, 6, 2**31 - 1])
def test_every_pull_of_a_long_run_is_counted_and_none_of_an_arm_that_does_not_exist(arm):
    with warnings.catch_warnings(action="ignore"):
        result = step(bib.Stationary(FIVE), Stubborn(np.int32(arm)), None, horizon=5003)
    assert result.pulls[0].tolist() == [5003 * (arm == one) for one in range(5)]
    assert np.isnan(result.mean) == (arm not in range(5))


def test_curves_do_not_change_a_run_and_end_at_its_regret():
    environment = bib.ImprovableArms(FIVE, increments=0.01)
    plain, curved = step(environment), step(environment, checkpoints=12)
    np.testing.assert_array_equal(curved.regret_curve[:, -1], plain.regret)
    assert curved.checkpoints[0] == 1
    assert len(curved.checkpoints) == 12
    assert (np.diff(curved.regret_curve) >= 0).all()
    assert "±" in repr(plain)
    assert plain.to_frame()[["regret", "pulls_4", "retrain_time_3"]].shape == (8, 3)


def test_an_agent_may_pick_its_own_times_but_not_exceed_the_budget():
    result = step(bib.ImprovableArms(FIVE, budget=2), Impatient(), None, horizon=50)
    assert result.retrain_times.tolist() == [[7, 14]] * 8


def test_a_callback_in_an_agent_runs_once_a_round():
    rounds = []

    class Talkative(EpsilonGreedy):
        def act(self, state, context, key):
            jax.debug.callback(lambda round: rounds.append(int(round)), context.round)
            return super().act(state, context, key)

    step(bib.Stationary(FIVE), Talkative(), None, horizon=3)
    assert sorted(rounds) == [1, 2, 3]


def test_an_agent_may_keep_a_key_and_use_jax_s_own_functions():
    class Boltzmann(bib.Agent):
        def init(self, problem, key):
            return key, jnp.zeros(problem.arms)

        def act(self, state, context, key):
            kept, used = jax.random.split(state[0])
            return (kept, state[1]), jax.random.categorical(used, state[1])

        def update(self, state, context, feedback):
            return state[0], state[1].at[feedback.arm].add(feedback.observation / 10)

    environment = bib.Stationary(FIVE)
    alone = bib.rollout(environment, Boltzmann(), None, 50, bib.run_key(0, 3))
    np.testing.assert_array_equal(step(environment, Boltzmann(), None, horizon=50).pulls[3], alone.pulls)


def test_classes_with_the_same_fields_get_their_own_answers():
    class First(EpsilonGreedy):
        def act(self, state, context, key):
            return state, 0

    class Last(EpsilonGreedy):
        def act(self, state, context, key):
            return state, 4

    regret = jax.jit(
        lambda agent: bib.rollout(bib.Stationary(FIVE), agent, None, 10, jax.random.key(0)).regret
    )
    assert [regret(kind()) for kind in (First, Last, First)] == pytest.approx([0, 4, 0])


def test_a_nan_in_an_agent_shows_in_the_result():
    class Broken(EpsilonGreedy):
        def act(self, state, context, key):
            return state, bib.argmax(state.residuals / state.counts, key)

    with pytest.warns(UserWarning, match="8 of 8 runs gave NaN"):
        assert np.isnan(step(bib.Stationary(FIVE), Broken(), None).mean)


def test_an_agent_cannot_read_the_unbiased_reward():
    class Spy(EpsilonGreedy):
        def update(self, state, context, feedback):
            return state.update(bib.Feedback.bandit(0, 5, jnp.abs(feedback.reward - feedback.observation)))

    run = bib.rollout(
        bib.DecreasingBiases(FIVE), Spy(), None, 10, jax.random.key(0), record=lambda r: r.feedback
    )
    assert run.agent_state.means[0] == 0
    assert (run.records.reward != run.records.observation).all()


def test_memory_does_not_grow_with_the_horizon():
    def memory(horizon):
        run = jax.jit(lambda key: bib.rollout(bib.Stationary(FIVE), bib.UCB(), None, horizon, key))
        return run.lower(jax.random.key(0)).compile().memory_analysis().temp_size_in_bytes

    assert memory(10**9) <= memory(10**3)


@pytest.mark.usefixtures("interruptible")
def test_ctrl_c_stops_the_work():
    step(bib.ImprovableArms(FIVE))
    threading.Timer(0.5, _thread.interrupt_main).start()
    with pytest.raises(KeyboardInterrupt):
        step(bib.ImprovableArms(FIVE), horizon=10**7, runs=10**5)
    # The whole job would keep the processor busy for hours.
    time.sleep(1)
    used = time.process_time()
    time.sleep(1)
    assert time.process_time() - used < 0.1


def test_a_short_call_does_not_wait_for_a_long_one_in_another_thread():
    started, released = threading.Event(), threading.Event()
    step(bib.ImprovableArms(FIVE))
    with concurrent.futures.ThreadPoolExecutor(1) as caller:
        # As a long call does, hold one thread of the pool for each worker.
        for _ in range(usable_cores()):
            thread_pool().submit(lambda: started.set() or released.wait())
        started.wait()
        try:
            assert caller.submit(step, bib.ImprovableArms(FIVE)).result(timeout=60).regret.shape == (8,)
        finally:
            released.set()
