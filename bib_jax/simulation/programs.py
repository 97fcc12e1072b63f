"""The compiled steps of a tile's life: make its lanes, start, advance, and finish."""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from bib_jax.backends.backend import Choice
from bib_jax.backends.compiling import loop_jit, quick_jit, safe_in_threads
from bib_jax.backends.devices import on_each_device
from bib_jax.backends.tiling import Footprint
from bib_jax.numerics import random
from bib_jax.simulation.carry import Carry
from bib_jax.simulation.driver import Driver
from bib_jax.simulation.tiles import Layout, Points, Tile

_USUAL_WIDTH = 2**10
_KEPT = 64
"""A compiled program takes about 7 MB, so only the latest are kept."""


class Common(NamedTuple):
    """What all the runs of a batch share."""

    shared: list[Any]
    checkpoints: Any


class Lanes(NamedTuple):
    """What each run has to itself."""

    own: list[Any]
    keys: tuple[Any, Any]


@dataclasses.dataclass(frozen=True)
class Kind:
    """What a batch's programs depend on. `own` and `shared` are the types of a point's arrays."""

    driver: Driver
    double: bool
    devices: tuple[Any, ...]
    layout: Layout
    own: tuple[jax.ShapeDtypeStruct, ...]
    shared: tuple[jax.ShapeDtypeStruct, ...]
    checkpoints: int


class Programs:
    """Each takes what is common and what is each device's own, and runs on all the devices at once."""

    def __init__(self, kind: Kind) -> None:
        self._kind = kind
        self.lanes = self._compiled(quick_jit, self._lanes)
        self._jitted_start = self._compiled(quick_jit, self._start)
        self.start = safe_in_threads(self._jitted_start)
        self.advance = safe_in_threads(self._compiled(loop_jit, self._advance))
        self.finish = safe_in_threads(self._compiled(quick_jit, self._finish))

    @staticmethod
    def of(driver: Driver, double: bool, devices: list[Any], points: Points, checkpoints: int) -> "Programs":
        with jax.enable_x64(double):
            own = tuple(_type_of(leaf, leaf.shape[:-1]) for leaf in points.own)
            shared = tuple(_type_of(leaf, leaf.shape) for leaf in points.shared)
        return _latest(Kind(driver, double, tuple(devices), points.layout, own, shared, checkpoints))

    @functools.cached_property
    def footprint(self) -> Footprint:
        """Nothing is allocated to find it."""
        kind, scratch = self._kind, []

        def types(leaf: Any) -> jax.ShapeDtypeStruct:
            shape = (*leaf.shape, _USUAL_WIDTH)  # At that width, this trace serves the batch too.
            return _type_of(leaf, (len(kind.devices) * shape[0], *shape[1:]))

        def note_scratch(common: Common, own: tuple[Lanes, Carry]) -> None:
            scratch.append(kind.driver.scratch_bytes(self._tile(common, own[0]), own[1]))

        with jax.enable_x64(kind.double), jax.default_device(kind.devices[0]):
            lanes = Lanes(list(map(types, kind.own)), (types(np.uint32(0)),) * 2)
            common = Common(list(kind.shared), _type_of(np.int64(0), (kind.checkpoints,)))
            carry = self._jitted_start.eval_shape(
                common, (lanes, _type_of(np.int32(0), (len(kind.devices),)))
            )
            jax.eval_shape(on_each_device(note_scratch, kind.devices), common, (lanes, carry))
        # Unless the runs are in float64, `finish` has a second copy of the tables, which is twice as large.
        shared = _bytes_of(common) * (1 if kind.double else 3)
        return Footprint(_bytes_of((lanes, carry)) // (_USUAL_WIDTH * len(kind.devices)), scratch[0], shared)

    def _compiled(self, jit: Callable[..., Any], function: Callable[[Any, Any], Any]) -> Any:
        return jit(on_each_device(function, self._kind.devices))

    def _lanes(self, common: tuple[list[Array], Array], own: tuple[Array, Array]) -> tuple[Lanes, Lanes]:
        """From all the points and the seed, and each lane's point and run: the lanes in the runs' precision,
        and in float64 for `finish`."""
        (points, seed), (point, run) = common, own
        wide = [leaf.take(point, axis=-1, mode="clip") for leaf in points]
        keys = random.threefry((seed[0], seed[1]), np.uint32(0), run)
        narrow = [leaf.astype(like.dtype) for leaf, like in zip(wide, self._kind.own, strict=True)]
        return Lanes(narrow, keys), Lanes(wide, keys)

    def _start(self, common: Common, own: tuple[Lanes, Array]) -> Carry:
        lanes, wanted = own
        return self._kind.driver.start(self._tile(common, lanes), wanted[0])

    def _advance(
        self, common: tuple[Common, Array, Array], own: tuple[Lanes, Carry]
    ) -> tuple[Carry, Array, Array, Choice]:
        """Also says whether all runs have passed `until` checkpoints, and how much of their work is done."""
        (shared, amount, until), (lanes, carry) = common, own
        carry, share, choice = self._kind.driver.advance(self._tile(shared, lanes), carry, amount, until)
        return carry, (carry.measured >= until).all()[None], share[None], choice

    def _finish(self, common: Common, own: tuple[Lanes, Carry]) -> dict[str, Array]:
        lanes, carry = own
        results = self._kind.driver.finish(self._tile(common, lanes), carry)
        return {name: jnp.moveaxis(values, -1, 0) for name, values in results.items()}

    def _tile(self, common: Common, lanes: Lanes) -> Tile:
        return Tile(lanes.own, common.shared, lanes.keys, common.checkpoints, self._kind.layout)


_latest = functools.lru_cache(_KEPT)(Programs)


def _type_of(leaf: Any, shape: tuple[int, ...]) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(shape, jax.dtypes.canonicalize_dtype(leaf.dtype))


def _bytes_of(tree: Any) -> int:
    return sum(math.prod(leaf.shape) * leaf.dtype.itemsize for leaf in jax.tree.leaves(tree))
