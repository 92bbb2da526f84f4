"""A later file means by its headings and its names what the training file did."""

import pandas as pd
import pytest

import nbgraph
from helpers.reading import table, typed_edges

QUICK = {"method": "deepwalk", "dim": 4, "epochs": 1, "threads": 1, "seed": 0}
BOUGHT = [(user, (user * 3 + step * step) % 11, 1 + step) for user in range(8) for step in range(4)]


@pytest.mark.parametrize(
    "reading",
    [
        {"bipartite": True},
        {"directed": True, "bipartite": False},
        {"source_column": 2, "target_column": 1, "weight_column": 3, "bipartite": True},
    ],
)
def test_the_training_header_is_read_alike_in_any_order(write, tmp_path, reading):
    bought = write(table("user_id,id,n", BOUGHT))
    nbgraph.train(bought, **QUICK, **reading).save(tmp_path / "m")
    whole = nbgraph.read_graph([bought, write("user_id,id,n\n20,3,5\n", "same")], **reading)
    frame = pd.DataFrame({"id": [3], "n": [5], "user_id": [20]})
    for later in tmp_path / "same", write("n,id,user_id\n5,3,20\n", "turned"), frame:
        assert typed_edges(nbgraph.load(tmp_path / "m").update(later).graph) == typed_edges(whole)


@pytest.mark.parametrize(("stored", "later"), [(".0", ""), ("", ".0")])
def test_a_customer_is_not_added_again_under_another_spelling(write, stored, later):
    users, items = [f"{user}{stored}" for user, *_ in BOUGHT], [item for _, item, _ in BOUGHT]
    model = nbgraph.train(nbgraph.Graph.from_edges(users, items, types=("user", "item")), **QUICK)
    path = write(f"user,item\n0{later},9\n1{later},9\n")
    assert model.update(path).names == model.infer(nbgraph.read_graph(path, bipartite=True)).names == model.names
    named = nbgraph.read_graph(write(f"0{stored},a\nb,a\n"), nodes=write(f"id,name\n0{later},Ann\n", "nodes"))
    assert named.nodes.display_names.tolist() == ["Ann", "", ""]


def test_a_table_of_items_does_not_turn_users_into_items(write):
    items = write(table("id,type", [(item, "item") for item in range(11)]), "nodes")
    with pytest.raises(nbgraph.NbgraphError, match="a user, but"):
        nbgraph.read_graph(write(table("user,item,n", BOUGHT)), nodes=items)
