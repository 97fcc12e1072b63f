"""The one table of the operations in a graph."""

import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np


class Operation(NamedTuple):
    """What the compiler knows of one operation.

    Attributes:
        operands: their names, in order. `node["name"]` reads one.
        llvm: its instructions for floats, signed integers and unsigned ones; or the name of its intrinsic.
            Without either, the emitter has a method for it.
        fold: its value for constant whole numbers, which positions in arrays need. LLVM folds the rest.
        cost: roughly, in instructions.
        variadic: whether more operands follow, which a record in `regions.py` names.
    """

    operands: tuple[str, ...] = ()
    llvm: tuple[str, str, str] | str | None = None
    fold: Callable[..., Any] | None = None
    cost: int = 1
    variadic: bool = False


_ONE, _TWO, _PRODUCT = ("value",), ("left", "right"), ("left", "right", "addend")
OPERATIONS = {
    # Leaves.
    "constant": Operation(),
    "variable": Operation(),  # An input, or something that a region binds.
    "index": Operation(cost=0),  # The position in any array of one size.
    # On scalars.
    "add": Operation(_TWO, ("fadd", "add", "add"), operator.add),
    "sub": Operation(_TWO, ("fsub", "sub", "sub"), operator.sub),
    "mul": Operation(_TWO, ("fmul", "mul", "mul"), operator.mul),
    "div": Operation(_TWO, ("fdiv", "sdiv", "udiv"), lambda a, b: (a - np.fmod(a, b)) // b, cost=8),
    "rem": Operation(_TWO, ("", "srem", "urem"), np.fmod),
    "eq": Operation(_TWO, ("fcmp oeq", "icmp eq", "icmp eq"), operator.eq),
    "lt": Operation(_TWO, ("fcmp olt", "icmp slt", "icmp ult"), operator.lt),
    "le": Operation(_TWO, ("fcmp ole", "icmp sle", "icmp ule"), operator.le),
    "and": Operation(_TWO, ("", "and", "and"), operator.and_),
    "or": Operation(_TWO, ("", "or", "or"), operator.or_),
    "xor": Operation(_TWO, ("", "xor", "xor"), operator.xor),
    "shift_left": Operation(_TWO, ("", "shl", "shl")),
    "shift_right": Operation(_TWO, ("", "ashr", "lshr")),
    "neg": Operation(_ONE, ("fneg", "", "")),
    "select": Operation(("condition", "chosen", "otherwise"), ("select",) * 3),
    "fma": Operation(_PRODUCT, "fmuladd"),  # It may round the product, on a processor that cannot fuse.
    "exact_fma": Operation(_PRODUCT, "fma"),
    "abs": Operation(_ONE, "fabs"),
    "sqrt": Operation(_ONE, "sqrt", cost=8),
    "floor": Operation(_ONE, "floor"),
    "roundeven": Operation(_ONE, "roundeven"),
    "copysign": Operation(("size", "sign"), "copysign"),
    "convert": Operation(_ONE, fold=np.asarray),
    "bitcast": Operation(_ONE),
    "pair": Operation(("high", "low")),  # Two words as a key of 64 bits.
    # Over the runs of a group.
    "least": Operation(_ONE),
    "most": Operation(_ONE),
    # On buffers.
    "table": Operation(("position", "element")),  # A buffer with that element at each position.
    "load": Operation(("buffer", "position"), cost=0),
    # Regions, and what they leave.
    "loop": Operation(("going",), variadic=True),  # See `Loop`.
    "when": Operation(("taken",), variadic=True),  # See `Branch`.
    "fold": Operation(("position",), cost=64, variadic=True),  # See `Fold`.
    "result": Operation(("region",)),  # A buffer after a loop or a branch.
    "total": Operation(("region",)),  # A scalar after a fold.
}
COMPARISONS, COMMUTATIVE = ("eq", "lt", "le"), ("add", "mul", "and", "or", "xor")
