// SpMM, SDDMM and their backward passes, as in backends/cpu/sparse.py; and the prefix sums that make offsets.
#include "sparse.cuh"

constexpr double SMALLEST_TOTAL = 1e-30;

// `factors` is empty unless the product is a mean.
INLINE float factor_of(const Array<float>& factors, int64 row) { return factors.length ? factors[row] : 1.f; }

// Gives each warp `run` consecutive entries at a time, and calls work(row, start, stop) for each row among them.
// Dividing by entries and not by rows keeps a node of high degree from holding up the rest.
template <typename Work>
INLINE void each_piece(const Sparse& matrix, int run, Work work) {
    const int64 entries = entry_count(matrix.offsets);
    EACH_WARP(task, (entries + run - 1) / run) {
        const int64 stop = min((task + 1) * run, entries);
        for (int64 start = task * run, row = 0; start < stop; row++) {
            if (matrix.offsets[row + 1] <= start) {
                for (int64 count = matrix.offsets.length - 1 - row; count > 1; count -= count / 2) {
                    if (matrix.offsets[row + count / 2] <= start) row += count / 2;
                }
            }
            const int64 end = min(matrix.offsets[row + 1], stop);
            work(row, start, end);
            start = end;
        }
    }
}

// Starts a mean's forward or backward pass: writes the factor that normalises each row's values, and adds the share
// of the row's own `dense` row to `out`, unless that is empty.
extern "C" __global__ void begin_means(
    Sparse matrix, Array<float> own, Array<float> dense, Array<float> out, Array<float> factors
) {
    EACH_WARP(row, factors.length) {
        const double weight = own.length ? own[row] : 0, total = weight + total_of(matrix, row);
        const bool weightless = total < SMALLEST_TOTAL;
        if (lane() == 0) factors[row] = weightless ? 0 : float(1 / total);
        const float share = weightless ? 1 : float(weight / total);
        if (own.length && out.length) EACH_LANE(q, quad_count(out)) quads(out, row)[q] += quads(dense, row)[q] * share;
    }
}

extern "C" __global__ void spmm(Sparse matrix, int run, Array<float> factors, Array<float> dense, Array<float> out) {
    each_piece(matrix, run, [&](int64 row, int64 start, int64 stop) {
        const float factor = factor_of(factors, row);
        EACH_LANE(q, quad_count(dense)) {
            float4 sum = splat(0);
#pragma unroll 4
            for (int64 entry = start; entry < stop; entry++) {
                sum += quads(dense, matrix.columns[entry])[q] * (value_of(matrix, entry) * factor);
            }
            add_atomically(quads(out, row) + q, sum);
        }
    });
}

extern "C" __global__ void spmm_backward(
    Sparse matrix, int run, Array<float> factors, Array<float> out_gradient, Array<float> gradient
) {
    each_piece(matrix, run, [&](int64 row, int64 start, int64 stop) {
        const float factor = factor_of(factors, row);
        EACH_LANE(q, quad_count(gradient)) {
            const float4 given = quads(out_gradient, row)[q];
            for (int64 entry = start; entry < stop; entry++) {
                add_atomically(quads(gradient, matrix.columns[entry]) + q, given * (value_of(matrix, entry) * factor));
            }
        }
    });
}

extern "C" __global__ void spmm_backward_values(
    Sparse matrix, int run, Array<float> factors, Array<float> dense, Array<float> out, Array<float> out_gradient,
    Array<float> gradient
) {
    const int count = quad_count(dense);
    each_piece(matrix, run, [&](int64 row, int64 start, int64 stop) {
        const float4* given = quads(out_gradient, row);
        const float on_mean = factors.length ? warp_dot(given, quads(out, row), count) : 0;
        for (int64 entry = start; entry < stop; entry++) {
            const float gained = warp_dot(given, quads(dense, matrix.columns[entry]), count);
            if (lane() == 0) gradient[entry] = (gained - on_mean) * factor_of(factors, row);
        }
    });
}

extern "C" __global__ void sddmm_dot(Sparse matrix, int run, Array<float> left, Array<float> right, Array<float> out) {
    each_piece(matrix, run, [&](int64 row, int64 start, int64 stop) {
        for (int64 entry = start; entry < stop; entry++) {
            const float product = warp_dot(quads(left, row), quads(right, matrix.columns[entry]), quad_count(left));
            if (lane() == 0) out[entry] = product;
        }
    });
}

extern "C" __global__ void sddmm_dot_backward(
    Sparse matrix, int run, Array<float> left, Array<float> right, Array<float> out_gradient,
    Array<float> left_gradient, Array<float> right_gradient
) {
    each_piece(matrix, run, [&](int64 row, int64 start, int64 stop) {
        EACH_LANE(q, quad_count(left)) {
            float4 sum = splat(0);
            for (int64 entry = start; entry < stop; entry++) {
                const float factor = out_gradient[entry];
                if (factor == 0) continue;
                sum += quads(right, matrix.columns[entry])[q] * factor;
                add_atomically(quads(right_gradient, matrix.columns[entry]) + q, quads(left, row)[q] * factor);
            }
            add_atomically(quads(left_gradient, row) + q, sum);
        }
    });
}

// A prefix sum in place takes two launches. Each warp first sums a stretch of the counts; then it scans that stretch,
// starting from the sums of the stretches before.
extern "C" __global__ void sum_stretches(Array<int64> counts, int64 stretch, Array<int64> sums) {
    EACH_WARP(task, sums.length) {
        const int64 stop = min((task + 1) * stretch, counts.length);
        int64 sum = 0;
        for (int64 at = task * stretch + lane(); at < stop; at += LANES) sum += counts[at];
        sum = warp_sum(sum);
        if (lane() == 0) sums[task] = sum;
    }
}

extern "C" __global__ void scan_stretches(Array<int64> counts, int64 stretch, Array<int64> sums) {
    EACH_WARP(task, sums.length) {
        const int64 stop = min((task + 1) * stretch, counts.length);
        int64 before = 0;
        EACH_LANE(earlier, int(task)) before += sums[earlier];
        before = warp_sum(before);
        for (int64 start = task * stretch; start < stop; start += LANES) {
            const int64 at = start + lane();
            int64 total = at < stop ? counts[at] : 0;
            for (int gap = 1; gap < LANES; gap *= 2) {
                const int64 lower = __shfl_up_sync(ALL_LANES, total, gap);
                if (lane() >= gap) total += lower;
            }
            if (at < stop) counts[at] = before + total;
            before += __shfl_sync(ALL_LANES, total, LANES - 1);
        }
    }
}
