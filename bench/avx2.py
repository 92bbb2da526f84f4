"""Runs a command with numba, NumPy, BLAS and PyTorch held to AVX2, as on a processor that lacks AVX-512.

For example: python bench/avx2.py python bench/edges.py
"""

import os
import sys

from llvmlite import binding

features = binding.get_host_cpu_features()
if not features.get("avx2"):
    sys.exit("This processor has no AVX2.")
features.update({name: False for name in features if name.startswith(("avx512", "avx10", "avxvnni", "amx", "evex"))})
HELD = {
    "NUMBA_CPU_NAME": "znver3" if binding.get_host_cpu_name().startswith("znver") else "skylake",
    "NUMBA_CPU_FEATURES": features.flatten(),
    "NPY_DISABLE_CPU_FEATURES": "X86_V4 AVX512_ICL AVX512_SPR",
    "OPENBLAS_CORETYPE": "Haswell",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "ATEN_CPU_CAPABILITY": "avx2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "HELD_TO_AVX2": "1",  # for peers.py
}
os.execvpe(sys.argv[1], sys.argv[1:], os.environ | HELD)
