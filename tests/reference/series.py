"""The CMDI paper's three synthetic graphs, and how well an edge list recovers a graph."""

import networkx as nx


def paper_graphs(seed=0):
    return {
        "ring": nx.ring_of_cliques(6, 5),
        "grid": nx.convert_node_labels_to_integers(nx.grid_2d_graph(5, 6)),
        "tree": nx.barabasi_albert_graph(30, 1, seed=seed),
    }


def adjacency(graph):
    return nx.to_numpy_array(graph, nodelist=sorted(graph))


def mean_degree(graph):
    return 2 * graph.number_of_edges() / len(graph)


def pairs(edges):
    return list(zip(edges.src, edges.dst, strict=True))


def f1(found, graph):
    found, true = set(map(frozenset, found)), set(map(frozenset, graph.edges))
    return 2 * len(found & true) / (len(found) + len(true))
