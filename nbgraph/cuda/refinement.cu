// The steps of refinement that are not matrix products.
#include "adjacency.cuh"

// Makes `out`, the sums of the neighbours' rows, into means. A node counts as `own_weight` neighbours of its mean weight.
extern "C" __global__ void mix_in_own(Adjacency graph, Array<float> rows, Array<float> out, float own_weight) {
    EACH_WARP(node, rows.length) {
        const int64 degree = degree_of(graph, node);
        const float total = float(graph.totals[node]), own = degree ? own_weight * total / degree : 1;
        EACH_LANE(q, quad_count(rows)) {
            quads(out, node)[q] = (quads(out, node)[q] + quads(rows, node)[q] * own) * (1 / (own + total));
        }
    }
}

extern "C" __global__ void normalize_rows(Array<float> rows) {
    EACH_WARP(row, rows.length) {
        float4* values = quads(rows, row);
        const float square = warp_dot(values, values, quad_count(rows));
        if (square > 0) EACH_LANE(q, quad_count(rows)) values[q] = values[q] * (1 / sqrtf(square));
    }
}

extern "C" __global__ void sum_columns(Array<float> rows, int run, Array<double> sums) {
    EACH_THREAD(task, (rows.length + run - 1) / run * rows.width) {
        const int64 first = task / rows.width * run, column = task % rows.width;
        float sum = 0;
        for (int64 row = first; row < min(first + run, rows.length); row++) sum += rows.row(row)[column];
        atomicAdd(&sums[column], double(sum));
    }
}

extern "C" __global__ void subtract_means(Array<float> rows, Array<double> sums) {
    const float share = 1.f / rows.length;
    EACH_WARP(row, rows.length) {
        EACH_LANE(column, rows.width) rows.row(row)[column] -= float(sums[column]) * share;
    }
}
