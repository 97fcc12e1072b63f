"""Writing LLVM IR for a group of runs. A value is a vector with a lane for each, or a scalar they share.

The IR is written as text, since llvmlite's builder knows neither vector intrinsics nor vectors of pointers.
"""

import contextlib
import itertools
import struct
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from bib_jax.backends.kernel.blocks import Blocks
from bib_jax.backends.kernel.graph import BOOL, INDEX
from bib_jax.backends.kernel.operations import COMPARISONS, OPERATIONS

_ADDRESS, _BYTE = np.dtype(np.int64), np.dtype(np.uint8)
AVX512_LANES = 32
_GATHERED, _SCATTERED = 8, 4
"""The lanes that one pass of a gather or a scatter moves. A group has a multiple of both."""


class Value(NamedTuple):
    name: str
    dtype: np.dtype
    varying: bool = False


class Memory(NamedTuple):
    """`size` elements, `stride` apart. If they are `varying`, the other lanes' elements follow each."""

    pointer: str
    dtype: np.dtype
    size: int
    varying: bool
    stride: int
    start: int = 0
    """Bytes from `pointer`. Buffers share a pointer, since one each would use up the registers."""

    @property
    def layout(self) -> tuple[int, bool, int]:
        return self.size, self.varying, self.stride

    def after(self, count: int) -> "Memory":
        """The same memory, counted from `count` elements further."""
        return self._replace(start=self.start + int(count) * self.stride * self.dtype.itemsize)


def scalar_type(dtype: np.dtype) -> str:
    if dtype.kind == "f":
        return "float" if dtype.itemsize == 4 else "double"
    return "i1" if dtype == BOOL else f"i{8 * dtype.itemsize}"


def literal(value: Any, dtype: np.dtype) -> Value:
    if dtype.kind == "f":
        return Value("0x" + struct.pack(">d", float(value)).hex(), dtype)
    return Value(str(int(value)), dtype)


def _in_memory(dtype: np.dtype) -> np.dtype:
    return _BYTE if dtype == BOOL else dtype


class Builder(Blocks):
    """The body of one function, for groups of `lanes` runs, and the `declarations` that it needs."""

    def __init__(self, lanes: int) -> None:
        super().__init__()
        self.lanes = lanes
        self.declarations: dict[str, None] = {}
        self._slots: list[str] = []

    @property
    def body(self) -> str:
        return "\n".join([*self._slots, *self._lines])

    def type(self, dtype: np.dtype, varying: bool) -> str:
        return f"<{self.lanes} x {scalar_type(dtype)}>" if varying else scalar_type(dtype)

    def typed(self, value: Value, varying: bool | None = None) -> str:
        """A value as an operand. A scalar is copied to all lanes if it has to be `varying`."""
        if varying and not value.varying:
            vector, scalar = self.type(value.dtype, True), self.typed(value)
            if not value.name.startswith("%"):
                return f"{vector} splat ({scalar})"
            first = self.put(f"insertelement {vector} poison, {scalar}, i32 0")
            spread = self.put(
                f"shufflevector {vector} {first}, {vector} poison, <{self.lanes} x i32> zeroinitializer"
            )
            return f"{vector} {spread}"
        return f"{self.type(value.dtype, value.varying)} {value.name}"

    def _intrinsic(self, name: str, result: str, *operands: str) -> str:
        # LLVM's parser declares an intrinsic from its call, with the types in the name.
        return self.put(f"call {result} @llvm.{name}({', '.join(operands)})")

    def apply(self, op: str, *args: Value, dtype: np.dtype | None = None) -> Value:
        """One of the graph's scalar operations."""
        first, varying = args[0], any(arg.varying for arg in args)
        dtype = BOOL if op in COMPARISONS else args[-1].dtype if dtype is None else dtype
        if op in ("least", "most"):
            reduction = "vector.reduce." + ("smin" if op == "least" else "smax")
            return (
                Value(self._intrinsic(reduction, scalar_type(dtype), self.typed(first)), dtype)
                if varying
                else first
            )
        if op == "pair":
            high, low = (self.apply("convert", half, dtype=dtype) for half in args)
            return self.apply("or", self.apply("shift_left", high, literal(32, dtype)), low)
        operands = [
            self.typed(arg, varying and (op != "select" or place > 0)) for place, arg in enumerate(args)
        ]
        llvm = OPERATIONS[op].llvm
        if isinstance(llvm, str):
            name = self._intrinsic(llvm, self.type(dtype, varying), *operands)
        elif llvm:
            if len(operands) == 2:  # LLVM writes the type of two operands once.
                operands[1] = operands[1].removeprefix(f"{self.type(first.dtype, varying)} ")
            name = self.put(f"{llvm[{'f': 0, 'i': 1}.get(first.dtype.kind, 2)]} {', '.join(operands)}")
        else:
            cast = op if op == "bitcast" else _cast(first.dtype, dtype)
            name = self.put(f"{cast} {operands[0]} to {self.type(dtype, varying)}")
        if dtype.itemsize >= 4 and op in ("add", "xor", "fma"):  # LLVM may merge others into their readers.
            self._results[self._lines[-1]] = self.typed(Value(name, dtype, varying))
        return Value(name, dtype, varying)

    def any(self, flags: Value) -> str:
        """Whether a flag is set in some lane, for a branch."""
        return self._intrinsic("vector.reduce.or", "i1", self.typed(flags)) if flags.varying else flags.name

    def slot(self, dtype: np.dtype, varying: bool) -> Value:
        """A variable, which LLVM keeps in a register."""
        name = f"%v{next(self._names)}"
        self._slots.append(f"{name} = alloca {self.type(dtype, varying)}")
        return Value(name, dtype, varying)

    def get(self, slot: Value) -> Value:
        return slot._replace(name=self.put(f"load {self.type(slot.dtype, slot.varying)}, ptr {slot.name}"))

    def set(self, slot: Value, value: Value) -> None:
        self._lines.append(f"store {self.typed(value, slot.varying)}, ptr {slot.name}")

    def table(self, values: np.ndarray) -> Memory:
        """Constants in memory."""
        name, dtype = f"@table{len(self.declarations)}", _in_memory(values.dtype)
        elements = ", ".join(self.typed(literal(value, dtype)) for value in values)
        self.declarations[
            f"{name} = private constant [{len(values)} x {scalar_type(dtype)}] [{elements}]"
        ] = None
        return Memory(name, values.dtype, len(values), False, 1)

    def moved(self, pointer: str, dtype: np.dtype, offset: Value) -> str:
        """The address that is `offset` elements further."""
        return self.put(
            f"getelementptr {scalar_type(_in_memory(dtype))}, ptr {pointer}, {self.typed(offset)}"
        )

    def capped(self, position: Value, most: int) -> Value:
        """`most` in place of any position that is not from 0 to `most`."""
        operands = self.typed(position), self.typed(literal(most, INDEX), position.varying)
        return position._replace(name=self._intrinsic("umin", self.type(INDEX, position.varying), *operands))

    def _address(self, memory: Memory, position: Value) -> str:
        offset = self.apply(
            "mul", self.apply("convert", position, dtype=_ADDRESS), literal(memory.stride, _ADDRESS)
        )
        return self._element(memory, offset)

    def _element(self, memory: Memory, offset: Value) -> str:
        address = self.moved(memory.pointer, memory.dtype, offset)
        return self.moved(address, _BYTE, literal(memory.start, _ADDRESS))

    def load(self, memory: Memory, position: Value, volatile: bool = False) -> Value:
        """The element at a position that is in range, and is the same in all lanes."""
        dtype, address = _in_memory(memory.dtype), self._address(memory, position)
        kind = "volatile " * volatile + self.type(dtype, memory.varying)
        name = self.put(f"load {kind}, ptr {address}, align {dtype.itemsize}")
        return self._from_memory(Value(name, dtype, memory.varying), memory.dtype)

    def store(self, memory: Memory, position: Value, value: Value) -> None:
        value = self._to_memory(value)
        stored, address = self.typed(value, memory.varying), self._address(memory, position)
        self._lines.append(f"store {stored}, ptr {address}, align {value.dtype.itemsize}")

    def _to_memory(self, value: Value) -> Value:
        return self.apply("convert", value, dtype=_BYTE) if value.dtype == BOOL else value

    def _from_memory(self, value: Value, dtype: np.dtype) -> Value:
        return self.apply("lt", literal(0, _BYTE), value) if dtype == BOOL else value

    def gather(self, memories: Sequence[Memory], position: Value) -> list[Value]:
        """The element at each lane's own position, from buffers of one layout.

        This and `scatter` use scalar moves, which are faster than a CPU's own gathers and scatters.
        """
        slots = [self.slot(_in_memory(memory.dtype), True) for memory in memories]
        with self._lanes_of(memories[0], self.capped(position, memories[0].size - 1), _GATHERED) as lanes:
            for memory, slot in zip(memories, slots, strict=True):
                word, part = scalar_type(slot.dtype), "poison"
                for place, (_, offset) in enumerate(lanes):
                    element = self.put(f"load {word}, ptr {self._element(memory, offset)}")
                    part = self.put(
                        f"insertelement <{_GATHERED} x {word}> {part}, {word} {element}, i32 {place}"
                    )
                target = self.moved(slot.name, slot.dtype, lanes[0][0])
                self._lines.append(f"store <{_GATHERED} x {word}> {part}, ptr {target}")
        return [
            self._from_memory(self.get(slot), memory.dtype)
            for slot, memory in zip(slots, memories, strict=True)
        ]

    def scatter(self, stores: Sequence[tuple[Memory, Value]], position: Value) -> None:
        """Store elements in buffers of one layout. One out of range goes to a spare place at the end."""
        position = self.capped(position, stores[0][0].size)
        if not position.varying:
            for memory, value in stores:
                self.store(memory, position, value)
            return
        slots = [self.slot(_in_memory(memory.dtype), True) for memory, _ in stores]
        for slot, (_, value) in zip(slots, stores, strict=True):
            self.set(slot, self._to_memory(value))
        with self._lanes_of(stores[0][0], position, _SCATTERED) as lanes:
            for (lane, offset), (slot, (memory, _)) in itertools.product(
                lanes, zip(slots, stores, strict=True)
            ):
                word = f"i{8 * slot.dtype.itemsize}"
                element = self.put(f"load {word}, ptr {self.moved(slot.name, slot.dtype, lane)}")
                self._lines.append(f"store {word} {element}, ptr {self._element(memory, offset)}")

    def blend(self, stores: Sequence[tuple[Memory, Value]], position: Value) -> None:
        """The same as `scatter`, by rewriting every element under a mask. It is faster for short buffers."""
        # After a plain load LLVM would store under the mask. Without AVX-512, AMD's processors then take four
        # times as long over a round.
        whole = self.lanes < AVX512_LANES
        for at in (literal(at, INDEX) for at in range(stores[0][0].size)):
            here = self.apply("eq", position, at)
            for memory, value in stores:
                old = self.load(memory, at, volatile=whole)
                self.store(memory, at, self.apply("select", here, value, old))

    @contextlib.contextmanager
    def _lanes_of(self, layout: Memory, position: Value, count: int) -> Iterator[list[tuple[Value, Value]]]:
        """A loop over the lanes, `count` at a time: each lane's number, and the offset of its element."""
        offsets, rows = self.slot(INDEX, True), self.apply("mul", position, literal(layout.stride, INDEX))
        columns = ", ".join(f"i32 {lane * layout.varying}" for lane in range(self.lanes))
        self.set(offsets, self.apply("add", rows, Value(f"<{columns}>", INDEX, True)))
        with self.counting(self.lanes, step=count) as first:
            lanes = [Value(self.put(f"add nuw nsw i32 {first.name}, {more}"), INDEX) for more in range(count)]
            # Volatile, or LLVM would pick each offset out of the vector, which is slower than loading it.
            loads = (f"load volatile i32, ptr {self.moved(offsets.name, INDEX, lane)}" for lane in lanes)
            yield [(lane, Value(self.put(load), INDEX)) for lane, load in zip(lanes, loads, strict=True)]

    @contextlib.contextmanager
    def counting(self, count: int, step: int = 1) -> Iterator[Value]:
        """What is written inside runs for each position below `count`, descending if `step` is −1."""
        counter = self.slot(INDEX, False)
        self.set(counter, literal(0 if step > 0 else count - 1, INDEX))
        start, position = self.loop_start(), self.get(counter)
        low, high = (position, literal(count, INDEX)) if step > 0 else (literal(-1, INDEX), position)
        with self.only_if(self.apply("lt", low, high).name, then_to=start):
            yield position
            self.set(counter, self.apply("add", position, literal(step, INDEX)))


def _cast(old: np.dtype, new: np.dtype) -> str:
    if "f" in (old.kind, new.kind):
        if old.kind == new.kind:
            return "fpext" if new.itemsize > old.itemsize else "fptrunc"
        return {"i": "sitofp", "f": "fptosi" if new.kind == "i" else "fptoui"}.get(old.kind, "uitofp")
    if old == BOOL or new.itemsize > old.itemsize:
        return "sext" if old.kind == "i" else "zext"
    return "trunc" if new.itemsize < old.itemsize else "bitcast"
