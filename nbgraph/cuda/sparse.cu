// Products of the adjacency matrix with dense rows.
#include "adjacency.cuh"

// Adds to each node's row of `out` its neighbours' rows, by weight. Warps take equal runs of arcs, whoever they belong
// to, so that a hub does not hold up the rest.
extern "C" __global__ void add_neighbors(Adjacency graph, Array<float> rows, Array<float> out, int run) {
    EACH_WARP(task, (graph.neighbors.length + run - 1) / run) {
        const int64 stop = min((task + 1) * run, graph.neighbors.length);
        for (int64 start = task * run, node = 0; start < stop; node++) {
            if (graph.offsets[node + 1] <= start) {
                for (int64 count = graph.totals.length - node; count > 1; count -= count / 2) {
                    if (graph.offsets[node + count / 2] <= start) node += count / 2;
                }
            }
            const int64 end = min(graph.offsets[node + 1], stop);
            EACH_LANE(q, quad_count(rows)) {
                float4 sum = splat(0);
#pragma unroll 4
                for (int64 arc = start; arc < end; arc++) sum += quads(rows, graph.neighbors[arc])[q] * weight_of(graph, arc);
                add_atomically(quads(out, node) + q, sum);
            }
            start = end;
        }
    }
}
