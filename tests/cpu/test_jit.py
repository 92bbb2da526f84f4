"""The kernels' cache, and life without numba's private hooks."""

import ast
import shutil
import subprocess
import sys
import zlib
from pathlib import Path

import pytest

import nbgraph
from nbgraph.backends.cpu import jit
from nbgraph.methods.walks.cpu import skipgram

PACKAGE = Path(nbgraph.__file__).parent
KERNEL_FILES = sorted(path for path in PACKAGE.rglob("*.py") if "cpu.jit import" in path.read_text("utf-8"))
WALK = """
import gc; gc.disable()  # looking for garbage only slows the compiler
import nbgraph
model = nbgraph.train(nbgraph.Graph.from_edges([0, 1, 2, 3], [1, 2, 0, 0]), dim=4, walks=2, seed=0, threads=1, refine=0)
print(model.vectors.round(3).tolist())
"""
# A kernel with a part of each kind, one of them called with two constants.
TINY = """
import numpy as np
from nbgraph.backends.cpu.jit import helper, kernel, pasted, routine

@helper
def scaled(x, factor):
    return x * factor

@routine
def fivefold(x):
    return scaled(x, 2) + scaled(x, 3)

@pasted
def update(values, at):
    values[at] = fivefold(values[at])

@kernel
def update_all(values):
    for at in range(len(values)):
        update(values, at)

update_all(values := np.arange(3.0))
print(values.tolist(), "from the cache" if update_all.stats.cache_hits else "compiled")
"""
# numba needs the hooks itself, so they are hidden only from nbgraph.
HIDE = """
import sys, types, numba.core.dispatcher, numba.core.registry

def hiding(*names):
    def look_up(self, name):
        if name in names and sys._getframe(1).f_globals["__name__"].startswith("nbgraph."):
            raise AttributeError(name)
        return object.__getattribute__(self, name)
    return look_up

"""
GONE = {
    "the cache": "numba.core.registry.CPUDispatcher.__getattribute__ = hiding('_cache')",
    "its methods": "numba.core.caching.Cache.__getattribute__ = hiding('_load_overload')",
    "the options": "sys.modules['numba.core'].cpu = types.ModuleType('cpu')",
    "the library": "import numba.core.codegen; del numba.core.codegen.JITCodeLibrary",
    "the template": "numba.core.registry.CPUDispatcher.__getattribute__ = hiding('get_call_template')",
}


def python(script, folder):
    """Run a script from a file, since numba caches no other code."""
    path = folder / f"script_{zlib.crc32(script.encode())}.py"
    if not path.exists():  # an older numba takes a file with a newer time for an edited one
        path.write_text(script)
    done = subprocess.run([sys.executable, path], capture_output=True, text=True, cwd=folder)
    assert done.returncode == 0, done.stderr[-2000:]
    return done.stdout


def imported_by(path):
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (node.module, *(f"{node.module}.{alias.name}" for alias in node.names))


@pytest.mark.parametrize("source", KERNEL_FILES, ids=lambda path: str(path.relative_to(PACKAGE)))
def test_the_key_covers_every_file_that_is_imported(source):
    covered = jit.sources_of(source)
    for module in (module for path in covered for module in imported_by(path) if module.startswith("nbgraph.")):
        path = PACKAGE.parent.joinpath(*module.split(".")).with_suffix(".py")
        assert path in covered or not path.exists()


def test_an_edit_outside_the_kernels_folder_changes_the_key(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / "cache"))
    shutil.copytree(PACKAGE, tmp_path / "nbgraph")
    script = "from nbgraph.backends.cpu import jit; print(jit._cache_folder(jit._PACKAGE / 'backends/cpu/sparse.py'))"
    keys = []
    for edited in ("api/model.py", "io/plot/scene.py", "features.py"):  # only the last has a type that kernels read
        with (tmp_path / "nbgraph" / edited).open("a") as file:
            file.write("# an edit\n")
        keys.append(python(script, tmp_path))
    assert keys[0] == keys[1] != keys[2]


@pytest.mark.parametrize(
    "gone", [["the cache", "the template"], ["its methods", "the library"], ["the options"]], ids=str
)
def test_a_kernel_is_compiled_and_cached_without_some_of_numbas_private_hooks(gone, tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / "cache"))
    script = HIDE + "\n".join(map(GONE.get, gone)) + TINY
    for origin in "compiled", "from the cache":
        assert python(script, tmp_path) == f"[0.0, 5.0, 10.0] {origin}\n"


@pytest.mark.skipif(sys.platform != "linux", reason="limits the size of files")
def test_a_kernel_runs_uncached_on_a_full_disk(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / "cache"))
    full = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (3000, 3000))"  # the index fits, and no code
    assert python(full + TINY, tmp_path) == "[0.0, 5.0, 10.0] compiled\n"
    assert not [path for path in (tmp_path / "cache").rglob("*") if path.is_file()]


def test_it_trains_without_any_of_numbas_private_hooks(tmp_path, monkeypatch):
    expected = python(WALK, tmp_path)
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / "cache"))
    script = HIDE + "\n".join(GONE.values()) + WALK
    assert [python(script, tmp_path) for _ in ("compiled", "from the cache")] == [expected] * 2


def test_a_second_process_compiles_the_very_kernels_that_a_run_needs(tmp_path, monkeypatch):
    # The trainer is not in question, so its kernels come from the cache that the other tests use.
    python(WALK, tmp_path)
    trainer = Path(jit._cache_folder(Path(skipgram.__file__)))
    shutil.copytree(trainer, tmp_path / "cache" / "nbgraph" / trainer.name, ignore=shutil.ignore_patterns("*tmp*"))
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / "cache"))
    subprocess.run([sys.executable, "-m", "nbgraph.methods.walks.precompile"], check=True)
    script = WALK.replace("refine=0", "refine=9") + (
        "from nbgraph.methods.walks.cpu import refinement, walks\n"
        "for kernel in walks._walk, refinement._take_means, refinement._keep_units:\n"
        "    assert kernel.stats.cache_hits and not kernel.stats.cache_misses, kernel\n"
    )
    python(script, tmp_path)


def test_a_warm_cache_is_used_though_it_is_read_only_and_its_files_have_other_times(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / "cache"))
    # Modes would not stop root, so refuse every write as a read-only mount does.
    script = """
import os, sys
def refuse(event, arguments):
    if event == "os.mkdir" or event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR):
        raise OSError(30, "Read-only file system")
if "READ_ONLY" in os.environ:
    sys.addaudithook(refuse)
"""
    for is_read_only, origin in (True, "compiled"), (False, "compiled"), (True, "from the cache"):
        monkeypatch.setenv("READ_ONLY", "1") if is_read_only else monkeypatch.delenv("READ_ONLY")
        assert python(script + TINY, tmp_path) == f"[0.0, 5.0, 10.0] {origin}\n"
        next(tmp_path.glob("*.py")).touch()


def test_after_compile_the_usual_commands_need_no_other_kernel(tmp_path):
    script = """
import contextlib, sys, numba
from nbgraph.cli.main import main

def kernels_after(lines):
    for line in lines.split("; "):
        sys.argv = ["nbgraph", *line.split()]
        try:
            with contextlib.redirect_stdout(sys.stderr):
                main()
        except SystemExit as stop:
            assert not stop.code, line
    found = (each for name, own in list(sys.modules.items()) if "nbgraph" in name for each in vars(own).values())
    return {(each, kinds) for each in found if numba.extending.is_jitted(each) for kinds in each.overloads}

compiled = kernels_after("compile --method complex")
later = kernels_after(
    "generate facts; split facts.tsv -o parts; train parts/train.tsv --method rotate --epochs 2 --dim 32 -o model; "
    "predict model --source drug-1.1; predict model --top 3; score model parts/test.tsv --probability; "
    "eval model --edges parts/test.tsv; update model parts/valid.tsv -o newer"
)
print(len(compiled) > 30, sorted(each.__name__ for each, _ in later - compiled))
"""
    assert python(script, tmp_path) == "True []\n"
