// Each node's sorted neighbours, as in backends/cpu/adjacency.py.
#include "array.cuh"

struct Adjacency {
    Array<int64> offsets;
    Array<int> neighbors;
    Array<float> weights;
    Array<double> totals;
};

INLINE int64 degree_of(const Adjacency& graph, int64 node) { return graph.offsets[node + 1] - graph.offsets[node]; }

template <typename Graph>
INLINE float weight_of(const Graph& graph, int64 arc) { return graph.weights.length ? graph.weights[arc] : 1.f; }

// The arc's position, or -1.
INLINE int64 find_arc(const Adjacency& graph, int64 source, int target) {
    int64 arc = graph.offsets[source], count = graph.offsets[source + 1] - arc;
    if (count == 0) return -1;
    for (; count > 1; count -= count / 2) {
        if (graph.neighbors[arc + count / 2] <= target) arc += count / 2;
    }
    return graph.neighbors[arc] == target ? arc : -1;
}
