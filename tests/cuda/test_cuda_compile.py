"""Every kernel compiles with the real NVRTC for every supported GPU, with no warning and no register spill."""

import re

import pytest
from emulator import real_cupy

from helpers.environment import need
from nbgraph.backends.cuda.source import MODULES, OPTIONS, text_of

pytestmark = pytest.mark.cuda

ARCHITECTURES = ("sm_75", "sm_80", "sm_90")
ADDED_BY_CUPY = ("-ftz=true", "--device-as-default-execution-space")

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


@pytest.fixture(scope="module")
def compiled():
    """By module or planted flaw, and then by architecture: the size of the cubin, and the compiler's log.

    One process compiles them all, since it takes longer to load NVRTC than to compile most modules.
    """
    need(real_cupy.has("cupy"), "CuPy and NVRTC")
    texts = {module: text_of(module) for module in MODULES} | PLANTED
    options = [*OPTIONS, *ADDED_BY_CUPY, "--ptxas-options=-v"]
    jobs = [(text, [*options, f"-arch={architecture}"]) for text in texts.values() for architecture in ARCHITECTURES]
    results = iter(real_cupy.ask("compile.py", jobs))
    return {name: {architecture: next(results) for architecture in ARCHITECTURES} for name in texts}


def complaints(size, log):
    found = [line for line in log.splitlines() if re.search(r"\b(warning|error)\b", line, re.IGNORECASE)]
    reports = re.findall(r"properties for (\S+)\n.* (\d+) bytes spill stores, (\d+) bytes spill loads", log)
    found += [f"{name} spills {stores} bytes" for name, stores, loads in reports if int(stores) or int(loads)]
    if not found and not (size and reports):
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
