"""The kernel against XLA, on a user's own parts.

The two round differently, so whole runs part ways at near ties. Instead, both play each short segment of a
long run from the same state. A control shows how often rounding alone changes a segment: it is XLA again,
from a state whose floats are off in their last digits.
"""

import collections
import functools
import warnings
from typing import Any

import jax
import numpy as np

from bib_jax.backends.compiling import loop_jit, quick_jit
from bib_jax.numerics.trees import replace
from bib_jax.simulation.carry import Carry
from bib_jax.simulation.choice import driver_for, engine_for, why_not_leaping
from bib_jax.simulation.code import code_of
from bib_jax.simulation.driver import Driver
from bib_jax.simulation.experiment import Experiment
from bib_jax.simulation.request import Request
from bib_jax.simulation.tiles import Tile

_RUNS, _SEGMENT = 64, 25
_ROUNDING, _TOLERANCE = 2.0**-22, 1e-3
"""Normal draws have float32's resolution at either precision."""
_start, _advance = quick_jit(Driver.start, static_argnums=0), loop_jit(Driver.advance, static_argnums=0)


def check_backends(experiment: Experiment) -> None:
    """Raise an AssertionError if the kernel plays this experiment otherwise than XLA does."""
    settings = [("step", False), ("step", True)] + ([] if why_not_leaping(experiment) else [("leap", True)])
    for engine, double in settings:
        where = f"{'float64' if double else 'float32'} on the {engine} engine"
        try:
            with jax.enable_x64(double):
                difference = _difference(experiment, engine)
        except (TypeError, ValueError) as error:
            warnings.warn(f"the back ends were not compared in {where}: {error}", stacklevel=4)
            continue
        assert not difference, (
            f"the kernel differs from XLA in {where}: {difference}. This is a fault in bib_jax, not in your "
            "code. Please report it, and pass backend='xla' until it is mended"
        )


def _difference(experiment: Experiment, engine: str) -> str | None:
    code = code_of(experiment.setup, engine_for(Request(engine)))
    xla, kernel = (driver_for(Request(engine, backend=name), code) for name in ("xla", "auto"))
    in_xla, in_kernel = functools.partial(_advance, xla), functools.partial(_advance, kernel)
    # Copies, since JAX remembers a NumPy array at the first precision that it met.
    tile = jax.tree.map(np.array, Tile.of(experiment.setup, experiment.horizon, _RUNS))
    carry = _start(xla, tile, _RUNS)
    generator, done = np.random.default_rng(0), 0.0
    by_kernel, by_rounding = collections.Counter[str](), collections.Counter[str]()
    while done < 1:
        found, _, choice = in_kernel(tile, carry, _SEGMENT)
        if choice.name != "kernel":
            return None
        control = in_xla(tile, _jittered(carry, generator), _SEGMENT)[0]
        carry, done, _ = in_xla(tile, carry, _SEGMENT)
        by_kernel += _runs_that_differ(found, carry)
        by_rounding += _runs_that_differ(control, carry)
    for name, count in by_kernel.items():
        if count > 4 * by_rounding[name] + 8:
            return f"`{name}` differs after {count} segments, where rounding explains {by_rounding[name]}"
    return None


def _jittered(carry: Carry, generator: np.random.Generator) -> Carry:
    def jitter(leaf: Any) -> Any:
        if not jax.dtypes.issubdtype(leaf.dtype, np.floating):
            return leaf
        values = np.asarray(leaf)
        moved = values * (1 + _ROUNDING * generator.choice([-1, 1], values.shape))
        return np.where(values == np.round(values), values, moved).astype(values.dtype)

    return replace(carry, run=jax.tree.map(jitter, carry.run))


def _runs_that_differ(found: Carry, expected: Carry) -> collections.Counter[str]:
    """For each array of a run's state, by its path."""
    counts = collections.Counter[str]()
    for (path, one), other in zip(
        jax.tree.leaves_with_path(found.run), jax.tree.leaves(expected.run), strict=True
    ):
        if jax.dtypes.issubdtype(one.dtype, jax.dtypes.prng_key):
            same = np.asarray(one == other)
        else:
            tolerance = _TOLERANCE * jax.dtypes.issubdtype(one.dtype, np.floating)
            same = np.isclose(np.asarray(one), np.asarray(other), tolerance, tolerance, equal_nan=True)
        counts[jax.tree_util.keystr(path).lstrip(".")] = int((~same).reshape(-1, _RUNS).any(axis=0).sum())
    return counts
