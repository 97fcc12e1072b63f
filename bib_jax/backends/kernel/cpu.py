"""Compiling a program for a CPU, with a run in each vector lane, as a target of JAX's foreign interface."""

import functools
import hashlib
import threading
from typing import Any, NamedTuple

import jax
import llvmlite.binding as llvm

from bib_jax.backends.kernel.compiler import optimised, target_machine
from bib_jax.backends.kernel.emitter import Program, emit
from bib_jax.backends.kernel.instructions import AVX512_LANES

OFFSETS = {
    "extension": 8,
    "arguments": 72,
    "results": 112,
    "data": 24,
    "type": 8,
    "metadata": 24,
    "version": 24,
}
"""Bytes into the structures of XLA's `c_api.h`. A test holds them against the installed header."""

_SHORT = 12
"""An array of up to this many elements is written out as values. A longer one is looped over in memory."""

_LARGE_STATE = 3 * 2**10
"""Bytes. Sixteen runs of this size are well over the first cache."""

_HANDLER = """
define ptr @handler(ptr %frame) #0 {{
  %extension = call ptr @field(ptr %frame, i64 {extension})
  %extended = icmp ne ptr %extension, null
  br i1 %extended, label %inspect, label %run
inspect:  ; XLA first asks which version of its interface this speaks: 0.3.
  %type.address = getelementptr i8, ptr %extension, i64 {type}
  %type = load i32, ptr %type.address
  %asks = icmp eq i32 %type, 1
  br i1 %asks, label %answer, label %run
answer:
  %metadata = call ptr @field(ptr %extension, i64 {metadata})
  %version = getelementptr i8, ptr %metadata, i64 {version}
  store <2 x i32> <i32 0, i32 3>, ptr %version, align 4
  ret ptr null
run:
  {buffers}
  br label %group
group:
  %first = phi i64 [0, %run], [%next, %group]
  call void @group({pointers}, i64 %first)
  %next = add i64 %first, {lanes}
  %more = icmp ult i64 %next, {runs}
  br i1 %more, label %group, label %done
done:
  ret ptr null
}}
define internal ptr @field(ptr %structure, i64 %offset) alwaysinline #0 {{
  %address = getelementptr i8, ptr %structure, i64 %offset
  %field = load ptr, ptr %address
  ret ptr %field
}}
define internal ptr @buffer(ptr %frame, i64 %list, i64 %offset) alwaysinline #0 {{
  %buffers = call ptr @field(ptr %frame, i64 %list)
  %buffer = call ptr @field(ptr %buffers, i64 %offset)
  %data = call ptr @field(ptr %buffer, i64 {data})
  ret ptr %data
}}
attributes #0 = {{ nounwind "frame-pointer"="all" "min-legal-vector-width"="512" }}
"""


class Processor(NamedTuple):
    """A kind of CPU, in LLVM's words."""

    triple: str
    name: str
    features: str

    @classmethod
    @functools.cache
    def host(cls) -> "Processor":
        return cls(
            llvm.get_process_triple(), llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten()
        )

    @property
    def lanes(self) -> int:
        """The runs in a group: two vectors of float32, so that one has work while the other waits."""
        return AVX512_LANES if "+avx512f" in self.features else 16 if "+avx" in self.features else 8


def _lanes_for(program: Program, processor: Processor) -> int:
    """With AVX2, half a group is faster for runs with a large state."""
    state = sum(x.size * x.dtype.itemsize for x in program.own)
    is_halved = processor.lanes == 16 and state > _LARGE_STATE
    return 8 if is_halved else processor.lanes


def source(program: Program, runs: int, processor: Processor) -> tuple[str, int]:
    """The IR of a handler for one run or a whole number of groups, and its bytes of scratch memory."""
    lanes = min(_lanes_for(program, processor), runs)
    function = emit(program, lanes, runs, side_by_side=False, short=_SHORT)
    inputs = len(program.shared + program.own)
    places = [
        ("arguments", at) if at < inputs else ("results", at - inputs) for at in range(program.pointers)
    ]
    buffers = "\n".join(
        f"%p{at} = call ptr @buffer(ptr %frame, i64 {OFFSETS[kind]}, i64 {8 * place})"
        for at, (kind, place) in enumerate(places)
    )
    pointers = ", ".join(f"ptr %p{at}" for at in range(program.pointers))
    handler = _HANDLER.format(buffers=buffers, pointers=pointers, lanes=lanes, runs=runs, **OFFSETS)
    return function.text + handler, function.scratch


def launcher(program: Program, runs: int) -> tuple[str, dict[str, Any], int]:
    """The target's name, its attributes, and its bytes of scratch memory."""
    processor = Processor.host()
    text, scratch = source(program, runs, processor)
    # Named by its code, so that an executable from JAX's cache on disk finds the right one.
    name = "bib_jax_" + hashlib.sha256(f"{processor}{text}".encode()).hexdigest()[:32]
    with _lock:
        if name not in _registered:
            handler = jax.ffi.pycapsule(_loaded(text.replace("@handler", f"@{name}"), name, processor))
            jax.ffi.register_ffi_target(name, handler, platform="cpu", api_version=1)
            _registered.add(name)
    return name, {}, scratch


def _loaded(text: str, name: str, processor: Processor) -> int:
    """The address of a function in this IR. Only its machine code is kept."""
    with target_machine(*processor) as machine, optimised(text, machine) as module:
        _loader().add_object_file(llvm.ObjectFileRef.from_data(machine.emit_object(module)))
    _loader().finalize_object()
    return _loader().get_function_address(name)


@functools.cache
def _loader() -> Any:
    """It owns all kernels' machine code, which XLA may call for as long as the process lives."""
    return llvm.create_mcjit_compiler(llvm.parse_assembly(""), target_machine(*Processor.host()))


_registered: set[str] = set()
_lock = threading.Lock()
