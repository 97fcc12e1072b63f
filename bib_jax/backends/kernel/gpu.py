"""Compiling a program to PTX for any NVIDIA card, with a run in each thread."""

from typing import Any

import numpy as np

from bib_jax.backends.interface import UnsupportedError
from bib_jax.backends.kernel.compiler import optimised, target_machine
from bib_jax.backends.kernel.emitter import Program, emit

BLOCK = 64
"""Threads in a block. Threads share nothing, and small blocks spread a small batch over more of the card."""
REGISTERS = 255
"""The most for a thread. With fewer, more threads run at once; `scripts/benchmark-gpu` tries that."""
_MOST_POINTERS = 512
"""A launch takes 4,096 bytes of arguments."""
_SHORT, _VERY_SHORT, _MOST_WORDS = 12, 4, 140
_OLDEST = "nvptx64-nvidia-cuda", "sm_75", "+ptx70"
"""The driver compiles PTX for the oldest card that JAX serves into code for any later one."""

_ENTRY = """
define ptx_kernel void @runs({pointers})
    "nvvm.maxntid"="{block}" "nvvm.minctasm"="1" "nvvm.maxnreg"="{registers}" {{
  %block = call i32 @llvm.nvvm.read.ptx.sreg.ctaid.x()
  %thread = call i32 @llvm.nvvm.read.ptx.sreg.tid.x()
  %start = mul i32 %block, {block}
  %run = add i32 %start, %thread
  %first = zext i32 %run to i64
  call void @group({pointers}, i64 %first)
  ret void
}}
attributes #0 = {{ nounwind }}
"""


def longest_in_registers(program: Program) -> int:
    """Longer arrays are in memory. A thread has 255 registers, of which a run's state may take about half."""
    words = sum(x.size * max(x.dtype.itemsize // 4, 1) for x in program.own if x.size <= _SHORT)
    return _SHORT if words <= _MOST_WORDS else _VERY_SHORT


def scratch_bytes(program: Program) -> int:
    """What each run needs for its long arrays while the kernel runs."""
    return emit(program, 1, BLOCK, side_by_side=True, short=longest_in_registers(program)).scratch // BLOCK


def ptx(program: Program, runs: int) -> tuple[str, int]:
    """The code for `runs` runs, a whole number of blocks, and its bytes of scratch memory."""
    if program.pointers > _MOST_POINTERS:
        raise UnsupportedError(f"over {_MOST_POINTERS} arrays of inputs and results on a GPU")
    function = emit(program, 1, runs, side_by_side=True, short=longest_in_registers(program))
    machine = target_machine(*_OLDEST)
    pointers = ", ".join(f"ptr %p{at}" for at in range(program.pointers))
    entry = _ENTRY.format(pointers=pointers, block=BLOCK, registers=REGISTERS)
    return machine.emit_assembly(optimised(function.text + entry, machine)), function.scratch


def launcher(program: Program, runs: int) -> tuple[str, dict[str, Any], int]:
    """The target's name, its attributes, and its bytes of scratch memory.

    The target is internal to XLA, which is why a card is tested before it is trusted.
    """
    code, scratch = ptx(program, runs)
    sizes = {"grid_x": runs // BLOCK, "grid_y": 1, "grid_z": 1, "block_x": BLOCK, "block_y": 1, "block_z": 1}
    numbers = {name: np.int32(size) for name, size in (sizes | {"shared_mem_bytes": 0}).items()}
    return (
        "__gpu$xla.gpu.ptx",
        {"name": "runs", "kernel_type": "ptx", "kernel_data": code, **numbers},
        scratch,
    )
