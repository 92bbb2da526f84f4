"""The CUDA source of each module (a .cu file), and the kernels and structs that it declares."""

import re
from functools import cache
from pathlib import Path

from nbgraph.options.operators import COMPLEX_BITS, MATRIX_BITS, N3_BITS, OPERATORS

# Each source file lies beside the Python that launches it, and is found by its name, which must be unique.
_FILES = {path.name: path for path in Path(__file__).parents[2].rglob("*.cu*") if path.suffix in (".cu", ".cuh")}
MODULES = tuple(sorted(name.removesuffix(".cu") for name in _FILES if name.endswith(".cu")))
OPTIONS = ("--std=c++17",)
_OPERATOR_TABLE = f"""
#define EACH_OPERATOR(X) {" ".join(f"X({at}, {name})" for at, name in enumerate(OPERATORS))}
enum {{ NONE = 0, COMPLEX_BITS = {COMPLEX_BITS}, N3_BITS = {N3_BITS}, MATRIX_BITS = {MATRIX_BITS} }};
"""

Declared = list[tuple[str, str]]  # the type and the name of each parameter or field


@cache
def text_of(module: str) -> str:
    """Return a module's text with its headers pasted in, so that CuPy's cache sees an edit to any of them."""
    included: set[str] = set()

    def joined(name: str) -> str:
        if name in included:
            return ""
        included.add(name)
        text = _OPERATOR_TABLE if name == "operator_table" else _FILES[name].read_text("utf-8")
        return re.sub(r'^#include "(.+)"$', lambda match: joined(match[1]), text, flags=re.MULTILINE)

    return joined(f"{module}.cu")


@cache
def kernels_of(module: str) -> dict[str, Declared]:
    """Return the parameters of each kernel in a module, by the kernel's name."""
    found = re.findall(r"__global__ void (?:__launch_bounds__\(.*?\)\s+)?(\w+)\((.*?)\)", _code(module), re.DOTALL)
    return {name: _declared(parameters.split(",")) for name, parameters in found}


@cache
def fields_of(module: str, struct: str) -> Declared:
    """List a struct's fields. The struct must have no methods, and declare one field at a time."""
    (body,) = re.findall(rf"^struct {struct} {{(.*?)}};", _code(module), re.DOTALL | re.MULTILINE)
    return _declared(body.split(";")[:-1])


def _code(module: str) -> str:
    return re.sub(r"//.*|\bconst ", "", text_of(module))


def _declared(declarations: list[str]) -> Declared:
    return [(kind, name) for kind, name in map(str.split, declarations)]
