"""What goes wrong with a GPU is said plainly, and what could go wrong in the CUDA code fails a test."""

import re
import subprocess
import sys
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest

import nbgraph
from helpers.checks import edges, neighbors, optimizers, propagation, refinement, sage, skipgram, sparse, walks
from helpers.environment import ON_HARDWARE
from helpers.graphs import communities
from helpers.link_twins import figures, make_model, triples
from helpers.models import scorer_of
from nbgraph import NbgraphError
from nbgraph.api.model import embedding_of
from nbgraph.backends.cpu.device import Cpu
from nbgraph.backends.cpu.optimizers import new_rows, some_rows
from nbgraph.backends.cuda import source
from nbgraph.backends.gpus import open_gpu
from nbgraph.methods.registry import family_of
from nbgraph.methods.walks.cpu.pairs import PairSorter
from nbgraph.methods.walks.cpu.skipgram import Settings, SkipGramTrainer
from nbgraph.methods.walks.cpu.walks import Walker
from nbgraph.methods.walks.pair_pool import Pool, Portion
from nbgraph.metrics.ranking import rank_edges
from nbgraph.search.scorer import screen_of
from nbgraph.store.buffer import Buffer, Traffic
from nbgraph.tables import Layout

pytestmark = pytest.mark.cuda

GRAPH, QUICK = communities(40, 200), {"dim": 8, "walks": 1, "walk_length": 5}
WINDOW = Settings(3, True, 0.0, True, 3, 1.0, 0.0, 4)


def ranks(gpu):
    graph = triples(603, [(0, 0, 1), (2, 1, 0), *((0, 0, node) for node in range(3, 40))])
    model, edges = make_model(graph, "diagonal", "dot", dim=34), triples(603, [(0, 0, 1), (2, 1, 0)])
    embedding_of(model).vectors[600:] = model.vectors[:3]
    found = rank_edges(scorer_of(model), edges, [graph], screen=screen_of(gpu))
    assert found == pytest.approx(figures(model, edges, [graph]), rel=1e-12)


def shortlists(gpu):
    random, screen = np.random.default_rng(0), screen_of(gpu)
    queries, candidates = (random.integers(-99, 99, size).astype(np.float32) for size in [(5, 6), (150, 8)])
    barred, skipped = random.random(150) < 0.3, np.flatnonzero(random.random(5 * 150) < 0.2)
    skipped = np.union1d(skipped, np.arange(10, 150))  # so that the first list cannot be filled
    scores = np.where(barred, -np.inf, queries @ candidates[:, :6].T)
    scores.flat[skipped] = -np.inf
    screen.tile = lambda floats: (2, 70)
    lists, cuts = screen.shortlists(queries, candidates, barred, skipped, 40)
    found = np.where(lists >= 0, np.take_along_axis(scores, lists.clip(0, 149), axis=1), -np.inf)
    assert np.array_equal(np.sort(found), np.sort(scores)[:, -40:])
    assert np.array_equal(cuts, found.min(axis=1))
    assert all(len(set(line[line >= 0])) == np.isfinite(each).sum() for line, each in zip(lists, found, strict=True))


def pools_pairs(gpu):
    walks, layout = np.random.default_rng(0).integers(40, size=(12, 6), dtype=np.int32), Layout(2, [40], [False])
    pools = [Pool(np.zeros((3, 24 * 6, 2), np.int32), 2, 1000) for _ in range(2)]
    pools[1].move_to(gpu)
    for pool, device in zip(pools, (Cpu(), gpu), strict=True):
        pool.fill(device.version_of(PairSorter)(layout, WINDOW, 4), device.put(walks), [5, 6, 7], range(3))
    for portion in Portion((1, 2), range(3)), Portion((2, 2), range(1, 3)):
        assert sorted(gpu.get(pools[1].take(portion)).tolist()) == sorted(pools[0].take(portion).tolist())


def swaps(gpu):
    """Each partition is halved whenever it is held, by a kernel that nothing but the buffer waits for."""
    from nbgraph.backends.cuda.launch import Kernel

    home, rows, penalty = gpu.host_zeros(5, 6, 16), new_rows(18, 16, 0, gpu.zeros), gpu.zeros(1, dtype=np.float64)
    home[:] = expected = np.arange(1.0, 6)[:, None, None] + np.zeros(home.shape)
    swapper, decay = gpu.mover(lambda part: {"rows": home[part]}), Kernel(gpu, "optimizers", "decay")
    buffer, stages = (
        Buffer({"rows": rows.values}, [0, 6, 6, 6, 6], 3, swapper, Traffic()),
        [(1, 2), (2, 3), (3, 4), (1, 4)],
    )
    for held, upcoming in zip([*stages, (2, 3), (1, 4)], [*stages[1:], (), (), ()], strict=True):
        for part, first in list(buffer.hold(held, upcoming).items())[1:]:
            decay.by_warp(6, some_rows(rows, first, 6), 0.25, 1.0, penalty)
            expected[part] /= 2
    buffer.flush()
    assert np.array_equal(home, expected)


def returns_to_another_slot(gpu):
    home, slots = gpu.host_zeros(1, 16), gpu.zeros(2, 16)
    gpu.copy(slots[:1], np.ones((1, 16), np.float32))
    swapper = gpu.mover(lambda part: {"rows": home})
    swapper.write(1, {"rows": slots[:1]})
    swapper.await_before_use(swapper.read(1, {"rows": slots[1:]}))
    assert gpu.get(slots).all()


def closes(gpu):
    home, slot = gpu.host_zeros(1, 16), gpu.put(np.ones((1, 16), np.float32))
    swapper = gpu.mover(lambda part: {"rows": home})
    swapper.write(1, {"rows": slot})
    swapper.close()
    assert (home == 1).all()


def sends_ahead(gpu):
    from nbgraph.backends.cuda.device import Staging
    from nbgraph.backends.cuda.launch import Kernel

    table, set_rows = gpu.zeros(6, 16), Kernel(gpu, "optimizers", "set_rows")
    staging = Staging(gpu, [np.empty(1, np.int64), np.empty((1, 16), np.float32)])
    for row in range(6):
        for array in staging.next_buffer(1):
            array[:] = row
        with staging.sent() as arrays:
            set_rows.by_warp(1, table, *arrays)
    assert gpu.get(table)[:, 0].tolist() == list(range(6))


def copies_to_pinned_memory(gpu):
    pinned = gpu.host_zeros(4)
    gpu.copy(pinned, gpu.put(np.ones(4, np.float32)))
    assert (pinned == 1).all()


CHECKS = [
    walks.check_plain_walks,
    walks.check_walks_by_types,
    lambda gpu: skipgram.check_against_twin(gpu, "adagrad", WINDOW, 20),
    lambda gpu: skipgram.check_pair_sorting(gpu, WINDOW),
    lambda gpu: skipgram.check_pairs(gpu, "sgd", WINDOW),
    skipgram.check_hub_damping,
    lambda gpu: edges.check_one_epoch(gpu, edges.triples(3)),
    lambda gpu: edges.check_one_epoch(gpu, edges.triples(3), relation_loss=2, dura=0.2),
    lambda gpu: optimizers.check_decay(gpu, "sgd"),
    optimizers.check_setting_rows,
    refinement.check_refinement,
    ranks,
    shortlists,
    pools_pairs,
    lambda gpu: propagation.check_chosen_links(gpu, True),
    lambda gpu: neighbors.check_against_twin(gpu, GRAPH, [3, 30, 3, 17], 4, 0),
    neighbors.check_resampling,
    lambda gpu: sparse.check_spmm(gpu, "mean with own", [[1, 2], [], [0, 5] * 9], 3, True),
    lambda gpu: sage.check_network(gpu, "pass", "dense", (2, 2)),
    lambda gpu: sage.check_network(gpu, "uniform", "sparse", (2,)),
    sage.check_batches,
    sage.check_hand_over,
    propagation.check_gradient,
    lambda gpu: propagation.check_steps(gpu, "adam"),
    swaps,
    returns_to_another_slot,
    closes,
    sends_ahead,
    copies_to_pinned_memory,
]
KERNELS = ["gemm", *(name for module in source.MODULES for name in source.kernels_of(module))]
WAITS = [
    f"{path.name}:{number}"
    for path in sorted(Path(source.__file__).parent.glob("*.py"))
    for number, line in enumerate(path.read_text().splitlines(), 1)
    if re.search(r"\.(synchronize|wait_event)\(", line)
]


class Trace(NamedTuple):
    reached: set[str]  # the names of the kernels that a check launches, and the places of its waits
    races: set


@cache
def trace_of(check):
    """Run a check on the emulator, with every access checked. One run serves all the tests that ask about it."""
    from cupy import emulator

    emulator.reset(checked=True, find_races=CHECKS.index(check) < CHECKS.index(swaps))
    check(open_gpu(0))
    emulator.finish()
    assert not emulator.faults
    return Trace({*emulator.launched, *emulator.wait_lines}, set(emulator.races))


@pytest.mark.parametrize("check", CHECKS)
def test_each_check_passes(gpu, check):
    if ON_HARDWARE:
        check(gpu)
    else:
        trace_of(check)


def some_check_fails(emulator, plant, checks):
    for check in checks:
        emulator.reset(checked=True)
        gpu = open_gpu(0)
        plant()
        try:
            check(gpu)
            emulator.finish()
        except (AssertionError, NbgraphError, np.linalg.LinAlgError):  # the last two, on memory that was never filled
            return True
        finally:
            emulator.reset()
    return False


@pytest.fixture
def checks_that_reach(emulator):
    """The checks, by the name of a kernel or the place of a wait."""
    found = {}
    for check in CHECKS:
        for name in trace_of(check).reached:
            found.setdefault(name, []).append(check)
    return found


@pytest.mark.parametrize("kernel", KERNELS)
def test_emptying_a_kernel_fails_a_check(emulator, checks_that_reach, kernel):
    assert some_check_fails(emulator, lambda: emulator.emptied.add(kernel), checks_that_reach[kernel])


@pytest.mark.parametrize("wait", WAITS)
def test_dropping_a_wait_fails_a_check(emulator, checks_that_reach, wait):
    (place,) = (place for place in checks_that_reach if re.sub(r":\w+:", ":", place) == wait)
    assert some_check_fails(emulator, lambda: emulator.dropped_waits.add(place), checks_that_reach[place][::-1])


def test_uploads_arrive_whole_as_the_outbox_is_reused(gpu, monkeypatch):
    monkeypatch.setattr("nbgraph.backends.cuda.context._OUTBOX_BYTES", 256)
    sizes = [1, 9, 3, 32, 0, 33, 20, 20, 5]
    uploaded = [gpu.upload(np.arange(2 * size)[::2] + size) for size in sizes]
    assert [gpu.get(array).tolist() for array in uploaded] == [list(range(size, 3 * size, 2)) for size in sizes]


def test_gpus_without_vector_atomics(emulator):
    emulator.reset(capability=(7, 5), checked=True)
    for check in CHECKS[1:5]:
        check(open_gpu(0))


def test_no_two_threads_race_but_hogwild_s(emulator):
    """A row is read while other warps add to it. Anything else would be a missing barrier or atomic."""
    races = {race for check in CHECKS for race in trace_of(check).races}
    hogwild = {race for race in races if race.kernel.startswith("train_") and race.memory == "global"}
    assert races == hogwild
    assert all("write" not in race.accesses for race in hogwild)


def test_indices_past_two_billion(cuda):
    from nbgraph.backends.cpu.adjacency import Adjacency
    from nbgraph.methods.walks.cpu.walks import WalkIndex

    gpu, far = open_gpu(0), 2**31 + 1024
    if not gpu.can_allocate(4 * far * 1.1):
        pytest.skip("needs 10 GB of the GPU's memory")
    import cupy

    with gpu.current():
        huge = cupy.empty((far,), np.float32)
    rows = new_rows(0, 128, 0, gpu.zeros)._replace(values=huge.reshape(-1, 128))
    last = len(rows.values) - 1
    gpu.copy(rows.values[last - 1 :], np.full((2, 128), 0.1, np.float32))
    settings, walks = WINDOW._replace(shrink_window=False), gpu.put(np.array([[last, last - 1]], np.int32))
    trainer = gpu.version_of(SkipGramTrainer)(rows, rows, gpu.zeros(0, 2, dtype=np.uint32), settings, 2, 1)
    trainer.train(walks, 0, 0.01)
    assert trainer.take_totals()[0] == pytest.approx(2 * (np.logaddexp(0, -1.28) + 3 * np.logaddexp(0, 1.28)), rel=0.05)
    assert (gpu.get(rows.values[last - 1 :]) < 0.1).all()

    del huge, rows, trainer
    with gpu.current():
        neighbors = cupy.empty((far,), np.int32)
    gpu.copy(neighbors[far - 2 :], np.array([1, 0], np.int32))
    none, offsets = np.empty((0, 2), np.uint32), np.arange(far - 2, far + 1)
    index = WalkIndex(Adjacency(offsets, neighbors, np.empty(0, np.float32), np.ones(2), np.ones(2)), none, none, None)
    walks = gpu.zeros(2, 3, dtype=np.int32)
    gpu.version_of(Walker)(gpu.put(index)).fill(walks, 0, 0)
    assert sorted(gpu.get(walks).tolist()) == [[0, 1, 0], [1, 0, 1]]


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda gpu, rows, values: (values[:, :8], rows, values), "not contiguous"),
        (lambda gpu, rows, values: (values, gpu.zeros(1, dtype=np.int32), values), "an array of int32"),
        (lambda gpu, rows, values: (values, rows, np.zeros((1, 16), np.float32)), "neither on this GPU nor pinned"),
        (lambda gpu, rows, values: (open_gpu(1).zeros(1, 16), rows, values), "neither on this GPU"),
    ],
)
def test_a_launch_checks_its_arguments(emulator, change, words):
    from nbgraph.backends.cuda.launch import Kernel

    gpu = open_gpu(0)
    with pytest.raises(TypeError, match=words):
        Kernel(gpu, "optimizers", "set_rows").by_warp(1, *change(gpu, gpu.zeros(1, dtype=np.int64), gpu.zeros(2, 16)))
    with pytest.raises(TypeError, match=r"rows\.floats as int, and was given 1\.5"):
        gpu.Steps().decay(new_rows(1, 16, 0, gpu.zeros)._replace(floats=1.5), 1, 1)


@pytest.mark.parametrize(
    ("machine", "options", "words"),
    [
        ({"devices": 0}, {}, "CUDA finds no GPU .* Install NVIDIA's driver"),
        ({}, {"device": "cuda:3"}, "no GPU 3: 1 can be seen"),
        ({"capability": (6, 1)}, {}, "too old"),
        ({"memory": 2000}, {"dim": 1024}, "need .* of the GPU's memory"),
        (
            {},
            {"device_memory": "60k", "bias": True, "method": "dot", "walks": None, "walk_length": None},
            "no room for another",
        ),
        ({}, {"device_memory": "lots"}, "--device-memory must be a size"),
        ({}, {"device_memory": "1G", "device": "cpu"}, "applies only to a GPU"),
        ({}, {"device": "cuda:0,0"}, "names a GPU twice"),
        ({}, {"trainers": 2}, "Each GPU is one trainer"),
    ],
)
def test_a_gpu_that_cannot_be_used_gives_cause_and_cure(emulator, machine, options, words):
    emulator.reset(**machine)
    with pytest.raises(NbgraphError, match=words):
        nbgraph.train(GRAPH, **{"device": "cuda", **QUICK, **options})


def test_without_cupy_the_cure_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    with pytest.raises(NbgraphError, match=r"needs CuPy .* pip install 'cupy-cuda13x\[ctk\]'"):
        nbgraph.train(GRAPH, device="cuda")


@pytest.mark.parametrize(
    ("emptied", "machine", "options", "words"),
    [
        ("train_walks", {}, QUICK, "failed a check"),
        ("spmm", {}, QUICK, "on refinement"),
        ("reinforce", {}, {"features": np.eye(40), "sampler": "pass", "epochs": 1}, "failed a check"),
        ("push_back", {}, {"method": "rescal", "dim": 8, "epochs": 1}, "failed a check"),
        *(
            (way, {}, {"method": "complex", "dim": 8, "epochs": 1}, "failed a check")
            for way in ("train_tiles", "enter")
        ),
        ("", {"devices": 0}, QUICK, "CUDA finds no GPU"),
        ("", {"memory": 400_000}, QUICK | {"dim": 4096, "partitions": 1, "refine": 0}, "of the GPU's memory"),
        ("", {}, QUICK | {"trainers": 2}, "need their GPUs named"),
    ],
)
def test_auto_says_why_it_passes_over_a_gpu(emulator, monkeypatch, caplog, emptied, machine, options, words):
    monkeypatch.setattr("nbgraph.backends.gpus.has_driver", lambda: True)
    emulator.reset(**machine)
    emulator.emptied.add(emptied)
    assert nbgraph.train(GRAPH, **options).report["device"] == "cpu"
    assert re.search(f"Using the CPU, not the GPU.*{words}", caplog.text)


@pytest.mark.parametrize("method", ["lightgcn", "node2vec", "line", "transe", "complex", "rotate", "rescal", "sage"])
def test_a_sound_gpu_passes_the_check(gpu, method):
    from nbgraph.methods.registry import resolve
    from nbgraph.training.devices import check_against_cpu

    assert check_against_cpu(gpu, family_of(method), resolve({"method": method})) is None


def test_the_cpu_never_imports_cupy():
    script = (
        "import sys, nbgraph; nbgraph.train(nbgraph.Graph.from_edges([1], [2]), device='cpu')\n"
        "sys.exit('cupy' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
