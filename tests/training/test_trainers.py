"""Several trainers in one process."""

import threading
import time
from collections import Counter
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import nbgraph
from helpers.graphs import CLANS, communities, purity, right_clan, shelved
from helpers.runs import assert_tidy, interrupted
from nbgraph import Graph, NbgraphError
from nbgraph.backends.cpu.device import Cpu
from nbgraph.backends.cpu.optimizers import OPTIMIZERS, Steps, new_rows
from nbgraph.methods.registry import resolve
from nbgraph.options.training import BUCKET_ORDERS, continued
from nbgraph.training import loop, schedule
from nbgraph.training.shared_parameters import Replica, ShardedRows
from nbgraph.training.trainers import StageQueue

EDGES = {"dim": 16, "epochs": 8, "seed": 0, "threads": 1, "paths": False}
WALKS = {"dim": 16, "walks": 40, "walk_length": 30, "refine": 0, "sweeps": 6, "seed": 0, "threads": 1}


class Borrower:
    """A trainer that notes who has each partition, and is slow to give one back."""

    def __init__(self, owners, slots):
        self.owners, self.slots, self.done, self.fetched = owners, slots, [], 0

    def train(self, number, stage):
        for part in {*stage.parts, *stage.next_parts}:
            self.fetched += part not in self.owners
            assert self.owners.setdefault(part, self) is self
        assert len({*stage.parts, *stage.next_parts}) <= self.slots
        time.sleep(2e-4)
        self.done.append(number)

    def release(self, keep):
        written, parts = (
            Future(),
            [part for part, owner in self.owners.copy().items() if owner is self and part not in keep],
        )
        for part in parts:
            self.owners[part] = "being written"
        threading.Timer(2e-4, lambda: ([self.owners.pop(part) for part in parts], written.set_result(None))).start()
        return [written]


def share_out(partitions, trainers, order="beta", slots=3):
    stages = dict(enumerate(stage for stage in next(schedule.epochs(partitions, slots, 1, order, 0)) if stage.buckets))
    owners, queue = {}, StageQueue(stages, lambda: False)
    borrowers = [Borrower(owners, slots) for _ in range(trainers)]
    with ThreadPoolExecutor(trainers) as pool:
        list(pool.map(lambda each: queue.follow(each, each.train), borrowers, timeout=60))
    assert sorted(number for each in borrowers for number in each.done) == list(stages)
    assert not owners
    return borrowers


@settings(max_examples=20)
@given(st.integers(4, 9), st.integers(2, 5), st.sampled_from(BUCKET_ORDERS), st.integers(2, 4))
def test_every_stage_is_trained_once_and_no_partition_by_two(partitions, trainers, order, slots):
    assert len(share_out(partitions, trainers, order, slots)) == trainers


def test_a_trainer_is_given_what_it_mostly_holds():
    borrowers = share_out(12, 2)
    assert sum(each.fetched for each in borrowers) < 1.4 * 66  # at random, nearly two for each of the 66 stages


@given(st.integers(4, 14), st.integers(3, 12), st.integers(2, 4), st.sampled_from(BUCKET_ORDERS))
def test_a_nested_schedule_has_each_bucket_once_within_both_buffers(partitions, slots, device_slots, order):
    slots = min(slots, partitions)
    stages = next(schedule.epochs(partitions, slots, 2, order, 0, min(device_slots, slots)))
    assert Counter(bucket for stage in stages for bucket in stage.buckets) == {
        (i + 1, j + 1): 2 for i, j in np.ndindex(partitions, partitions)
    }
    for stage in stages:
        assert set(stage.parts) <= set(stage.on_host)
        assert len(stage.parts) <= device_slots
        assert len(stage.on_host) <= slots


def test_nesting_spares_the_disk():
    def reads(*device_slots):
        on_host = [
            set(stage.on_host)
            for stage in next(schedule.epochs(24, 12 if device_slots else 3, 1, "beta", 0, *device_slots))
        ]
        return sum(len(now - before) for before, now in zip([set(), *on_host], on_host, strict=False))

    assert reads(3) < reads() / 3


def test_shards_lose_no_push_and_show_no_torn_row():
    rows, pushers, rounds = new_rows(23, 600, OPTIMIZERS["sgd"]), 6, 300
    shards = ShardedRows(rows, 4)

    def push_and_fetch(number):
        random, pushed, seen, copy = np.random.default_rng(number), np.zeros(23), shards.new_reader(), np.zeros(23)
        for _ in range(rounds):
            chosen = random.permutation(23)[: random.integers(24)]
            shards.push(chosen, np.ones_like(chosen), np.ones((len(chosen), 608), np.float32), 1.0, number)
            pushed[chosen] += 1
            for changed, values in shards.changes(seen):
                assert (values == values[:, :1]).all()
                copy[changed] = values[:, 0]
            assert (copy >= pushed).all()
        return pushed

    with ThreadPoolExecutor(pushers) as pool:
        pushed = sum(pool.map(push_and_fetch, range(pushers), timeout=120))
    assert (rows.values == pushed[:, None]).all()


def test_a_replica_pushes_its_sums_every_so_many_batches_and_at_rest(monkeypatch):
    master, one = new_rows(3, 4, OPTIMIZERS["sgd"]), np.array([1])
    replica, taken = Replica(Cpu(), {"relations": ShardedRows(master, 2)}, {}, sync_every=3, number=0), []
    monkeypatch.setattr(Steps, "take_sums", lambda *_: taken.append(1) or (one, one, np.ones((1, 16), np.float32)))
    stepper, seen = replica.stepper(1), []
    for _ in range(7):
        stepper.step({"relations": 1.0}, 1)
        seen.append(replica.rows["relations"].values[1, 0])
    replica.store()
    replica.store()
    assert (seen, master.values[1, 0]) == ([0, 0, 1, 1, 1, 2, 2], 3)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"trainers": 3, "threads": 2, "optimizer": "adam", "lr": 0.05},
        {"holdout": 0.1, "average_parameters": True, "sweeps": 1},
        {"weight_decay": 1e-4, "weight_decay_interval": 9},
    ],
    ids=str,
)
def test_trainers_learn_an_edge_model(options):
    model = nbgraph.train(CLANS, **EDGES | {"trainers": 2} | options)
    trainers, report = model.options["trainers"], model.report
    assert right_clan(model) > 0.9
    assert report["partitions"] == 4 * trainers
    assert report["samples"] == 8 * model.graph.edge_count
    assert sum(report["buckets_by_trainer"]) == 8 * model.options["sweeps"] * (4 * trainers) ** 2
    assert len(report["buckets_by_trainer"]) == trainers
    assert min(report["buckets_by_trainer"]) > 0


@pytest.mark.parametrize("pooled", [True, False])
def test_trainers_learn_a_walk_model(monkeypatch, pooled):
    monkeypatch.setattr("nbgraph.training.plan._Sizes.fit_host", lambda _, p, s, shared=False: pooled or not shared)
    model = nbgraph.train(communities(), trainers=2, **WALKS)
    assert purity(model.vectors) > 0.9
    assert model.report["samples"] == 200 * 40 * 30


def test_resident_rows_are_trained_through_the_shards():
    assert shelved(trainers=2) < 2.001


@pytest.mark.cuda
def test_resident_rows_are_trained_through_the_shards_of_two_gpus(emulator):
    assert shelved(device="cuda:0,1", epochs=3, negatives=8, sync_every=1) < 2.001


@pytest.mark.parametrize(("graph", "options"), [(CLANS, EDGES), (communities(), WALKS)])
def test_a_run_resumes_with_any_number_of_trainers(monkeypatch, tmp_path, graph, options):
    counts, stopped = [1, 3, 2] * 99, partial(interrupted, monkeypatch, graph, tmp_path, 41, resume=True, **options)
    while not (model := stopped(trainers=counts.pop(), partitions=8)):
        assert_tidy(tmp_path)
    assert len(counts) < 294
    assert model.report["samples"] == nbgraph.train(graph, **options).report["samples"]
    assert sum(model.report["buckets_by_trainer"]) == 64 * model.options["sweeps"] * model.options["epochs"]
    assert (right_clan(model) if graph is CLANS else purity(model.vectors)) > 0.9


def test_an_error_in_one_trainer_stops_all_and_leaves_the_last_checkpoint(monkeypatch, tmp_path):
    calls, train_items = [], loop.Loop._train_items

    def failing(*arguments):
        calls.append(1)
        if len(calls) == 60:
            raise ZeroDivisionError
        train_items(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(loop.Loop, "_train_items", failing)
        with pytest.raises(ZeroDivisionError):
            nbgraph.train(CLANS, output=tmp_path, trainers=2, checkpoint_every=1e-9, **EDGES)
    assert len(calls) < 70
    assert 0 < nbgraph.load(tmp_path).report["samples"] < 8 * CLANS.edge_count
    assert_tidy(tmp_path)
    assert (
        nbgraph.train(CLANS, output=tmp_path, resume=True, checkpoint_every=99).report["samples"]
        == 8 * CLANS.edge_count
    )


def test_one_rate_follows_the_work_of_all(monkeypatch):
    shares, rate_share = [], loop.rate_share
    monkeypatch.setattr(loop, "rate_share", lambda options, done: shares.append(done) or rate_share(options, done))
    nbgraph.train(CLANS, trainers=2, **EDGES | {"epochs": 2})
    np.testing.assert_allclose(shares, np.linspace(0, 1, len(shares)), atol=0.1)
    warming = resolve({"method": "dot", "warmup": 0.2, "lr_floor": 0.5})
    assert [rate_share(warming, done) for done in (0, 0.1, 0.2, 1)] == pytest.approx([0, 0.475, 0.9, 0.5])


@pytest.mark.parametrize(
    ("stored", "given", "kept"),
    [
        ({"cluster": "local", "trainers": 2}, {"trainers": 3}, {"cluster", "device"}),
        ({"cluster": "tcp://10.0.0.1:8786", "trainers": 8}, {}, {"device"}),
        ({"device": "cuda", "device_memory": "4G"}, {"device": "cuda:1"}, {"device_memory", "trainers", "threads"}),
        ({"device": "cuda", "device_memory": "4G"}, {"device": "cpu"}, {"trainers", "threads"}),
        ({}, {"device": "cuda:0,1"}, set()),
    ],
)
def test_a_run_that_moves_keeps_the_options_that_still_hold(stored, given, kept):
    assert continued({"device": "cpu", "trainers": 1, "threads": 4} | stored, given).keys() - given.keys() == kept


def test_trainers_that_the_slots_leave_idle_are_noted(caplog):
    nbgraph.train(CLANS, trainers=2, partitions=8, slots=6, **EDGES | {"epochs": 1})
    assert "Only 1 of the trainers can work at once" in caplog.text


def test_each_trainer_s_copy_of_the_relations_counts_against_the_memory():
    graph = Graph.from_edges(np.arange(9000) % 50, np.arange(9000) % 49, relations=np.arange(9000))
    with pytest.raises(NbgraphError, match="the trainers' shared parameters 7"):
        nbgraph.train(graph, method="distmult", dim=256, trainers=4, threads=1, memory="80M")


def test_too_few_partitions_are_refused():
    with pytest.raises(NbgraphError, match="3 need 6 or more, and the run has 4"):
        nbgraph.train(CLANS, trainers=3, partitions=4)
