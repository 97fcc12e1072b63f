"""What the user's code in a run traces to. Compiled programs and stored runs are known by that."""

import contextlib
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from bib_jax.backends.retracing import Trace, has_users_code
from bib_jax.numerics import random
from bib_jax.simulation.carry import measures
from bib_jax.simulation.driver import play_to_the_end
from bib_jax.simulation.engine import Engine
from bib_jax.simulation.experiment import Setup
from bib_jax.simulation.tiles import Layout

_TRACED_FIELDS = (
    "a part's numbers and state are traced, so Python cannot branch on them or use them as a shape; use "
    "jnp.where, or make such a field static, as in `window: int = eqx.field(static=True, default=50)`"
)


def code_of(setup: Setup, engine: Engine, double: bool | None = None) -> Trace | None:
    """The trace of one run, whatever the setup's numbers; or None if all its parts are built in.

    A host function names the precision. A pure one leaves it as its caller has set it.
    """
    if not has_users_code(setup):
        return None
    layout, *leaves = Layout.split(setup)

    def run(leaves: list[Any], horizon: Array, words: random.Words) -> dict[str, Array]:
        setup = layout.join(*leaves)
        epoch, states = play_to_the_end(engine, setup, horizon, random.key_from(words))
        return measures(engine, setup, epoch, states, horizon)

    with contextlib.nullcontext() if double is None else jax.enable_x64(double), _explained():
        arguments = leaves, np.int64(0), (np.uint32(0), np.uint32(0))
        types = jax.tree.map(
            lambda leaf: jax.ShapeDtypeStruct(np.shape(leaf), jnp.result_type(leaf)), arguments
        )
        return Trace.of(jax.jit(run).trace(*types))


@contextlib.contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except TypeError as error:
        if "tracer" not in repr(error).lower():
            raise
        raise TypeError(f"{_TRACED_FIELDS}\n\n{error}") from error
