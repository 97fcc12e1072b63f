"""What users write every day stays on the kernel, with its gradient. A new JAX may spell it in new ways."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax import nn
from jax.scipy import special, stats

from bib_jax.backends.backend import Backend

pytestmark = [pytest.mark.quick, pytest.mark.device]
if jax.__version_info__ < (0, 11):  # On a newer JAX every family always runs.
    pytestmark.append(pytest.mark.crossing)
KEY, LABEL = jax.random.key(0), np.int32(1)


def named(module, names):
    return {f"{module.__name__}.{name}": getattr(module, name) for name in names.split()}


def stepped(optimizer):
    def two_steps(x):
        memory = optimizer.init(x)
        for _ in range(2):
            updates, memory = optimizer.update(jnp.sin(x), memory, x)
            x = optax.apply_updates(x, updates)
        return x

    return two_steps


def layers(x):
    cell, network = eqx.nn.GRUCell(4, 4, key=KEY), eqx.nn.MLP(4, 4, 8, 2, nn.gelu, key=KEY)
    return eqx.nn.LayerNorm(4)(network(cell(x, x[::-1])))


def positive(x):
    return jnp.outer(x, x) + jnp.eye(len(x))


FAMILIES = {
    "activations": named(
        nn,
        "celu elu gelu hard_sigmoid hard_tanh leaky_relu log_sigmoid log_softmax logsumexp mish relu relu6 "
        "selu sigmoid silu soft_sign softmax softplus",
    )
    | {"standardize": lambda x: nn.standardize(x, epsilon=0.1)},
    "elementary": named(jnp, "abs cos exp exp2 expm1 log log10 log1p log2 reciprocal sin sqrt square tanh")
    | {
        "logaddexp": lambda x: jnp.logaddexp(x, 1),
        "power": lambda x: x**x,
        "clip": lambda x: x.clip(0.3, 0.6),
    },
    "reductions": named(jnp, "cumsum cumprod diff max mean min nan_to_num prod sort std sum var")
    | {"norm": jnp.linalg.norm, "empty": lambda x: jnp.empty_like(x).at[:].set(x)}
    | {"median": lambda x: x - jnp.median(jax.lax.stop_gradient(x))},
    "statistics": named(special, "entr erf erfc expit log_ndtr logit ndtr ndtri")
    | {"normal": stats.norm.logpdf, "cdf": stats.norm.cdf, "xlogy": lambda x: special.xlogy(x, 1 - x)},
    "losses": {
        "softmax": lambda x: optax.softmax_cross_entropy_with_integer_labels(x, LABEL),
        "binary": lambda x: optax.sigmoid_binary_cross_entropy(x, jnp.arange(4) % 2),
        "huber": optax.huber_loss,
        "squared": optax.l2_loss,
    },
    "optimisers": {
        name: stepped(getattr(optax, name)(optax.cosine_decay_schedule(0.1, 5)))
        for name in ("sgd", "adam", "adamw", "adagrad", "rmsprop")
    },
    "matrices": {
        "solve": lambda x: jnp.linalg.solve(positive(x), x),
        "cholesky": lambda x: jnp.linalg.cholesky(positive(x)),
        "layers": layers,
    },
    "loops": {
        "scan": lambda x: jax.lax.scan(lambda total, one: (jnp.tanh(total + one),) * 2, 0.0, x)[1],
        "cond": lambda x: jax.lax.cond(x[0] > 0.5, jnp.tanh, jnp.exp, x),
    },
}


@pytest.mark.crossing
@pytest.mark.parametrize("family", FAMILIES)
def test_everyday_functions_and_their_gradients_stay_on_the_kernel(family):
    def values_and_gradients(_, x):
        weighted = {name: lambda x, f=f: jnp.sum(jnp.cos(f(x))) for name, f in FAMILIES[family].items()}
        return {name: jax.value_and_grad(function)(x) for name, function in weighted.items()}

    def results(backend):
        runner = Backend(backend, jax.default_backend())
        with jax.default_matmul_precision("highest"):
            return jax.jit(lambda x: runner.map(values_and_gradients, (), x)[0])(inputs)

    inputs = np.random.default_rng(0).uniform(0.1, 0.9, (4, 8)).astype(np.float32)
    found, expected = results("kernel"), results("xla")
    for name in FAMILIES[family]:
        for one, other in zip(found[name], expected[name], strict=True):
            np.testing.assert_allclose(one, other, rtol=1e-3, atol=1e-4, err_msg=name)
