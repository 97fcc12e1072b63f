"""Agents whose ordinary code the kernel must get right, and what happens when the kernel itself fails."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import bib_jax as bib
from bib_jax.backends.kernel import cpu, elementary, elementwise, primitives
from tests.helpers import EpsilonGreedy

TWO = bib.Stationary([1.0, 0.0])


class Computing(bib.Agent):
    """Plays arm 1 in the rounds that a function picks, so on `TWO` its regret counts them."""

    picks: object = eqx.field(static=True)

    def init(self, problem, key):
        return ()

    def act(self, state, context, key):
        return state, self.picks(context.round).astype(int)

    def update(self, state, context, feedback):
        return state


def square_roots(values):
    def root(value):
        return lax.while_loop(lambda guess: guess * guess < value, lambda guess: guess + 1, 0)

    return jax.vmap(root)(values)


@pytest.mark.crossing
@pytest.mark.device
@pytest.mark.parametrize(
    ("picks", "rounds"),
    [
        (lambda t: (jnp.arange(4) < t) @ (jnp.arange(4) < 2), 100),
        (lambda t: jnp.arange(3.0).at[t % 3].apply(lambda old: old + 5).max() == 7, 33),
        (lambda t: (t == 2.0 ** jnp.arange(8.0)).any(), 7),
        (lambda t: lax.reduce(jnp.arange(3.0) * t, 8.0, lax.max, (0,)) == 8, 4),
        (lambda t: lax.broadcast_in_dim(jnp.arange(6).reshape(2, 3) * t, (3, 2), (1, 0))[0, 1] == 3 * t, 100),
        (lambda t: 1 / jnp.maximum(-(t - 1.0), 0.0) > 0, 100),
        (lambda t: square_roots(jnp.array([t, 4 * t])).sum() == 3, 1),
    ],
    ids=["boolean product", "apply", "power", "initial value", "broadcast", "minus zero", "vmapped while"],
)
def test_ordinary_code_has_its_right_regret_on_the_kernel(picks, rounds):
    in_float64 = bib.Stationary([1.0, 0.0], sigma=1e-7)
    result = bib.simulate(in_float64, Computing(picks), horizon=100, runs=2, backend="kernel")
    assert result.regret.tolist() == [rounds] * 2


class Switching(EpsilonGreedy):
    at: int = 10**12

    def act(self, state, context, key):
        return state, jnp.where(context.round >= self.at, 1, 0)


@pytest.mark.crossing
@pytest.mark.parametrize("backend", ["kernel", "xla"])
def test_a_large_integer_field_does_not_wrap_round(backend):
    over = {"agent.at": [91, 3 * 10**9, 10**12]}
    table = bib.sweep(TWO, Switching(), horizon=100, runs=1, over=over, backend=backend)
    assert table["regret"].tolist() == [10, 0, 0]


def test_an_integer_that_does_not_fit_is_refused_by_its_name():
    with pytest.raises(ValueError, match=r"agent\.inner\.at is too large for an integer of 32 bits"):
        bib.rollout(TWO, bib.Restart(Switching(at=np.int64(10**12))), None, 10, jax.random.key(0))
    with pytest.raises(ValueError, match=r"agent\.at is too large for an integer of 64 bits"):
        bib.simulate(TWO, Switching(at=10**30), horizon=10, runs=1)


def test_a_float_beyond_float32_s_range_keeps_its_value():
    class Tiny(Switching):
        def act(self, state, context, key):
            return state, (self.epsilon == 0).astype(int)

    assert bib.simulate(TWO, Tiny(epsilon=1e-60, at=0), horizon=10, runs=1).mean == 0


@pytest.fixture
def fresh():
    """A planted fault must neither meet compiled code, nor leave any."""
    yield jax.clear_caches()
    jax.clear_caches()


def _crash(*arguments, **options):
    raise IndexError("planted")


FAILURES = {
    "compiling": lambda patch: patch.setattr(cpu, "optimised", _crash),
    "registering": lambda patch: patch.setattr(
        cpu, "_HANDLER", cpu._HANDLER.replace("i32 0, i32 3", "i32 9, i32 9")
    ),
    "launching": lambda patch: patch.setattr(cpu, "launcher", lambda *_: ("never_registered", {}, 0)),
}


@pytest.mark.crossing
@pytest.mark.quick
@pytest.mark.skipif(jax.default_backend() != "cpu", reason="it breaks the CPU's kernel")
@pytest.mark.parametrize("stage", FAILURES)
def test_any_failure_of_the_kernel_gives_a_warning_and_xla(stage, fresh, monkeypatch):
    agent = Computing(lambda t: t % 5 == 0)
    FAILURES[stage](monkeypatch)
    with pytest.warns(UserWarning, match="XLA runs instead.* the kernel failed"):
        result = bib.simulate(TWO, agent, horizon=20, runs=3)
    assert (result.backend, result.regret.tolist()) == ("xla", [4, 4, 4])
    with pytest.raises((IndexError, jax.errors.JaxRuntimeError)):
        bib.simulate(TWO, agent, horizon=20, runs=3, backend="kernel")
    if stage != "launching":
        keys = jax.random.split(jax.random.key(0), 2)
        with pytest.warns(UserWarning, match="the kernel failed"):
            assert jax.vmap(lambda key: bib.rollout(TWO, agent, None, 20, key).regret)(keys).tolist() == [
                4,
                4,
            ]


def test_an_error_in_a_user_s_own_code_is_not_blamed_on_the_kernel(recwarn):
    with pytest.raises(IndexError, match="planted"):
        bib.simulate(TWO, Computing(_crash), horizon=20, runs=3)
    assert not recwarn


class RarelyPaying(bib.Stationary):
    def step(self, state, context, arm, key):
        state, feedback = super().step(state, context, arm, key)
        bonus = jnp.where(context.round == 2000, jnp.tanh(context.round * 1.0), 0)
        return state, bib.Feedback.bandit(arm, self.arms, feedback.observation + bonus)


@pytest.mark.crossing
@pytest.mark.parametrize(
    ("check", "broken_in"),
    [
        (
            lambda: bib.testing.check_agent(Computing(lambda t: (t == 1777) & (jnp.tanh(t * 1.0) > 0))),
            "float64",
        ),
        (lambda: bib.testing.check_environment(RarelyPaying([0.5, 0.4])), "float32"),
    ],
    ids=["agent", "environment"],
)
def test_the_checks_catch_a_wrong_rule_in_a_rare_branch_and_own_up(check, broken_in, fresh, monkeypatch):
    def wrong(x):
        return -elementary.tanh(x) if x.dtype == broken_in else elementary.tanh(x)

    monkeypatch.setitem(primitives.RULES, "tanh", elementwise._elementwise(wrong, primitives.FLOATS))
    with pytest.raises(
        AssertionError, match=f"differs from XLA in {broken_in}.* a fault in bib_jax, not in your"
    ):
        check()
