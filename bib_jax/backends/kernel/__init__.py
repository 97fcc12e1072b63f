"""The kernel: a JAX function of one run, compiled through LLVM with a run in each vector lane or GPU thread.

`primitives.py` turns its jaxpr into a `graph.py` of scalar operations, `emitter.py` writes that as LLVM IR,
and `cpu.py` and `gpu.py` compile it and hand it to JAX. `call.py` joins those steps: start reading there.

`print(Kernel(function, shared, own).program)` shows the graph, and `passes.py` says how to add a pass.
"""
