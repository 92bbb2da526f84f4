import numpy as np
import pytest

from helpers.checks.sage import (
    DIM,
    FEATURES,
    WIDTH,
    check_batches,
    check_hand_over,
    check_network,
    learn,
)
from helpers.sage_twins import filled, pad
from nbgraph.backends.cpu.neighbors import Sample
from nbgraph.methods.sage.architecture import SHARPNESS, Shape
from nbgraph.methods.sage.cpu import SageKernels
from nbgraph.methods.sage.network import BatchSettings


@pytest.mark.parametrize(
    ("sampler", "form", "fanouts"),
    [
        ("uniform", "dense", (3, 2, 2)),
        ("uniform", "sparse", (2,)),
        ("weighted", "sparse", (3, 2)),
        ("pass", "dense", (3, 1)),
        ("pass", "sparse", (2, 3)),
    ],
)
def test_the_network_matches_its_twin(device, sampler, form, fanouts):
    check_network(device, sampler, form, fanouts)


@pytest.mark.parametrize(("features", "weights"), [(0, 1), (1, 0), (1e12, 1e12), (1e-20, 1), (1e-7, 1e-7)])
def test_pass_gives_no_nan_on_finite_input(device, features, weights):
    """Node 12's only neighbour is hidden, so its chances are all zero; 13 has none; node 3 comes again and again."""
    shape, batch = Shape(WIDTH, DIM, (3, 3), "pass"), [12, 3, 3, 0, 3, 3, 13]
    values = pad(np.random.default_rng(1).normal(size=(sum(shape.heights), DIM)) * weights)
    _, pushes, losses = learn(
        device, shape, BatchSettings(3, 1, 0.01, 0.5), FEATURES * np.float32(features), values, batch
    )
    assert np.isfinite(pushes).all()
    assert np.isfinite(losses).all()


def test_chances_that_underflow_or_overflow_give_no_nan(device):
    arrays = np.arange(4, dtype=np.int32), np.array([0, 3, 3]), np.array([1, 2, 3], np.int32), np.arange(3)
    sample, scores, out = device.put(Sample(*arrays)), filled(device, [3e38, -3e38, 0]), filled(device, [9, 9, 9])
    device.version_of(SageKernels)().softmax_draws(sample, 0, SHARPNESS, scores)
    device.version_of(SageKernels)().reinforce(sample.offsets, scores, sample, filled(device, [3, 1, 1]), 1.0, out)
    assert device.get(scores).tolist() == [1, 0, 0]
    assert device.get(out).tolist() == [2, 0, 0]


def test_batches_go_round_the_anchors_and_draw_partners_by_weight(device):
    check_batches(device)


def test_pushes_move_into_the_sums(device):
    check_hand_over(device)
