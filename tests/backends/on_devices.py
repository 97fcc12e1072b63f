"""A user's own code on several CPU devices. `test_batching.py` runs this in a process of its own."""

import jax

jax.config.update("jax_platforms", "cpu")
jax.config.update("jax_num_cpu_devices", 2)

import jax.numpy as jnp  # noqa: E402
import numpy as np  # noqa: E402

import bib_jax as bib  # noqa: E402

SPLIT, KEYS = jax.P("runs"), jax.random.split(jax.random.key(0), 8)
AUTO, EXPLICIT = (jax.make_mesh([2], ["runs"], (kind,)) for kind in list(jax.sharding.AxisType)[:2])
COINS = bib.Stationary([0.5, 0.4, 0.3], noise="bernoulli")


def ways(function, inputs):
    """By name, a function over a batch on two devices, with its input and its mesh."""
    batched = jax.vmap(function)
    mapped = jax.shard_map(batched, mesh=AUTO, in_specs=SPLIT, out_specs=SPLIT)
    explicit = jax.device_put(inputs, jax.NamedSharding(EXPLICIT, SPLIT))
    return {
        "sharded": (batched, jax.device_put(inputs, jax.NamedSharding(AUTO, SPLIT)), None),
        "explicitly sharded": (batched, explicit, None),
        "with the mesh set": (batched, explicit, EXPLICIT),
        "shard_map": (mapped, inputs, None),
        "pmap": (jax.pmap(batched), inputs.reshape(2, -1, *inputs.shape[1:]), None),
    }


def check(function, inputs, on_the_kernel=False):
    expected = jax.jit(jax.vmap(function))(inputs)
    assert len(np.unique(expected)) > 2
    for name, (split, given, mesh) in ways(function, inputs).items():
        with jax.set_mesh(mesh):
            lowered = (split if name == "pmap" else jax.jit(split)).lower(given)
            found = lowered.compile()(given)
        assert ("@bib_jax_" in lowered.as_text()) == on_the_kernel, name
        assert found.addressable_data(0).size == found.size // 2, name
        np.testing.assert_allclose(
            np.reshape(np.asarray(found), expected.shape), expected, 1e-3, err_msg=name
        )


def rollouts():
    check(lambda key: bib.rollout(COINS, bib.KLUCB(), [5], 40, key).pulls, KEYS, on_the_kernel=True)
    recorded = {"record": lambda round: round.feedback.reward}
    check(lambda key: bib.rollout(COINS, bib.UCB(), None, 40, key, **recorded).records.sum(), KEYS)


def expectations():
    leader = bib.ImprovableArms([0.5, 0.4], feedback="full"), bib.FollowTheLeader()
    times = jnp.array([[10.0, 300], [20, 400], [30, 500], [40, 600]])
    check(jax.grad(lambda times: bib.expected_regret(*leader, times, 10**5)), times)


def gradients_through_shard_map():
    """Of a shared number, and of each device's own."""

    def regret(sigma, times):
        environment = bib.ImprovableArms([0.5, 0.4], sigma)
        return bib.expected_regret(environment, bib.SuccessiveElimination("tight"), times, 10**5)

    batched, inputs = jax.vmap(regret, (None, 0)), (1.0, jnp.array([[10.0], [500]]))
    mapped = jax.shard_map(batched, mesh=AUTO, in_specs=(jax.P(), SPLIT), out_specs=SPLIT)
    found, expected = (
        jax.grad(lambda *x, f=f: (f(*x) ** 2).sum(), (0, 1))(*inputs) for f in (mapped, batched)
    )
    jax.tree.map(lambda one, other: np.testing.assert_allclose(one, other, 1e-4), found, expected)


def simulations():
    """One program serves both devices, and an odd number of runs leaves them unequal shares."""
    compiled, options = [], {"horizon": 300, "runs": 2 * 1024 + 21, "checkpoints": np.arange(1, 300)}
    jax.monitoring.register_event_duration_secs_listener(
        lambda event, _, fun_name="", **more: "backend_compile" in event and compiled.append(fun_name)
    )
    both = bib.simulate(COINS, bib.UCB(), **options)
    assert both.backend == "kernel"
    assert sum("advance" in name for name in compiled) == 1
    with jax.default_device(jax.devices()[1]):
        one = bib.simulate(COINS, bib.UCB(), **options)
    np.testing.assert_array_equal(both.regret_curve, one.regret_curve)
    np.testing.assert_array_equal(both.pulls, one.pulls)
