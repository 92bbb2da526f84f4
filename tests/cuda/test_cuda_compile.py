"""Every kernel compiles with the real NVRTC for every supported GPU, with no warning, spill or waiting atomic."""

import re
from itertools import product

import pytest
from emulator import real_cupy

from helpers.environment import need
from nbgraph.backends.cuda.source import MODULES, OPTIONS, text_of

pytestmark = pytest.mark.cuda

ARCHITECTURES = ("sm_75", "sm_80", "sm_90")

PLANTED = {
    "spills": """
        extern "C" __global__ void __launch_bounds__(1024, 1) crowded(float* values, int rounds) {
            float held[96];
            #pragma unroll
            for (int i = 0; i < 96; i++) held[i] = values[i * 1024 + threadIdx.x];
            while (rounds--) {
                #pragma unroll
                for (int i = 0; i < 96; i++) held[i] *= held[(i + 7) % 96];
            }
            #pragma unroll
            for (int i = 0; i < 96; i++) values[i * 1024 + threadIdx.x] = held[i];
        }""",
    "warning": 'extern "C" __global__ void careless() { int unused; }',
    "error": 'extern "C" __global__ void broken() { undeclared(); }',
}
# The shuffle hides which memory the pointer is in.
WAITING = 'extern "C" __global__ void add(long long to) { atomicAdd((float*)__shfl_sync(~0u, to, 0), 1.f); }'


@pytest.fixture(scope="module")
def compiled():
    """By module or planted flaw, and then by architecture: the cubin, and the compiler's log.

    One process compiles them all, since it takes longer to load NVRTC than to compile most modules.
    """
    need(real_cupy.has("cupy"), "CuPy and NVRTC")
    texts = {module: text_of(module) for module in MODULES} | PLANTED | {"waits": WAITING}
    results = iter(real_cupy.compiled(product(texts.values(), ARCHITECTURES), OPTIONS))
    return {name: {architecture: next(results) for architecture in ARCHITECTURES} for name in texts}


def complaints(cubin, log):
    found = [line for line in log.splitlines() if re.search(r"\b(warning|error)\b", line, re.IGNORECASE)]
    reports = re.findall(r"properties for (\S+)\n.* (\d+) bytes spill stores, (\d+) bytes spill loads", log)
    found += [f"{name} spills {stores} bytes" for name, stores, loads in reports if int(stores) or int(loads)]
    if not found and not (cubin and reports):
        found.append(f"no cubin, or no report on its registers:\n{log}")
    return found


@pytest.mark.parametrize("module", MODULES)
def test_module_compiles_cleanly(compiled, module):
    found = {architecture: complaints(*result) for architecture, result in compiled[module].items()}
    assert found == {architecture: [] for architecture in ARCHITECTURES}


@pytest.mark.parametrize("flaw", PLANTED)
def test_planted_flaw_is_reported(compiled, flaw):
    for result in compiled[flaw].values():
        assert flaw in complaints(*result)[0]


def test_no_float_atomic_waits_for_its_result(compiled):
    need(real_cupy.nvdisasm(), "nvdisasm")
    found = {name: real_cupy.waiting_atomics(compiled[name]["sm_75"][0]) for name in (*MODULES, "waits")}
    assert found == dict.fromkeys(MODULES, 0) | {"waits": 1}
