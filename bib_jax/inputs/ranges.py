"""The ranges that parts' fields allow, for code that meets their numbers only as traced leaves."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import equinox as eqx
import jax

from bib_jax.inputs.parts import Part
from bib_jax.numerics.precision import namespace

Range = tuple[float, float]


def leaf_ranges(tree: Any) -> list[Range | None]:
    """For each leaf of a tree, the range that its field allows; or None, if nothing checks that field."""
    return [_range_at(tree, path) for path, _ in jax.tree.leaves_with_path(tree)]


def checked_leaves(tree: Any) -> list[Any]:
    """The leaves that a field checks. If one of these is NaN, it was traced and out of range."""
    return [leaf for leaf, allowed in zip(jax.tree.leaves(tree), leaf_ranges(tree), strict=True) if allowed]


def within_ranges(tree: Any) -> Any:
    """The tree, with each number that a field checks moved into that field's range."""
    leaves, structure = jax.tree.flatten(tree)
    pairs = zip(leaves, leaf_ranges(tree), strict=True)
    return jax.tree.unflatten(
        structure,
        [
            namespace(leaf).clip(leaf, *ends) if ends and eqx.is_array_like(leaf) else leaf
            for leaf, ends in pairs
        ],
    )


def which_are_derived(tree: Any) -> list[bool]:
    """For each leaf of a tree, whether its part works it out from its other fields."""
    return ["derived" in _field_at(tree, path)[1] for path, _ in jax.tree.leaves_with_path(tree)]


def _range_at(tree: Any, path: tuple[Any, ...]) -> Range | None:
    part, metadata = _field_at(tree, path)
    return metadata["bounds"](part) if "bounds" in metadata else None


def _field_at(node: Any, path: tuple[Any, ...]) -> tuple[Any, Mapping[str, Any]]:
    """The part that holds a leaf, and the metadata of that field. They are empty if no part holds it."""
    for step in path[:-1]:
        if isinstance(step, jax.tree_util.SequenceKey):
            node = node[step.idx]
        elif isinstance(step, jax.tree_util.GetAttrKey):
            node = getattr(node, step.name)
        else:
            return None, {}
    if not isinstance(node, Part):
        return None, {}
    return node, next(spec.metadata for spec in dataclasses.fields(node) if spec.name == path[-1].name)
