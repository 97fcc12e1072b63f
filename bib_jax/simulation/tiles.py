"""Setups as arrays, for a batch.

A point is one setup, and `Points` stacks several. A tile is a fixed number of runs that are simulated
together, each of any point. Each run has a lane: its position on the last axis of the tile's arrays.
"""

import dataclasses
import enum
import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from bib_jax.model.capabilities.policy import Policy
from bib_jax.model.plans import Plan
from bib_jax.numerics import random
from bib_jax.numerics.trees import is_layer, replace
from bib_jax.numerics.types import AnyArray
from bib_jax.simulation.experiment import Setup
from bib_jax.simulation.streams import run_words


class _Role(enum.StrEnum):
    OWN = "a copy for each lane"
    SHARED = "one copy, since a table or a policy's weights are too big to repeat"
    STATIC = "not a number, or a layer's setting"


def _role(leaf: Any, in_policy: bool, in_layer: bool) -> _Role:
    if not eqx.is_array_like(leaf) or (in_layer and not eqx.is_array(leaf)):
        return _Role.STATIC
    return _Role.SHARED if getattr(leaf, "ndim", 0) >= (1 if in_policy else 2) else _Role.OWN


@functools.lru_cache
def _surroundings(structure: Any, in_policy: bool = False, in_layer: bool = False) -> list[tuple[bool, bool]]:
    """For each leaf of a pytree of this structure, whether it is within a `Policy`, and within one of
    Equinox's layers. Those branch on their Python numbers, such as a dropout rate."""
    if (node := structure.node_data()) is None:
        return [(in_policy, in_layer)]
    in_layer |= is_layer(node[0])
    inside = in_policy or issubclass(node[0], Policy), in_layer
    return [flags for child in structure.children() for flags in _surroundings(child, *inside)]


def _having(role: _Role, leaves: Sequence[Any], roles: Sequence[_Role]) -> list[Any]:
    return [leaf for leaf, its_role in zip(leaves, roles, strict=True) if its_role is role]


@dataclasses.dataclass(frozen=True)
class Layout:
    """The static part of a setup: two setups with one layout share a compilation."""

    structure: Any
    roles: tuple[_Role, ...]
    static: tuple[Any, ...]

    @classmethod
    def split(cls, setup: Any, varying: Sequence[Any] = ()) -> tuple[Self, list[Any], list[Any]]:
        """A pytree's layout, its per-lane leaves, which include the `varying` ones, and its shared leaves."""
        leaves, structure = jax.tree.flatten(setup)
        roles = tuple(
            _Role.OWN if any(leaf is one for one in varying) else _role(leaf, *flags)
            for leaf, flags in zip(leaves, _surroundings(structure), strict=True)
        )
        own, shared, static = (_having(role, leaves, roles) for role in _Role)
        return cls(structure, roles, tuple(static)), own, shared

    def own_of(self, leaves: Sequence[Any]) -> list[Any]:
        """Of a list with an entry for each leaf, the entries of the per-lane leaves."""
        return _having(_Role.OWN, leaves, self.roles)

    def join(self, own: Sequence[Any], shared: Sequence[Any]) -> Any:
        """The inverse of `split`."""
        sources = dict(zip(_Role, map(iter, (own, shared, self.static)), strict=True))
        return jax.tree.unflatten(self.structure, [next(sources[role]) for role in self.roles])


def batch_key(setup: Any) -> Any:
    """Setups with equal keys can be stacked."""
    layout, own, shared = Layout.split(setup)
    return layout, tuple(getattr(leaf, "shape", ()) for leaf in own), tuple(map(id, shared))


@dataclasses.dataclass(frozen=True)
class Points:
    """Setups of one layout, with their `own` leaves stacked on the last axis."""

    layout: Layout
    own: list[AnyArray]
    shared: list[AnyArray]

    @classmethod
    def of(cls, setups: Sequence[Any]) -> Self:
        """From pytrees with one `batch_key`."""
        layout, _, shared = Layout.split(setups[0])
        return cls.from_leaves(layout, (layout.own_of(jax.tree.leaves(setup)) for setup in setups), shared)

    @classmethod
    def from_leaves(cls, layout: Layout, owns: Iterable[Sequence[Any]], shared: list[Any]) -> Self:
        """From each setup's per-lane leaves."""
        columns = zip(*owns, strict=True)
        return cls(layout, [np.moveaxis(np.array(column), 0, -1) for column in columns], shared)

    @property
    def count(self) -> int:
        return self.own[0].shape[-1]

    def setup(self, index: int) -> Setup:
        """One of the points, as a setup with Python's numbers."""
        own = [leaf[..., index] for leaf in self.own]
        return self.layout.join([leaf if leaf.ndim else leaf.item() for leaf in own], self.shared)

    def alone(self, index: int) -> Self:
        """One of the points."""
        return type(self)(self.layout, [leaf[..., index : index + 1] for leaf in self.own], self.shared)

    def repeated(self, count: int) -> Self:
        """Each point `count` times in a row."""
        return type(self)(self.layout, [leaf.repeat(count, axis=-1) for leaf in self.own], self.shared)

    def under(self, plans: Plan, gap_scales: AnyArray) -> Self:
        """The points under these plans and gap scales, which are stacked on their first axis."""
        plan = Plan(plans.edges.T, plans.due.T)
        varied = replace(self.layout.join(self.own, self.shared), plan=plan, gap_scale=gap_scales)
        return type(self)(self.layout, self.layout.own_of(jax.tree.leaves(varied)), self.shared)


class Tile(eqx.Module):
    """Runs that advance together. `own` leaves and the two words of `keys` have one run per lane, on the
    last axis. `checkpoints` are increasing rounds, of which the last is the horizon."""

    own: list[AnyArray]
    shared: list[AnyArray]
    keys: random.Words
    checkpoints: AnyArray
    layout: Layout = eqx.field(static=True)

    @classmethod
    def of(cls, setup: Setup, horizon: int, width: int) -> Self:
        """The first runs of seed 0 for one setup: for tracing, compiling and testing a driver."""
        points, runs = Points.of([setup]), np.arange(width)
        own = [leaf.take(0 * runs, axis=-1) for leaf in points.own]
        return cls(own, points.shared, run_words(0, runs), np.array([horizon]), points.layout)

    @property
    def horizon(self) -> Array:
        return jnp.asarray(self.checkpoints)[-1]

    @property
    def width(self) -> int:
        return len(self.keys[0])

    def map(self, function: Callable[..., Any], *lanes: Any) -> Any:
        """`function(setup, *slices)` for each run, stacked on the last axis."""

        def one(own: list[AnyArray], *slices: Any) -> Any:
            return function(self.layout.join(own, self.shared), *slices)

        return jax.vmap(one, in_axes=-1, out_axes=-1)(self.own, *lanes)
