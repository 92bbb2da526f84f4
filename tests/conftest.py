import gc
import shutil
import signal
import subprocess
import sys

import pytest
from hypothesis import HealthCheck, settings

from helpers.environment import DATA, EMULATOR, ON_HARDWARE, need

settings.register_profile(
    "quick", derandomize=True, deadline=None, max_examples=60, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")

# A background job starts with SIGINT ignored, and so would every command that a test interrupts.
signal.signal(signal.SIGINT, signal.default_int_handler)

if not ON_HARDWARE:
    sys.path.insert(0, str(EMULATOR))


QUICK = {"test_model", "test_damage", "test_read_text", "test_recommend", "test_stored", "test_machine", "test_text"}
# The files that take longest start first, so that no core is idle at the end. While the first compiles into caches of
# its own, the second fills the cache that all the others share.
SLOWEST = [
    "test_instruction_sets",
    "test_contract",
    "test_docs",
    "test_cuda_compile",
    "test_partitions",
    "test_resume",
    "test_cluster",
    "test_budget_peaks",
    "test_rules",
    "test_systems",
    "test_cuda_faults",
    "test_cuda_runs",
    "test_bench_gpu",
    "test_trainers",
    "test_precision",
    "test_top",
    "test_jit",
]


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: SLOWEST.index(item.path.stem) if item.path.stem in SLOWEST else len(SLOWEST))
    for item in items:
        if item.path.stem in QUICK and not item.get_closest_marker("cuda") and "data" not in item.fixturenames:
            item.add_marker("quick")


def pytest_configure():
    """Imports and numba's compiler make many objects and little garbage, so look for garbage seldom."""
    gc.set_threshold(50_000)


def pytest_collection_finish():
    """Spare each garbage collection a search of all that the tests import."""
    gc.freeze()


@pytest.fixture(scope="session")
def data():
    """The folder of public graphs."""
    need(DATA.is_dir(), f"the public graphs in NBGRAPH_DATA ({DATA})")
    return DATA


@pytest.fixture(scope="session")
def inputs(data):
    """The folder of real edge lists, which lies beside the graphs."""
    need((data.parent / "inputs").is_dir(), "the folder inputs beside NBGRAPH_DATA")
    return data.parent / "inputs"


@pytest.fixture(autouse=True)
def no_gpu_unless_asked(monkeypatch):
    """So that `--device auto` is the CPU on any machine."""
    monkeypatch.setattr("nbgraph.backends.gpus.has_driver", lambda: False)


@pytest.fixture
def emulator():
    """The controls of an emulated machine, which must show no fault by the end."""
    if ON_HARDWARE:
        pytest.skip("needs the emulated GPU")
    need(shutil.which("g++"), "g++")
    from cupy import emulator

    emulator.reset(devices=2)
    yield emulator
    emulator.finish()
    assert not emulator.faults


@pytest.fixture
def cuda(request):
    """Make `device="cuda"` work: on hardware, or else emulated."""
    if not ON_HARDWARE:
        request.getfixturevalue("emulator")


@pytest.fixture
def gpu(cuda, request):
    """When emulated, every access is checked."""
    from nbgraph.backends.gpus import open_gpu

    if not ON_HARDWARE:
        request.getfixturevalue("emulator").reset(checked=True)
    return open_gpu(0)


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def device(request):
    from nbgraph.backends.cpu.device import Cpu

    return Cpu() if request.param == "cpu" else request.getfixturevalue("gpu")


@pytest.fixture
def cli(capsys, monkeypatch):
    """Run the command line in this process; `expect` is the exit status."""
    from nbgraph.cli.main import main

    def run(*arguments, expect=0):
        capsys.readouterr()
        monkeypatch.setattr(sys, "argv", ["nbgraph", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            main()
        out, err = capsys.readouterr()
        assert (stop.value.code or 0) == expect, err
        return subprocess.CompletedProcess(arguments, expect, out, err)

    return run
