"""Describes dotted names of whichever CuPy is importable: constants, exceptions' bases, and parameters."""

import inspect
import json
import re
import sys
from functools import reduce

import cupy

# Where the real CuPy shows, without a GPU, what it otherwise has only on instances.
HOMES = {
    "cuda.Stream.ptr": "cuda.Stream.null.ptr",
    "RawKernel.kernel.ptr": "cuda.Function.ptr",
    "ndarray.data.ptr": "cuda.MemoryPointer.ptr",
    "ndarray.flags.c_contiguous": "_core.flags.Flags.c_contiguous",
}


def parameters_of(function):
    """Each one's name, with "*" before those that only a keyword can give and "=" after those that are optional."""
    try:
        listed = str(inspect.signature(function).replace(return_annotation=inspect.Signature.empty))
    except ValueError:
        # Cython puts a signature on the first line of the docstring.
        listed = (function.__doc__ or "").partition("\n")[0]
    if "**kwargs" in listed and (spelled_out := re.search(r"^ *__(call|init)__\(.*", function.__doc__, re.MULTILINE)):
        listed = spelled_out[0].replace("\\", "")
    if not (inside := re.search(r"\((.*)\)", listed)):
        return None
    names, by_keyword = [], ""
    for declaration in filter(None, inside[1].split(", ")):
        name = re.split("[:=]", declaration)[0].split()[-1]
        if name != "self" and name not in "*/":
            names.append(by_keyword + name + "=" * ("=" in declaration))
        by_keyword = "*" if name.startswith("*") else by_keyword
    return names


def describe(name):
    try:
        value = reduce(getattr, name.split("."), cupy)
    except AttributeError:
        return {"kind": "missing"}
    if isinstance(value, int) and name not in HOMES.values():
        return {"kind": "constant", "value": int(value)}
    if isinstance(value, type) and issubclass(value, Exception):
        base = next(base.__name__ for base in value.__mro__ if base.__module__ == "builtins")
        return {"kind": f"exception, of {base}", "parameters": parameters_of(value)}
    if callable(value):
        return {"kind": "callable", "parameters": parameters_of(value)}
    return {"kind": "module" if inspect.ismodule(value) else "attribute"}


if __name__ == "__main__":
    assert not hasattr(cupy, "emulator"), "the stand-in shadows the real CuPy"
    json.dump({name: describe(HOMES.get(name, name)) for name in json.load(sys.stdin)}, sys.stdout)
