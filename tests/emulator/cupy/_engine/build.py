"""Builds one kernel of a module's CUDA text into a library with g++, cached on disk."""

import fcntl
import hashlib
import os
import platform
import re
import shutil
import subprocess
import tempfile
from functools import cache
from pathlib import Path

from cupy._engine.errors import CompileException

NATIVE = Path(__file__).parents[2] / "native"
SOURCE_NAME = "module.cu"

_COMMON = ["-std=c++17", "-fPIC", "-fvisibility=hidden", "-fno-stack-protector", "-U_FORTIFY_SOURCE", f"-I{NATIVE}"]
# Nothing is contracted or reordered, so that the plain and the checked build agree to the bit.
_KERNEL = [
    "-ffp-contract=off",
    "-fno-strict-aliasing",
    "-fno-math-errno",
    "-fno-finite-loops",
    "-fno-exceptions",
    "-Werror=return-type",
]
_PLAIN = ["-O2", "-fwrapv"]
_CHECKED = [
    "-O1",
    "-g1",
    "-fsanitize=thread,alignment,bounds,shift-exponent,signed-integer-overflow,integer-divide-by-zero",
    "--param=tsan-instrument-func-entry-exit=0",
]
_DYNAMIC_SHARED = re.compile(r"extern\s+__shared__\s+([\w ]+?)\s+(\w+)\s*\[\s*\]\s*;")
_PREFETCH = re.compile(r'asm(?:\s+volatile)?\s*\(\s*"prefetch\.[^"]*"')
_KERNEL_HEAD = re.compile(r'extern\s+"C"\s+__global__\s+void\s+(?:__launch_bounds__\s*\(([^{;]*?)\)\s*)?(\w+)\s*\(')


@cache
def _processor_flags():
    if platform.machine() != "x86_64":
        return ["-mbranch-protection=none"]
    features = set(Path("/proc/cpuinfo").read_text().split())
    return ["-fcf-protection=none", *(["-mavx2", "-mfma"] if {"avx2", "fma"} <= features else [])]


@cache
def _toolchain():
    version = subprocess.run(["g++", "--version"], capture_output=True, text=True, check=True).stdout
    return version, _processor_flags(), [path.read_text() for path in (*sorted(NATIVE.iterdir()), Path(__file__))]


def _cached(key, make):
    """The folder that `make(folder)` fills, made once across processes."""
    root = Path(os.environ.get("NBGRAPH_EMULATOR_CACHE") or f"{tempfile.gettempdir()}/nbgraph-emulator-{os.getuid()}")
    folder = root / hashlib.sha256(repr((_toolchain(), key)).encode()).hexdigest()[:24]
    if not (folder / "complete").exists():
        root.mkdir(mode=0o700, parents=True, exist_ok=True)
        folder.mkdir(exist_ok=True)
        with (folder / "lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not (folder / "complete").exists():
                make(folder)
                (folder / "complete").touch()
    return folder


def _compile(folder, *arguments, text=None):
    command = ["g++", *_COMMON, *_processor_flags(), *arguments]
    result = subprocess.run(command, input=text, cwd=folder, capture_output=True, text=True)
    if result.returncode:
        raise CompileException(result.stderr, text, SOURCE_NAME, arguments)
    return result.stdout


@cache
def _linker_flags():
    """Choose gold where it is installed. The default linker takes as long as the compiler does on a small kernel."""
    return ["-fuse-ld=gold"] if shutil.which("ld.gold") else []


def _runtime_objects():
    sources = sorted(NATIVE.glob("*.cpp"))
    folder = _cached("runtime", lambda folder: _compile(folder, "-O2", "-c", *sources))
    return [folder / f"{source.stem}.o" for source in sources]


def _for_host(code):
    """The text behind the dialect's header, with its lines numbered as they were."""
    arrays = {name: element for element, name in _DYNAMIC_SHARED.findall(code)}
    macros = "".join(f"#define {name} (({element}*)emulator::shared_memory())\n" for name, element in arrays.items())
    body = _PREFETCH.sub('EMULATOR_IGNORED(""', _DYNAMIC_SHARED.sub("", code))
    return f'#include "dialect.h"\n#include "entry.h"\n{macros}#line 1 "{SOURCE_NAME}"\n{body}\n'


@cache
def kernels_of(code, defines):
    """Each kernel's name, with the arguments of its __launch_bounds__."""

    def make(folder):
        _compile(folder, *defines, "-fsyntax-only", "-xc++", "-", text=_for_host(code))
        _compile(folder, *defines, "-E", "-P", "-oexpanded", "-xc++", "-", text=code)

    expanded = (_cached((code, defines), make) / "expanded").read_text()
    return {name: bounds or "1024" for bounds, name in _KERNEL_HEAD.findall(expanded)}


@cache
def _preprocessed(code, defines):
    return _compile(NATIVE, *defines, "-E", "-xc++", "-", text=_for_host(code))


def build(code, defines, name, checked):
    """The library's path, and a bound on the stack that its own functions use."""

    def make(folder):
        text = f"{_for_host(code)}EMULATOR_ENTRY({name}, {kernels_of(code, defines)[name]})\n"
        flags = [*_KERNEL, *(_CHECKED if checked else _PLAIN), *defines, "-fstack-usage"]
        _compile(folder, *flags, "-c", "-okernel.o", "-xc++", "-", text=text)
        # Bound at load, because the lazy resolver needs kilobytes of a lane's stack.
        linking = ["-shared", "-Wl,-z,now,-z,defs", *_linker_flags()]
        _compile(folder, *linking, "-okernel.so", "kernel.o", *_runtime_objects())

    # Most architectures and compilers' versions leave the same text, and so share a build.
    folder = _cached((code, _preprocessed(code, defines), name, checked), make)
    frames = [int(line.split("\t")[-2]) for line in (folder / "kernel.su").read_text().splitlines()]
    return folder / "kernel.so", sum(frames)


@cache
def source_line(library, offset, code):
    """The line of the module that an instruction came from, or of the call that it was inlined into."""
    if not shutil.which("addr2line"):
        return f"offset {offset:#x}"
    places = subprocess.run(["addr2line", "-ie", library, hex(offset)], capture_output=True, text=True).stdout
    numbers = [int(number) for number in re.findall(rf"{SOURCE_NAME}:(\d+)", places)]
    lines = code.split("\n")
    return ", from ".join(f"line {n}: {lines[n - 1].strip()}" for n in numbers if 0 < n <= len(lines))
