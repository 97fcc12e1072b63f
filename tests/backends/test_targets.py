"""The kernel's code for machines other than this one."""

import importlib.metadata
import re
import shutil
import subprocess

import jax
import numpy as np
import pytest

import bib_jax as bib
from bib_jax.backends import backend
from bib_jax.backends.kernel import call, cpu, gpu
from bib_jax.backends.kernel.compiler import optimised, target_machine
from bib_jax.backends.kernel.emitter import emit
from tests.backends.settings import program_of
from tests.backends.test_primitives import every_case
from tests.built_ins import SETTINGS, TIMES

CARDS = ("sm_75", "sm_80", "sm_90", "sm_120")
KNOWN_SPILLS = {"leaping holds": 1024, "leaping allocator": 512}
KNOWN_SPILLS |= dict.fromkeys(["weighted thompson", "epoch ucb", "late guard"], 32)
"""Bytes. Each has more state than a thread has registers: the leaps by far, since they are in float64."""
X86 = "x86_64-unknown-linux-gnu"
AVX2 = cpu.Processor(X86, "haswell", "+avx,+avx2,+fma")
AVX512 = cpu.Processor(X86, "skylake-avx512", "+avx,+avx2,+fma,+avx512f")
ARM = cpu.Processor("aarch64-unknown-linux-gnu", "neoverse-n1", "+neon")


def assemble(code, card, folder):
    """What NVIDIA's assembler says of some PTX. JAX itself would compile nonsense without a word."""
    try:
        ptxas = next(file for file in importlib.metadata.files("nvidia-cuda-nvcc") if file.stem == "ptxas")
    except importlib.metadata.PackageNotFoundError:
        pytest.skip("NVIDIA's assembler is not made for this system")
    (folder / "kernel.ptx").write_text(code)
    command = [ptxas.locate(), "--verbose", f"--gpu-name={card}", "kernel.ptx"]
    return subprocess.run(command, capture_output=True, text=True, cwd=folder)


@pytest.mark.crossing("ptx")
@pytest.mark.ptx
@pytest.mark.parametrize("name", SETTINGS)
def test_the_ptx_assembles_for_every_card_with_no_spills(name, tmp_path):
    code, _ = gpu.ptx(program_of(*SETTINGS[name]), gpu.BLOCK)
    for card in CARDS:
        report = assemble(code, card, tmp_path)
        assert report.returncode == 0, report.stderr
        spilled = int(re.search(r"(\d+) bytes spill stores", report.stderr)[1])
        assert spilled <= KNOWN_SPILLS.get(name, 0), report.stderr


@pytest.mark.crossing("ptx")
@pytest.mark.ptx
def test_the_ptx_of_every_rule_assembles_at_every_type(tmp_path):
    for function, inputs in every_case():
        with jax.enable_x64(True):
            own = [np.asarray(x)[..., None].repeat(gpu.BLOCK, -1) for x in inputs]
            program = call.Kernel(lambda _, own, function=function: function(*own), (), own).program
        report = assemble(gpu.ptx(program, gpu.BLOCK)[0], CARDS[0], tmp_path)
        assert report.returncode == 0, report.stderr


@pytest.mark.ptx
def test_the_cap_on_registers_holds(monkeypatch, tmp_path):
    def used():
        report = assemble(gpu.ptx(program_of(*SETTINGS["ucb"]), gpu.BLOCK)[0], "sm_90", tmp_path)
        return int(re.search(r"Used (\d+) registers", report.stderr)[1])

    assert used() > 96
    monkeypatch.setattr(gpu, "REGISTERS", 96)
    assert used() <= 96


def test_a_long_shift_keeps_its_guard_in_ptx():
    with jax.enable_x64(True):
        program = call.Kernel(lambda _, x: x << (x + 1), (), np.ones(gpu.BLOCK, np.int64)).program
    assert re.search(r"setp\.\w+\.u64.*selp\.b64", gpu.ptx(program, gpu.BLOCK)[0], re.DOTALL)


def test_a_program_with_too_many_arrays_for_a_launch_is_left_to_xla(monkeypatch):
    monkeypatch.setattr(backend, "why_not_trusted", lambda platform: None)
    results, choice = backend.Backend("auto", "gpu").map(
        lambda _, xs: [x * x for x in xs], (), [np.ones(3)] * 300
    )
    assert "over 512 arrays" in choice.reason
    assert np.array_equal(results, np.ones((300, 3)))


def test_the_assembler_refuses_nonsense(tmp_path):
    code, _ = gpu.ptx(program_of(*SETTINGS["ucb"]), gpu.BLOCK)
    assert assemble(code.replace("fma.rn", "fma.nonsense"), CARDS[0], tmp_path).returncode != 0


@pytest.mark.quick
def test_a_call_lowers_for_cuda():
    launch = jax.jit(lambda x: call.Kernel(lambda _, x: x + 1, (), x).run("gpu"))
    text = launch.trace(np.ones(100)).lower(lowering_platforms=("cuda",)).as_text()
    assert "xla.gpu.ptx" in text
    assert "grid_x = 2" in text


class OneThread(cpu.Processor):
    lanes = 1


@pytest.mark.crossing("agreements")
@pytest.mark.skipif(jax.default_backend() != "cpu", reason="it stands in for a GPU")
@pytest.mark.parametrize("name", ["guard", "many arms"])
@pytest.mark.parametrize("machine", ["a GPU's thread", "AVX2"])
def test_other_machines_make_the_same_runs(machine, name, monkeypatch):
    def regrets():
        jax.clear_caches()
        return bib.simulate(*SETTINGS[name][:3], horizon=300, runs=70, backend="kernel").regret

    host, expected = cpu.Processor.host(), regrets()
    if machine == "AVX2":
        if not {"+avx2", "+fma"} <= set(host.features.split(",")):
            pytest.skip("this processor has no AVX2")
        monkeypatch.setattr(cpu.Processor, "host", lambda: AVX2._replace(triple=host.triple))
    else:

        def as_on_a_gpu(program, lanes, runs, **_):
            return emit(program, lanes, runs, side_by_side=True, short=gpu.longest_in_registers(program))

        monkeypatch.setattr(cpu.Processor, "host", lambda: OneThread(*host))
        monkeypatch.setattr(cpu, "emit", as_on_a_gpu)
    found = regrets()
    jax.clear_caches()
    np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize(
    ("processor", "vector"), [(AVX2, "%ymm"), (AVX512, "%zmm"), (ARM, ".4s")], ids=["avx2", "avx512", "arm"]
)
def test_the_code_uses_each_processor_s_vectors(processor, vector):
    machine, (text, _) = target_machine(*processor), cpu.source(program_of(*SETTINGS["ucb"]), 64, processor)
    assembly = machine.emit_assembly(optimised(text, machine))
    assert vector in assembly
    assert ("%zmm" in assembly) == (processor is AVX512)


def test_the_code_does_not_grow_with_the_arms():
    few, many = (
        program_of(bib.ImprovableArms(np.linspace(0, 1, arms)), bib.UCB(), TIMES, {}) for arms in (20, 5000)
    )
    lines = [cpu.source(program, 64, AVX2)[0].count("\n") for program in (few, many)]
    assert lines[1] < 1.2 * lines[0]


@pytest.mark.quick
@pytest.mark.skipif(not shutil.which("c++"), reason="it needs a C++ compiler")
def test_the_offsets_are_those_of_xla_s_header():
    fields = {
        "extension": "offsetof(XLA_FFI_CallFrame, extension_start)",
        "arguments": "offsetof(XLA_FFI_CallFrame, args.args)",
        "results": "offsetof(XLA_FFI_CallFrame, rets.rets)",
        "data": "offsetof(XLA_FFI_Buffer, data)",
        "type": "offsetof(XLA_FFI_Metadata_Extension, extension_base.type)",
        "metadata": "offsetof(XLA_FFI_Metadata_Extension, metadata)",
        "version": "offsetof(XLA_FFI_Metadata, api_version.major_version)",
    }
    checks = "".join(f"static_assert({fields[name]} == {offset});\n" for name, offset in cpu.OFFSETS.items())
    command = ["c++", "-std=c++17", "-fsyntax-only", "-I", jax.ffi.include_dir(), "-x", "c++", "-"]
    source = f'#include "xla/ffi/api/c_api.h"\n{checks}'
    report = subprocess.run(command, input=source, capture_output=True, text=True)
    assert report.returncode == 0, report.stderr
