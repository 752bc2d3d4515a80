"""Seconds and edge F1 of `infer` beside netrd, on kinetic Ising spins from a scale-free graph.

    python -m tests.benchmarks.series [--components 500] [--steps 10000]

netrd is told the true mean degree, and its directed likelihood couplings are symmetrised first, which helps it.
Its mutual information is between equal steps; it has no lag.
"""

import argparse
import time

import netrd
import networkx as nx
import numpy as np

from spark_cmdi import simulate
from spark_cmdi.series import infer
from tests.reference.series import adjacency, f1, mean_degree, pairs


def by_netrd(reconstructor, series, graph):
    reconstructor.fit(series, threshold_type="degree", avg_k=mean_degree(graph))
    weights = reconstructor.results["weights_matrix"]
    src, dst = np.triu_indices(len(graph), 1)
    best = np.argsort(-(weights + weights.T)[src, dst])[: graph.number_of_edges()]
    return zip(src[best], dst[best], strict=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--components", type=int, default=500)
    parser.add_argument("--steps", type=int, default=10_000)
    arguments = parser.parse_args()
    graph = nx.barabasi_albert_graph(arguments.components, 2, seed=0)
    spins, degree = simulate.kinetic_ising(adjacency(graph), arguments.steps), mean_degree(graph)
    rows = np.ascontiguousarray(spins.T, dtype=float)
    infer(spins[:100, :5], "mi")  # Compiles the kernel, if no earlier run has.
    runs = {
        "mle, degree not given": lambda: pairs(infer(spins)),
        "mle": lambda: pairs(infer(spins, mean_degree=degree)),
        "netrd mle": lambda: by_netrd(netrd.reconstruction.MaximumLikelihoodEstimation(), rows, graph),
        "mi": lambda: pairs(infer(spins, "mi", mean_degree=degree)),
        "netrd mi": lambda: by_netrd(netrd.reconstruction.MutualInformationMatrix(), rows, graph),
    }
    print("| Method | Seconds | CPU seconds | F1 |\n|---|---|---|---|")
    for name, run in runs.items():
        wall, cpu = time.perf_counter(), time.process_time()
        found = run()
        wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
        print(f"| {name} | {wall:.2f} | {cpu:.2f} | {f1(found, graph):.3f} |", flush=True)


if __name__ == "__main__":
    main()
