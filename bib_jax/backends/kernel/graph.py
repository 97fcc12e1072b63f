"""One run's program as a graph of scalar operations.

Equal expressions are the same `Node`, so nothing is computed twice, and `is` compares expressions. Making a
node works out whole numbers as far as positions need that, and drops steps such as adding 0. That never
changes how it rounds. `operations.py` lists the operations, and `show` prints a graph.
"""

import functools
import itertools
import operator
import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeAlias, cast

import numpy as np

from bib_jax.backends.kernel.operations import COMMUTATIVE, COMPARISONS, OPERATIONS

BOOL, INDEX = np.dtype(bool), np.dtype(np.int32)
Operand: TypeAlias = "Node | float | np.generic"


def _operator(op: str, flipped: bool = False) -> Callable[["Node", Operand], "Node"]:
    def method(self: "Node", other: Operand) -> "Node":
        return apply(op, self.like(other), self) if flipped else apply(op, self, self.like(other))

    return method


class Node:
    """An operation on other nodes, its `args`. Its value is a scalar, or a buffer of `size` scalars.

    `free` holds the variables that it depends on, less those that it binds itself, as a loop does.
    Operators such as `+` and `<` make nodes. But `==` is `is`: to make a test of equality, use `equal`.
    """

    __array_ufunc__ = None  # So that a NumPy scalar on the left defers to the operators below.

    def __init__(
        self, op: str, dtype: Any, args: tuple["Node", ...], detail: Any, size: int, binds: Iterable["Node"]
    ) -> None:
        names, variadic = OPERATIONS[op].operands, OPERATIONS[op].variadic
        assert len(args) == len(names) or variadic, f"{op} takes the operands {names}"
        self.op, self.dtype, self.args, self.detail, self.size = op, np.dtype(dtype), args, detail, size
        free = frozenset().union(*(arg.free for arg in args)).difference(binds)
        self.free: frozenset[Node] = frozenset([self]) if op in ("variable", "index") else free
        self.binds = tuple(binds)
        self.limit = _limit(self) if self.dtype == INDEX and not size else None
        """For a position that is known to lie from 0 to below some limit, that limit."""

    def __getitem__(self, operand: str) -> "Node":
        return self.args[OPERATIONS[self.op].operands.index(operand)]

    def __repr__(self) -> str:
        return (
            f"<{self.op} of {', '.join(arg.op for arg in self.args) or self.dtype} at {id(self) % 2**20:x}>"
        )

    def like(self, value: Operand) -> "Node":
        """A node, or a constant of this node's type."""
        return value if isinstance(value, Node) else constant(value, self.dtype)

    def to(self, dtype: Any) -> "Node":
        """This value as another type. A float must be within an integer type's range."""
        return self if self.dtype == dtype else apply("convert", self, dtype=dtype)

    def view(self, dtype: Any) -> "Node":
        """The same bits, read as another type."""
        return self if self.dtype == dtype else apply("bitcast", self, dtype=dtype)

    def is_constant(self, value: float) -> bool:
        return self.op == "constant" and self.value == value

    @property
    def value(self) -> Any:
        """What a constant holds: a scalar, or a buffer's array."""
        values = np.frombuffer(self.detail, self.dtype)
        return values if self.size else values[0]

    def __invert__(self) -> "Node":
        return self ^ ~np.zeros((), self.dtype)

    def __neg__(self) -> "Node":
        return apply("neg", self) if self.dtype.kind == "f" else 0 - self

    def __abs__(self) -> "Node":
        return apply("abs", self) if self.dtype.kind == "f" else select(self < 0, -self, self)

    def __bool__(self) -> bool:
        raise TypeError("a node has no truth value")

    __add__, __radd__ = _operator("add"), _operator("add", flipped=True)
    __sub__, __rsub__ = _operator("sub"), _operator("sub", flipped=True)
    __mul__, __rmul__ = _operator("mul"), _operator("mul", flipped=True)
    __truediv__, __rtruediv__ = _operator("div"), _operator("div", flipped=True)
    __and__, __or__, __xor__, __mod__ = map(_operator, ("and", "or", "xor", "rem"))
    __lshift__, __rshift__ = _operator("shift_left"), _operator("shift_right")
    __lt__, __gt__ = _operator("lt"), _operator("lt", flipped=True)
    __le__, __ge__ = _operator("le"), _operator("le", flipped=True)


def _limit(one: Node) -> int | None:
    if one.op in ("index", "variable"):
        return one.detail
    if one.op == "constant":
        return int(one.value) + 1 if one.value >= 0 else None
    if one.op == "select":
        return _limit_of_choice(*one.args)
    left, right = (arg.limit for arg in one.args) if one.op in ("add", "mul", "div", "rem") else (None, None)
    if not (left and right) or (one.op in ("div", "rem") and (one["right"].op != "constant" or right == 1)):
        return None
    if one.op == "rem":
        return min(left, right - 1)
    largest = {"add": operator.add, "mul": operator.mul, "div": operator.floordiv}[one.op](
        left - 1, right - 1
    )
    return largest + 1 if largest < 2**31 - 1 else None


def _limit_of_choice(test: Node, chosen: Node, otherwise: Node) -> int | None:
    if chosen.limit and otherwise.limit:
        return max(chosen.limit, otherwise.limit)
    if not (
        test.op == "lt" and otherwise.op == "select" and chosen.is_constant(0) and test["right"] is chosen
    ):
        return None
    above, most, value = otherwise.args
    is_clamp = test["left"] is value and above.op == "lt" and above.args == (most, value)
    return most.limit if is_clamp else None


_nodes: weakref.WeakValueDictionary[Any, Node] = weakref.WeakValueDictionary()


def node(
    op: str, dtype: Any, *args: Node, detail: Any = None, size: int = 0, binds: Sequence[Node] = ()
) -> Node:
    """The one node with this description."""
    key = op, np.dtype(dtype), tuple(map(id, args)), detail, size
    found = _nodes.get(key)
    return _nodes.setdefault(key, Node(op, dtype, args, detail, size, binds)) if found is None else found


def constant(value: Any, dtype: Any) -> Node:
    """A scalar, or a buffer if `value` is an array."""
    with np.errstate(all="ignore"):
        values = np.asarray(value).astype(dtype)
    return node("constant", dtype, detail=values.tobytes(), size=values.size if values.ndim else 0)


def variable(dtype: Any, size: int = 0) -> Node:
    """A new unknown: an input, or something that a loop binds."""
    return Node("variable", dtype, (), None, size, ())


def counter(count: int) -> Node:
    """A new unknown that a loop takes from 0 to below `count`."""
    return Node("variable", INDEX, (), count, 0, ())


def index(size: int) -> Node:
    """The position in any array of this size. An array is an expression in it."""
    return node("index", INDEX, detail=size) if size > 1 else constant(0, INDEX)


def load(buffer: Node, position: Node) -> Node:
    """An element of a buffer. A position out of range gives one of the elements."""
    if buffer.op == position.op == "constant":
        return constant(buffer.value.take(position.value, mode="clip"), buffer.dtype)
    return node("load", buffer.dtype, buffer, position if buffer.size > 1 else index(1))


def equal(first: Node, second: Operand) -> Node:
    return apply("eq", first, first.like(second))


def select(condition: Node, chosen: Operand, otherwise: Operand) -> Node:
    """One of two values, of which at least one is a node."""
    typed = chosen if isinstance(chosen, Node) else otherwise
    assert isinstance(typed, Node)
    chosen, otherwise = typed.like(chosen), typed.like(otherwise)
    if condition.op == "constant" or chosen is otherwise:
        return otherwise if condition.is_constant(False) else chosen
    return node("select", typed.dtype, condition, chosen, otherwise)


def apply(op: str, *args: Node, dtype: Any = None) -> Node:
    """An operation on scalars, whose result has the first one's type unless it is a comparison."""
    first, last, whole = args[0], args[-1], args[0].dtype.kind != "f"
    dtype = BOOL if op in COMPARISONS else first.dtype if dtype is None else dtype
    if whole and all(arg.op == "constant" for arg in args) and (fold := OPERATIONS[op].fold):
        with np.errstate(all="ignore"):
            return constant(fold(*(arg.value for arg in args)), dtype)
    if op == "eq" and whole and first is last:
        return constant(True, BOOL)
    if op in ("and", "or") and first is last:
        return first
    if op == "sub" and whole and first.op == "add" and first["left"] is last:
        return first["right"]
    if op in COMMUTATIVE and first.op == "constant":
        first, last = args = last, first
    if last.is_constant(0) and op in ("add", "sub", "or", "xor", "shift_left", "shift_right"):
        return first
    if last.is_constant(1) and (op in ("mul", "div") or (op == "and" and dtype == BOOL)):
        return first
    if last.is_constant(0) and whole and op in ("mul", "and"):
        return last
    if last.is_constant(1) and op == "or" and dtype == BOOL:
        return last
    simpler = _simpler_position(op, first, last) if first.limit and last.limit else None
    return node(op, dtype, *args) if simpler is None else simpler


def _simpler_position(op: str, left: Node, right: Node) -> Node | None:
    """Reading a matrix joins a row and a column into a position, and its element splits that again."""
    if op == "add" and right.op == "rem" and left.op == "mul" and left["right"] is right["right"]:
        is_whole = left["left"].op == "div" and left["left"].args == right.args
        return right["left"] if is_whole else None
    if op not in ("div", "rem") or right.op != "constant" or right.value == 0:
        return None
    if cast(int, left.limit) <= right.value:
        return left.like(0) if op == "div" else left
    row, column = left.args if left.op == "add" else (left, left.like(0))
    if row.op != "mul" or row["right"].op != "constant" or not (row.limit and column.limit):
        return None
    width = row["right"].value
    if column.limit > width or right.value % width:
        return None
    rows = right.value // width
    if op == "div":
        return row["left"] / rows
    return column if rows == 1 else row["left"] % rows * width + column


def walk(roots: Iterable[Node], children: Callable[[Node], Iterable[Node]]) -> list[Node]:
    """The nodes reached from the roots, each after its children. A graph is too deep for recursion."""
    ordered: list[Node] = []
    seen: set[Node] = set()
    stack = [(root, False) for root in reversed(list(roots))]
    while stack:
        one, finished = stack.pop()
        if finished:
            ordered.append(one)
        elif one not in seen:
            seen.add(one)
            stack += [(one, True), *((child, False) for child in reversed(list(children(one))))]
    return ordered


def depending(roots: Iterable[Node], variables: Iterable[Node]) -> list[Node]:
    """The nodes under the roots that depend on one of these variables, each after its operands."""
    apart = frozenset(variables).isdisjoint
    return [
        one for one in walk(roots, lambda one: () if apart(one.free) else one.args) if not apart(one.free)
    ]


def rewritten(roots: Sequence[Node], changes: Mapping[Node, Node], within: Iterable[Node] = ()) -> list[Node]:
    """The roots with some nodes changed, where they depend on the variables `within`; by default those are
    the nodes to change."""
    done = dict(changes)
    for one in depending(roots, within or changes):
        args = [done.get(arg, arg) for arg in one.args]
        if one not in done and any(map(operator.is_not, args, one.args)):
            done[one] = _remade(one, args)
    return [done.get(root, root) for root in roots]


def _remade(old: Node, args: list[Node]) -> Node:
    if old.size or old.detail is not None or old.binds:
        return node(old.op, old.dtype, *args, detail=old.detail, size=old.size, binds=old.binds)
    special: dict[str, Callable[..., Node]] = {"select": select, "load": load}
    return special.get(old.op, functools.partial(apply, old.op, dtype=old.dtype))(*args)


def cost(element: Node, position: Node) -> int:
    """Roughly how many instructions an array's element takes. All runs share its work on positions."""
    return sum(OPERATIONS[one.op].cost for one in depending([element], [position]) if not one.limit)


def show(roots: Iterable[Node]) -> str:
    """A line for each node under the roots, after its operands."""
    nodes = walk(roots, lambda one: one.args)
    names = {one: f"%{number}" for number, one in enumerate(nodes)}

    def line(one: Node) -> str:
        labels = itertools.chain((f"{name}=" for name in OPERATIONS[one.op].operands), itertools.repeat(""))
        operands = [label + names[arg] for label, arg in zip(labels, one.args, strict=False)]
        detail = [] if one.detail is None else [str(one.value if one.op == "constant" else one.detail)]
        shape = f"[{one.size}]" if one.size else ""
        return f"{names[one]}: {one.dtype}{shape} = {one.op}({', '.join(operands + detail)})"

    return "\n".join(map(line, nodes))
