"""The kernels choose their block shapes from the CPU, so the kernel tests run again as other CPUs."""

import os
import platform
import re
import subprocess
import sys
from pathlib import Path

import numba
import pytest
from llvmlite import binding

from nbgraph.backends.cpu.simd import LANES, fma, load, store

TESTS = Path(__file__).parent
HOST = "+neon" if platform.machine() in ("aarch64", "arm64") else "+sse2"


def python(*arguments, **variables):
    done = subprocess.run(
        [sys.executable, *arguments], env=os.environ | variables, capture_output=True, text=True, cwd=TESTS
    )
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
    return done.stdout


def kernel_tests(shape, *selection, **variables):
    """With the given lanes and registers; LLVM fits vectors of any width to the real CPU."""
    script = (
        "import sys, pytest, nbgraph.backends.cpu.simd as simd\n"
        f"simd.LANES, simd.REGISTERS = {shape}\n"
        "sys.exit(pytest.main(['-q', '-x', '-m', 'not cuda', '-p', 'no:cacheprovider', *sys.argv[1:]]))"
    )
    assert " passed" in python("-c", script, *selection, **variables)


def test_kernels_stay_in_bounds_on_128_bit_simd(tmp_path):
    files = [path.name for path in TESTS.glob("test_kernel_*.py")]
    cpu = {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": HOST}
    kernel_tests((4, 32), *files, NUMBA_BOUNDSCHECK="1", NUMBA_OPT="1", NUMBA_CACHE_DIR=str(tmp_path), **cpu)


def test_kernels_with_the_block_shapes_of_another_x86(tmp_path):
    kernel_tests(
        (8, 16) if LANES == 16 else (16, 32),
        "test_kernel_skipgram.py",
        "test_kernel_edges.py",
        "test_kernel_search.py",
        "-k",
        "twin or product or shape or block",
        NUMBA_CACHE_DIR=str(tmp_path),
        NUMBA_OPT="1",
    )


@pytest.mark.parametrize(
    ("triple", "cpu", "shape", "instruction"),
    [
        ("x86_64-linux-gnu", "skylake-avx512", (16, 32), r"vfmadd\w+ps .*%zmm"),
        ("x86_64-linux-gnu", "haswell", (8, 16), r"vfmadd\w+ps .*%ymm"),
        ("aarch64-linux-gnu", "neoverse-n1", (4, 32), r"fmla\s+v\d+\.4s"),
    ],
)
def test_vectors_compile_to_each_instruction_set(triple, cpu, shape, instruction):
    lanes = shape[0] * 4

    def add_product(a, b):
        store(a, fma(load(a, lanes), load(b, lanes), load(b + 4 * lanes, lanes)))

    compiled = numba.njit("void(int64, int64)", no_cpython_wrapper=True, no_cfunc_wrapper=True)(add_product)
    module = binding.parse_assembly(compiled.inspect_llvm(compiled.signatures[0]))
    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    machine = binding.Target.from_triple(triple).create_target_machine(cpu=cpu)
    module.triple, module.data_layout = triple, str(machine.target_data)
    assert len(re.findall(instruction, machine.emit_assembly(module).replace("\t", " "))) == 4
