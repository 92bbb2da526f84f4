// The steps of refinement that are not matrix products.
#include "array.cuh"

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

extern "C" __global__ void scale_rows(Array<float> rows, Array<float> factors) {
    EACH_WARP(row, rows.length) {
        EACH_LANE(column, rows.width) rows.row(row)[column] *= factors[row];
    }
}
