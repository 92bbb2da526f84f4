"""The times of edges: which column holds them, what they are read as, and what a model does with them."""

import json
import pickle
from datetime import UTC, date, datetime

import networkx
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import nbgraph
from helpers.reading import advised, table
from nbgraph import Graph, NbgraphError, read_graph
from nbgraph.errors import InputError
from nbgraph.io.edges import edge_lists

DAY = datetime(2024, 3, 21, tzinfo=UTC).timestamp()
QUICK = {"method": "deepwalk", "dim": 4, "epochs": 1, "seed": 0, "threads": 1}


def log(times, header="source,target,time"):
    return table(header, ((f"n{at % 5}", f"n{at % 7 + 1}", time) for at, time in enumerate(times)), "\t")


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        *[(each, 0) for each in ("2024-03-21", "21/03/2024", "3/21/2024", "21.03.24", "21 Mar 2024", "20240321")],
        *[(each, 0) for each in ("March 21, 2024", "21-MAR-24", "2024-3-21", "3/21/2024 12:00 AM")],
        *[(each, 1200) for each in ("2024/03/21 00:20", "2024-03-21 00:20:00 UTC", "2024-03-21T01:20:00+01:00")],
        *[(each, 1200) for each in ("20240321002000", "21/Mar/2024:02:20:00 +0200", "2024-03-20 19:20 EST")],
        ("Thu Mar 21 2024 01:20:00 GMT+0100 (Central European Standard Time)", 1200),
        ("2024-03-21 01:20:00 +0100 CET", 1200),
        ("3/21/2024 1:05:01.25 pm", 47101.25),
        ("2024-03-21T00:00:00.250000000Z", 0.25),
        *[(f"{DAY:.0f}{each}", 0.25) for each in (".25", ",25", "250", "250000", "250000000")],
        *[(each, float(each) - DAY) for each in ("7", "-0.25", "2024", "20241399")],
    ],
)
def test_the_forms_of_a_time(write, text, seconds):
    assert read_graph(write(log([text] * 3))).times.tolist() == [DAY + seconds] * 3
    assert Graph.from_edges(["a"], ["b"], times=[text]).times.tolist() == [DAY + seconds]


def test_a_file_has_one_unit(write):
    assert read_graph(write(log([5000, int(DAY * 1000), int(DAY * 1000)]))).times.tolist() == [5, DAY, DAY]
    assert read_graph(write(log([0.3, 253402300799, DAY, DAY]))).times.tolist() == [0.3, 253402300799, DAY, DAY]


def test_the_types_of_frames_and_arrays():
    ends, local = {"source": ["a", "b"], "target": ["b", "c"]}, pd.Timestamp("2024-03-21 01:00", tz="Europe/Paris")
    for time in local, datetime(2024, 3, 21), date(2024, 3, 21), "21/03/2024", int(DAY) * 10**9:
        for make in pd.DataFrame, pl.DataFrame, pa.table:
            frame = make(ends | {"created_at": [time] * 2})
            assert read_graph(frame).times.tolist() == [DAY] * 2
            assert Graph.from_edges(*ends.values(), times=frame["created_at"]).times.tolist() == [DAY] * 2
    for times, cause in ([1, None], "empty"), (["3/4/2024"] * 2, "either way"), ([1, np.inf], "finite"), ([1], "long"):
        with pytest.raises(NbgraphError, match=cause):
            Graph.from_edges(*ends.values(), times=times)


def test_any_date_of_a_file_settles_the_order_of_day_and_month(write, monkeypatch):
    monkeypatch.setattr(edge_lists, "BATCH_EDGES", 2)
    frame = pd.DataFrame({"source": list("abcde"), "target": "z", "date": ["1/3/2024", None] * 2 + ["21/3/2024"]})
    assert read_graph(frame).times.tolist() == [DAY - 20 * 86400] * 4 + [DAY]
    with pytest.raises(NbgraphError, match="either way round") as stop:
        read_graph(path := write(log(["01/03/2024"] * 3)))
    by_day, by_month, untimed = (read_graph(path, **each).times for each in advised(stop.value))
    assert (by_day[0], by_month[0], untimed) == (DAY - 20 * 86400, DAY - 78 * 86400, None)
    assert read_graph([path, frame]).times[0] == by_day[0]
    with pytest.raises(NbgraphError, match="line 3: the time '3/21/2024' is no date with the day first"):
        read_graph(write(log(["21/3/2024", "3/21/2024"])), time_column="time")


@pytest.mark.parametrize(
    ("header", "cells", "is_used"),
    [
        *[(each, "2024-03-21", True) for each in ("InvoiceDate", "event_time", "timestamp:float", "Date (UTC)")],
        *[(each, "2024-03-21", False) for each in ("birth_date", "release_date", "user_created_at", "times")],
        *[("time", each, False) for each in ("12 min", "1:30", "Monday", "")],
        ("ship_date,order_date", "2024-04-01\t2024-03-21", True),
        ("date,time", "2024-03-21\t10:30", True),
        ("date,timestamp", f"2024-03-21\t{DAY}", True),
        ("created_at,timestamp", f"2020-01-01\t{DAY}", False),
    ],
)
def test_a_heading_names_the_time_only_if_it_is_the_edges(write, header, cells, is_used):
    times = read_graph(write(log([cells] * 3, f"source,target,{header}"))).times
    assert times.tolist() == [DAY] * 3 if is_used else times is None


def test_times_that_are_empty_or_bad(write, notes):
    assert read_graph(write(log([5, "", 3, "NA", 4]))).times.tolist() == [5, 3, 3, 3, 4]
    assert read_graph([write(log([5, 4])), write("source,target\na,b\n", "b.csv")]).times.tolist() == [5, 4, 4]
    assert read_graph(write(log([5, "", ""]))).times is None
    assert read_graph(write(log(["24-03-21", "24-03-22"]))).times is None
    path = write(log([*range(30), "soon"]))
    assert read_graph(path).times is None
    assert "line 32: the time 'soon'" in notes.text
    with pytest.raises(NbgraphError, match="line 32: the time 'soon'"):
        read_graph(path, time_column="time")


@pytest.mark.parametrize("time", ["21 Mar 2024", "2024-03-21", int(DAY)])
def test_with_no_header_the_question_offers_the_time(write, time):
    with pytest.raises(NbgraphError, match="more than one way") as stop:
        read_graph(path := write(log([time] * 12, "")))
    timed, untimed, *_ = (read_graph(path, **each) for each in advised(stop.value))
    assert (timed.times.tolist(), timed.weights, untimed.times) == ([DAY] * 12, None, None)
    first = read_graph(write(f"{time}\t1\t2\n{time}\t2\t3\n"), time_column=1)
    assert (first.names, first.weights) == (["1", "2", "3"], None)


def test_times_are_stored(cli, write, tmp_path):
    cli("import", write(log(["2024-03-22", "2024-03-21"])), "-o", stored := tmp_path / "graph.h5")
    assert pickle.loads(pickle.dumps(read_graph(stored))).times.tolist() == [DAY + 86400, DAY]
    assert json.loads(cli("info", stored, "--json").stdout)["time_range"] == ["2024-03-21", "2024-03-22"]
    assert read_graph(stored, time_column="none").times is None


def test_an_update_adds_only_new_events(write):
    model = nbgraph.train(write(log(range(20), "source,target,step")), time_column="step", **QUICK)
    model = model.update(write(log([*range(19), 30, 20], "source,target,step")))
    assert model.graph.times.tolist() == [*range(20), 30, 20]
    model = model.update(write("n0\tn1\nn0\tnew\n"))
    assert model.graph.times.tolist() == [*range(20), 30, 20, 30]
    with pytest.raises(NbgraphError, match="do not compare"):
        model.update(write(log(["2024-03-21"])))


def test_later_files_are_read_in_the_models_order_of_day_and_month(write):
    model = nbgraph.train(write(log(["21/03/2024"] * 20, "")), time_column=3, **QUICK)
    assert model.update(write(log(["01/04/2024"], ""))).graph.times[-1] == DAY + 11 * 86400


def test_a_model_with_no_times_stays_so(write, tmp_path):
    path, options = write(log(["01/03/2024"] * 20)), QUICK | {"output": tmp_path / "model"}
    nbgraph.train(write(log([""] * 20, "source,target"), "untimed.tsv"), **options)
    for source in path, read_graph(path, day_first=True):
        model = nbgraph.train(source, resume=True, **options)
        assert (model.graph.times, model.update(source).graph.edge_count) == (None, 20)


def test_a_timed_run_resumes_only_on_its_own_times(write, tmp_path):
    options = QUICK | {"output": tmp_path / "model", "holdout": 0.2}
    nbgraph.train(write(log(range(30))), **options)
    graph = nbgraph.train(write(log(range(30))), resume=True, **options).graph
    assert sorted([*graph.times, *graph.unused["times"]]) == list(range(30))
    with pytest.raises(NbgraphError, match="not the edges"):
        nbgraph.train(write(log(range(1, 31))), resume=True, **options)


@pytest.mark.parametrize("is_file", [False, True])
def test_a_network_s_edges_may_have_times(is_file, tmp_path):
    def read(**options):
        networkx.write_graphml(network, tmp_path / "calls.graphml")
        return nbgraph.read_graph(tmp_path / "calls.graphml" if is_file else network, **options).times

    network = networkx.MultiDiGraph()
    network.add_edges_from([("a", "b", {"date": f"1970-01-0{day}", "step": day}) for day in (3, 2)])
    assert (read().tolist(), read(time_column="step").tolist()) == ([172_800, 86_400], [3, 2])
    assert read(time_column="none") is None
    network.add_edge("b", "c", date="soon")
    assert read() is None
    with pytest.raises(InputError, match="'soon' is no date"):
        read(time_column="date")
