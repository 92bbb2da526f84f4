// A neural network's activation and normalisation of rows, as in backends/cpu/dense.py.
#include "array.cuh"

constexpr double SMALLEST_LENGTH = 1e-15;

extern "C" __global__ void leaky_relu(Array<float> signs, Array<float> rows, float slope) {
    EACH_THREAD(at, rows.length * rows.width) {
        if (!(signs[at] > 0)) rows[at] *= slope;
    }
}

extern "C" __global__ void normalize_rows(Array<float> rows, Array<float> factors) {
    EACH_WARP(row, rows.length) {
        float* values = rows.row(row);
        double squares = 0;
        EACH_LANE(column, int(rows.width)) squares += double(values[column]) * values[column];
        squares = warp_sum(squares);
        const float factor = squares < SMALLEST_LENGTH * SMALLEST_LENGTH ? 0 : float(1 / sqrt(squares));
        if (lane() == 0) factors[row] = factor;
        EACH_LANE(column, int(rows.width)) values[column] *= factor;
    }
}

extern "C" __global__ void normalize_rows_backward(Array<float> units, Array<float> factors, Array<float> gradient) {
    EACH_WARP(row, units.length) {
        float4 *unit = quads(units, row), *own = quads(gradient, row);
        const float along = warp_dot(own, unit, quad_count(units));
        EACH_LANE(q, quad_count(units)) own[q] = (own[q] - unit[q] * along) * factors[row];
    }
}
