"""The operands of a loop, a branch and a reduction, by name. Each of those is one node, called a region."""

from collections.abc import Sequence
from typing import NamedTuple

from bib_jax.backends.kernel import graph
from bib_jax.backends.kernel.graph import Node


class Carried(NamedTuple):
    """A buffer of a loop. It starts as `first`, and after each iteration `value` is stored at `place`.

    That is one position, which may be out of range; or `graph.index(size)` for all of them; or a buffer of
    positions, and then `value` is a buffer too.
    """

    buffer: Node
    first: Node
    place: Node
    value: Node

    @property
    def position(self) -> Node:
        return graph.index(self.buffer.size)

    @property
    def is_dense(self) -> bool:
        return self.place is self.position

    @property
    def old(self) -> Node:
        """The element at each position, before an iteration."""
        return graph.load(self.buffer, self.position)

    @property
    def new(self) -> Node:
        """The element at each position, after an iteration. It is not for a buffer of positions."""
        return graph.select(graph.equal(self.position, self.place), self.value, self.old)

    def value_if(self, going: Node) -> Node:
        """`value`, for a run that passed the loop's test."""
        is_tested = self.value.op == "select" and self.value["condition"] is going
        return self.value["chosen"] if is_tested else self.value


class Loop(NamedTuple):
    """It updates the `carried` buffers for as long as `going` holds in any run of the group.

    So each value starts out as `select(going, new, old)`, which leaves a finished run as it is. A pass must
    keep that guard, and later ones find it through `Carried.value_if`. Each of the `results` is an array's
    element after the loop, in terms of the buffers.
    """

    going: Node
    carried: list[Carried]
    results: Sequence[Node] = ()

    @classmethod
    def of(cls, region: Node) -> "Loop":
        starts = range(1, len(region.args), len(Carried._fields))
        return cls(region["going"], [Carried(*region.args[at : at + len(Carried._fields)]) for at in starts])

    def __str__(self) -> str:
        return "\n".join([f"while {self.going!r}:", *(f"    {one}" for one in self.carried)])


class Branch(NamedTuple):
    """The operands of a `when`. What is `needed` is computed before the test. Each of the `buffers` then gets
    its one of the `elements`, if any run takes the branch."""

    needed: Sequence[Node]
    buffers: Sequence[Node]
    elements: Sequence[Node]

    @classmethod
    def of(cls, region: Node) -> "Branch":
        needed, made = region.args[: region.detail], region.args[region.detail :]
        return cls(needed, made[::2], made[1::2])


class Fold(NamedTuple):
    """The operands of a reduction of several arrays at once, with an entry for each. `combined` is in terms
    of the variables `firsts` and `seconds`."""

    terms: Sequence[Node]
    initial: Sequence[Node]
    firsts: Sequence[Node]
    seconds: Sequence[Node]
    combined: Sequence[Node]

    @classmethod
    def of(cls, region: Node) -> "Fold":
        """A fold's operands are its position, and then these fields."""
        count = len(region.args) // len(cls._fields)
        return cls(*(region.args[start : start + count] for start in range(1, len(region.args), count)))
