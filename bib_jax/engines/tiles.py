"""Setups as arrays: many points stacked, and a tile of runs drawn from them with one run per lane."""

import dataclasses
import enum
from collections.abc import Callable, Sequence
from typing import Any, Self

import equinox as eqx
import jax
import numpy as np

from bib_jax.core import random
from bib_jax.core.parts import replace
from bib_jax.core.records import Plan
from bib_jax.core.types import Numbers
from bib_jax.engines.setup import Setup


class _Role(enum.Enum):
    OWN = "a copy for each lane"
    SHARED = "one copy, since a table is too big to repeat"
    STATIC = "not a number"


def _role(leaf: Any) -> _Role:
    if not eqx.is_array_like(leaf):
        return _Role.STATIC
    return _Role.SHARED if getattr(leaf, "ndim", 0) > 1 else _Role.OWN


def _having(role: _Role, leaves: Sequence[Any], roles: Sequence[_Role]) -> list[Any]:
    return [leaf for leaf, its_role in zip(leaves, roles, strict=True) if its_role is role]


@dataclasses.dataclass(frozen=True)
class Layout:
    """The static part of a setup: two setups with one layout share a compilation."""

    structure: Any
    roles: tuple[_Role, ...]
    static: tuple[Any, ...]

    @classmethod
    def split(cls, setup: Any) -> tuple[Self, list[Any], list[Any]]:
        """A pytree's layout, its per-lane leaves and its shared leaves."""
        leaves, structure = jax.tree.flatten(setup)
        roles = tuple(map(_role, leaves))
        own, shared, static = (_having(role, leaves, roles) for role in _Role)
        return cls(structure, roles, tuple(static)), own, shared

    def join(self, own: Sequence[Any], shared: Sequence[Any]) -> Any:
        """The inverse of `split`."""
        sources = dict(zip(_Role, map(iter, (own, shared, self.static)), strict=True))
        return jax.tree.unflatten(self.structure, [next(sources[role]) for role in self.roles])


def batch_key(setup: Any) -> Any:
    """Setups with equal keys can be stacked."""
    layout, own, shared = Layout.split(setup)
    return layout, tuple(np.shape(leaf) for leaf in own), tuple(map(id, shared))


@dataclasses.dataclass(frozen=True)
class Points:
    """Setups of one layout, with their `own` leaves stacked on the last axis."""

    layout: Layout
    own: list[Numbers]
    shared: list[Numbers]

    @classmethod
    def of(cls, setups: Sequence[Any]) -> Self:
        """From pytrees with one `batch_key`."""
        layout, _, shared = Layout.split(setups[0])
        columns = zip(*(Layout.split(setup)[1] for setup in setups), strict=True)
        return cls(layout, [np.moveaxis(np.array(column), 0, -1) for column in columns], shared)

    @classmethod
    def varying(cls, setup: Setup, plans: Plan, gap_scales: Numbers, xp: Any = np) -> Self:
        """One setup under many plans and gap scales, which are stacked on their first axis."""
        layout, own, shared = Layout.split(setup)
        own = [xp.broadcast_to(xp.asarray(x)[..., None], (*np.shape(x), len(gap_scales))) for x in own]
        plan = Plan(plans.edges.T, plans.due.T)
        varied = replace(layout.join(own, shared), plan=plan, gap_scale=gap_scales)
        return cls(layout, _having(_Role.OWN, jax.tree.leaves(varied), layout.roles), shared)

    def __getitem__(self, index: int) -> Any:
        return self.layout.join([leaf[..., index] for leaf in self.own], self.shared)


class Tile(eqx.Module):
    """Runs that advance together. `own` leaves and the two words of `keys` have one run per lane, on the
    last axis. `checkpoints` are increasing rounds, of which the last is the horizon."""

    own: list[Numbers]
    shared: list[Numbers]
    keys: tuple[Numbers, Numbers]
    checkpoints: Numbers
    layout: Layout = eqx.field(static=True)

    @classmethod
    def of(cls, setup: Setup, horizon: int, width: int) -> Self:
        """The first runs of seed 0 for one setup: for tracing, compiling and testing an engine."""
        points, runs = Points.of([setup]), np.arange(width)
        own = [leaf.take(0 * runs, axis=-1) for leaf in points.own]
        return cls(own, points.shared, random.run_words(0, runs), np.array([horizon]), points.layout)

    @property
    def horizon(self) -> Numbers:
        return self.checkpoints[-1]

    def map(self, function: Callable[..., Any], *lanes: Any) -> Any:
        """`function(setup, *slices)` for each run, stacked on the last axis."""

        def one(own: list[Numbers], *slices: Any) -> Any:
            return function(self.layout.join(own, self.shared), *slices)

        return jax.vmap(one, in_axes=-1, out_axes=-1)(self.own, *lanes)
