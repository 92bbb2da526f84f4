"""A numba compiler for functions that only kernels call. It stops at unoptimised LLVM code, ready to be linked.

By default numba optimises each such helper together with all that it calls, and makes machine code that nothing runs.
This module rests on numba's private classes, and jit.py does without it if they are gone.
"""

from types import SimpleNamespace
from typing import Any

from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler


class _ForLinking(JITCodeLibrary):
    codegen = SimpleNamespace(set_env=lambda name, environment: None)

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True

    def get_pointer_to_function(self, name: str) -> int:
        self._ensure_finalized()
        return 0


class HelperCompiler(Compiler):
    def __init__(self, typing: Any, target: Any, library: Any, *rest: Any) -> None:
        super().__init__(typing, target, _ForLinking(target.codegen(), "helper"), *rest)
