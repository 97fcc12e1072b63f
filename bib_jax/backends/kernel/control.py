"""The rules for JAX's branches and loops. Each takes the function that evaluates its inner jaxprs."""

import operator
from collections.abc import Callable
from typing import Any

from bib_jax.backends.kernel import arrays, graph, indexing, loops, reductions
from bib_jax.backends.kernel.arrays import Array, Shape
from bib_jax.backends.kernel.graph import INDEX, Node, constant, equal, select
from bib_jax.backends.kernel.rules import dtype_of

Evaluate = Callable[..., list[Array]]


def cond(
    evaluate: Evaluate, shapes: list[Shape], which: Array, *operands: Array, branches: Any
) -> list[Array]:
    if which.element.op == "constant":
        return evaluate(branches[which.element.value], *operands)
    results: list[Array] = []
    for place, branch in enumerate(branches):
        taken = equal(which.element, place)
        values = loops.guarded(taken, operands, evaluate(branch, *operands))
        pairs = zip(values, results or values, strict=True)
        results = [Array(select(taken, new.element, old.element), new.shape) for new, old in pairs]
    return results


def _is_choice_of_arrays(x: Array) -> bool:
    reads = graph.depending([x.element], [x.position])
    return x.element.op == "select" and any(
        one.op == "load" and one["buffer"].size >= x.size for one in reads
    )


def while_loop(
    evaluate: Evaluate, shapes: list[Shape], *operands: Array, cond_jaxpr: Any, body_jaxpr: Any, **counts: int
) -> list[Array]:
    tested, used = counts["cond_nconsts"], counts["cond_nconsts"] + counts["body_nconsts"]
    # A choice between two arrays is made once, or each iteration would read its elements from both.
    fixed = [x.stored() if _is_choice_of_arrays(x) else x for x in operands[:used]]

    def flags(state: list[Array]) -> Array:
        """One flag; or under `vmap`, one for each row of the state."""
        return evaluate(cond_jaxpr, *fixed[:tested], *state)[0]

    def going(state: list[Array]) -> Node:
        rows = flags(state)
        return reductions.reduce(operator.or_, (), rows, axes=tuple(range(len(rows.shape)))).element

    def iterate(state: list[Array]) -> list[Array]:
        after = evaluate(body_jaxpr, *fixed[tested:], *state)
        if not cond_jaxpr.out_avals[0].shape:
            return after
        rows = flags(state)
        return [
            Array(select(arrays.spread(rows, old.shape).element, new.element, old.element), old.shape)
            for new, old in zip(after, state, strict=True)
        ]

    return loops.while_loop(going, iterate, operands[used:])


def scan(
    evaluate: Evaluate,
    shapes: list[Shape],
    *operands: Array,
    jaxpr: Any,
    length: int,
    reverse: bool,
    **more: Any,
) -> list[Array]:
    if "ft_in" in more:  # From JAX 0.11.
        fixed, carried, _ = map(len, more["ft_in"].unpack())
    else:
        fixed, carried = more["num_consts"], more["num_carry"]
    inputs, zero = [x.stored() for x in operands[fixed + carried :]], Array(constant(0, INDEX))

    def iterate(state: list[Array]) -> list[Array]:
        count, *rest = state
        row = length - 1 - count.element if reverse else count.element
        rows = [arrays.build(x.shape[1:], lambda at, x=x: x.read([row, *at])) for x in inputs]  # type: ignore[misc]
        results = evaluate(jaxpr, *operands[:fixed], *rest[:carried], *rows)
        stacks = [
            indexing.dynamic_update_slice(
                y.shape, y, Array(new.element, (1, *new.shape)), Array(row), *[zero] * len(new.shape)
            )
            for y, new in zip(rest[carried:], results[carried:], strict=True)
        ]
        return [Array(count.element + 1), *results[:carried], *stacks]

    pairs = zip(jaxpr.out_avals[carried:], shapes[carried:], strict=True)
    stacks = [Array(constant(0, dtype_of(y)), shape) for y, shape in pairs]
    state = [zero, *operands[fixed : fixed + carried], *stacks]
    if length:
        state = loops.while_loop(lambda state: state[0].element < length, iterate, state)
    return state[1:]
