"""LLVM's optimiser, set up for any target."""

import functools
from typing import Any

import llvmlite.binding as llvm


@functools.cache
def _initialise() -> None:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()


def target_machine(triple: str, name: str, features: str) -> Any:
    _initialise()
    return llvm.Target.from_triple(triple).create_target_machine(
        name, features, opt=2, jit="nvptx" not in triple
    )


def optimised(text: str, machine: Any) -> Any:
    """The module in this IR, ready for the machine.

    The emitter has already vectorised it, shared equal expressions and moved invariants out of loops. So a
    few passes give code as fast as LLVM's whole pipeline does, and sooner.
    """
    module = llvm.parse_assembly(text, context=llvm.create_context())
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    module.verify()
    passes = llvm.create_new_module_pass_manager()
    passes.add_always_inliner_pass()
    passes.add_sroa_pass()
    passes.add_instruction_combine_pass()
    passes.add_simplify_cfg_pass()
    passes.add_loop_rotate_pass()
    passes.add_aggressive_dce_pass()
    passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()))
    return module
