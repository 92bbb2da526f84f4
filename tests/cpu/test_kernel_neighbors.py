import gc
from itertools import combinations, permutations

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from helpers import sage_twins as twins
from helpers.checks.neighbors import check_against_twin, check_fit, check_resampling, sample, sampler_on, star
from helpers.graphs import communities, small_graphs
from nbgraph.backends.cpu.device import Cpu
from nbgraph.backends.cpu.neighbors import DISTINCT, INDEPENDENT, SPREAD


@settings(max_examples=25)
@given(small_graphs(), st.integers(1, 4), st.sampled_from([DISTINCT, INDEPENDENT]), st.data())
def test_uniform_draws_match_the_twin(device, graph, fanout, draws, data):
    check_against_twin(device, graph, data.draw(st.lists(st.integers(0, graph.node_count - 1))), fanout, draws)


@pytest.mark.parametrize("fanout", [6, 22])
def test_many_targets_and_wide_fanouts_match_the_twin(device, fanout):
    check_against_twin(device, communities(), [*range(200), *range(90)], fanout, DISTINCT)


def frequencies(device, weights, fanout, draws, count=3000):
    found = sample(device, sampler_on(device, star(weights), len(set(weights)) > 1), [0] * count, fanout, draws, 3)
    return found.nodes[found.neighbors].reshape(count, fanout) - 1


@pytest.mark.parametrize(("degree", "fanout"), [(6, 3), (21, 19)])
def test_every_subset_is_as_likely(device, degree, fanout):
    subsets = list(combinations(range(degree), fanout))
    drawn = np.sort(frequencies(device, [1] * degree, fanout, DISTINCT, 1500))
    check_fit(map(tuple, drawn), dict.fromkeys(subsets, 1 / len(subsets)))


@pytest.mark.parametrize("weights", [[1, 2, 3, 6], [1, 3, 4, 1e9]], ids=["by rejection", "by weighing all"])
def test_distinct_draws_follow_the_weights_of_those_left(device, weights):
    shares = np.array(weights) / sum(weights)
    chances = {(a, b): shares[a] * shares[b] / np.delete(shares, a).sum() for a, b in permutations(range(4), 2)}
    check_fit(map(tuple, frequencies(device, weights, 2, DISTINCT)), {k: v for k, v in chances.items() if v > 1e-8})


@pytest.mark.parametrize("weights", [[1, 1, 1], [1, 2, 5]])
def test_draws_with_replacement_follow_the_weights(device, weights):
    shares = np.array(weights) / sum(weights)
    check_fit(map(tuple, frequencies(device, weights, 2, INDEPENDENT)), dict(np.ndenumerate(np.outer(shares, shares))))
    spread = frequencies(device, weights, 12, SPREAD, 500)
    check_fit(spread[:, 5], dict(enumerate(shares)))
    assert np.abs(np.eye(3)[spread].sum(axis=1) - 12 * shares).max() < 3


def test_resampling_follows_the_chances(device):
    check_resampling(device)


def sample_and_drop_everything(gpu):
    """Kernels are still queued when their scratch arrays, their sampler and its graph are freed and reused."""
    graph, targets = communities(), np.arange(50, dtype=np.int32)
    sampler = sampler_on(gpu, graph)
    samples = [sampler.sample(gpu.put(targets), 5, DISTINCT, key) for key in range(2)]
    del sampler
    gc.collect()
    spoilers = [gpu.zeros(size, dtype=np.int64) for size in (25, 51, 100, 251, 251, 300)]
    for key, found in enumerate(samples):
        expected = sample(Cpu(), sampler_on(Cpu(), graph), targets, 5, DISTINCT, key)
        assert all(map(np.array_equal, twins.fetched(gpu, found), expected))
    return spoilers


@pytest.mark.cuda
@pytest.mark.parametrize("pinned", [False, True], ids=["graph on the GPU", "graph in pinned memory"])
def test_no_buffer_is_freed_under_a_kernel(gpu, pinned):
    gpu.work_bytes *= 1e6 if pinned else 1
    assert isinstance(gpu.put(np.ones(1)), np.ndarray) == pinned
    sample_and_drop_everything(gpu)


@pytest.mark.cuda
def test_a_buffer_freed_under_a_kernel_would_be_caught(gpu, emulator, monkeypatch):
    import cupy

    def zeros_of_another_stream(*shape, dtype):
        with gpu.uploads:
            array = cupy.empty(shape, dtype)
            cupy.cuda.runtime.memsetAsync(array.data.ptr, 0, array.nbytes, gpu.uploads.ptr)
        gpu.uploads.synchronize()
        return array

    monkeypatch.setattr(gpu, "zeros", zeros_of_another_stream)
    with pytest.raises(AssertionError):
        sample_and_drop_everything(gpu)
    emulator.reset()
