import networkx as nx
import pandas as pd
import pytest

from spark_cmdi.errors import InputError
from spark_cmdi.series import compare
from tests.reference.series import paper_graphs

RING, GRID, _ = paper_graphs().values()


@pytest.mark.parametrize(
    ("first", "second", "expected"),  # By numerical quadrature; netrd 0.3.0 gives the same.
    [
        (nx.empty_graph(10), nx.complete_graph(10), (1, 1, 1)),
        (nx.path_graph(4), nx.cycle_graph(4), (0.1666666667, 0.1857103014, 0.1764455919)),
        (nx.path_graph(5), nx.star_graph(4), (0.6, 0.2127919017, 0.4501557472)),
        (nx.cycle_graph(10), nx.complete_graph(10), (0.7777777778, 0.7138791416, 0.7465124582)),
        (nx.petersen_graph(), nx.cycle_graph(10), (0.3777777778, 0.1864347038, 0.2978875192)),
        (RING, GRID, (0.1724137931, 0.2318890570, 0.2043270060)),
        (RING, nx.complete_graph(30), (0.8482758621, 0.7771828362, 0.8135063303)),
        (GRID, nx.complete_graph(30), (0.8873563218, 0.7726653032, 0.8319894569)),
    ],
)
def test_known_distances(first, second, expected):
    found = compare(first.edges, second.edges)
    assert (found["hamming"], found["ipsen_mikhailov"], found["him"]) == pytest.approx(expected, abs=1e-9)


def test_vertices_align_by_id_whatever_the_order_direction_and_type():
    untidy = pd.DataFrame({"src": [*"431221", "0"], "dst": [3.0, 2, 0, 1, 2, 2, 4], "weight": [5, 1, 1, 1, 1, 1, 0]})
    assert compare(nx.path_graph(5).edges, untidy) == {"hamming": 0, "ipsen_mikhailov": 0, "him": 0}


def test_xi_runs_from_hamming_to_ipsen_mikhailov():
    found = compare(RING.edges, GRID.edges, xi=0)
    assert found["him"] == pytest.approx(found["hamming"])
    assert compare(RING.edges, GRID.edges, xi=1e12)["him"] == pytest.approx(found["ipsen_mikhailov"])


def test_the_vertices_are_those_of_either_graph_or_the_number_given():
    assert compare([("a", "b")], [("c", "d")]) == pytest.approx(
        {"hamming": 1 / 3, "ipsen_mikhailov": 0, "him": 18**-0.5}
    )
    assert compare([("a", "b")], [("c", "d")], vertices=5)["hamming"] == 0.2
    assert compare([], [])["him"] == 0


@pytest.mark.parametrize(
    ("graph", "options", "message"),
    [
        (nx.path_graph(10_001).edges, {}, "limited to 10,000"),
        (RING.edges, {"vertices": 5}, "name 30"),
        (RING.edges, {"xi": -1}, "--xi"),
        ([(1, None)], {}, "lacks one of its ends"),
        (nx.to_numpy_array(RING), {}, "not an edge list"),
    ],
)
def test_bad_graphs_are_refused(graph, options, message):
    with pytest.raises(InputError, match=message):
        compare(graph, [(0, 1)], **options)
