// The optimisers of backends/cpu/optimizers.py. A warp has a row to itself, so no update needs to be atomic.
#include "rows.cuh"

constexpr float BETA_1 = 0.9f, BETA_2 = 0.999f, ADAM_EPSILON = 1e-8f, ADAGRAD_EPSILON = 1e-10f;

// Lane 0 adds to a number of the row's state, and every lane gets the result.
INLINE float add_to_state(float* state, float more) {
    if (lane() == 0) *state = more += *state;
    return __shfl_sync(ALL_LANES, more, 0);
}

template <typename Quads>
INLINE float squared_length(Quads quad, int count) {
    float sum = 0;
    EACH_LANE(q, count) {
        const float4 own = quad(q);
        sum += dot(own, own);
    }
    return warp_sum(sum);
}

// Takes the optimiser's step on one row. `push(q)` returns quad q of its negated gradient.
template <typename Push>
INLINE void step_row(const Rows& rows, int64 row, Push push, int uses, float rate) {
    const int count = quad_count(rows.values);
    const auto move = [&](int q, float4 step) { write(rows.values, row, q, read(rows.values, row, q) + step * rate); };
    if (rows.optimizer == ADAM) {
        float4 *means = quads(rows.state, row), *squares = means + count;
        const float steps = add_to_state(rows.state.row(row) + 8 * count, 1);
        const float unbias = 1 / (1 - powf(BETA_2, steps));
        rate /= 1 - powf(BETA_1, steps);
        EACH_LANE(q, count) {
            const float4 pushed = push(q);
            const float4 mean = means[q] = means[q] * BETA_1 + pushed * (1 - BETA_1);
            const float4 square = squares[q] = squares[q] * BETA_2 + pushed * pushed * (1 - BETA_2);
            move(q, mean / (root(square * unbias) + splat(ADAM_EPSILON)));
        }
        return;
    }
    if (rows.optimizer == ADAGRAD) {
        const float mean_square = squared_length(push, count) / rows.floats;
        rate /= sqrtf(add_to_state(rows.state.row(row), mean_square)) + ADAGRAD_EPSILON;
    } else if (rows.optimizer == SGD_MEAN) {
        rate /= max(uses, 1);
    }
    EACH_LANE(q, count) move(q, push(q));
}

// Steps each row once, and empties the sums. A warp looks through 32 slots at a time.
extern "C" __global__ void apply_sums(Sums sums, Rows rows, float rate, float max_norm) {
    const int count = quad_count(rows.values);
    EACH_WARP(group, (sums.keys.length + LANES - 1) / LANES) {
        const int64 own = group * LANES + lane();
        const int key = own < sums.keys.length ? sums.keys[own] : 0, uses = key ? sums.uses[own] : 0;
        if (key) sums.keys[own] = sums.uses[own] = 0;
        for (unsigned filled = __ballot_sync(ALL_LANES, key); filled; filled &= filled - 1) {
            const int owner = __ffs(filled) - 1, row = __shfl_sync(ALL_LANES, key, owner) - 1;
            float4* const push = quads(sums.pushes, group * LANES + owner);
            const int own_uses = rows.optimizer == SGD_MEAN ? __shfl_sync(ALL_LANES, uses, owner) : 1;
            step_row(rows, row, [&](int q) { return push[q]; }, own_uses, rate);
            EACH_LANE(q, count) push[q] = splat(0);
            const auto values = [&](int q) { return read(rows.values, row, q); };
            const float length = max_norm > 0 ? sqrtf(squared_length(values, count)) : 0;
            if (length > max_norm) EACH_LANE(q, count) write(rows.values, row, q, values(q) * (max_norm / length));
        }
    }
}

extern "C" __global__ void step_all(Rows rows, Array<float> pushes, float rate) {
    EACH_WARP(row, pushes.length) step_row(rows, row, [&](int q) { return quads(pushes, row)[q]; }, 1, rate);
}

// Weight decay: takes a step on the penalty `weight` times each row's squared norm, and adds that to `penalty`.
extern "C" __global__ void decay(Rows rows, float weight, float rate, Array<double> penalty) {
    double squares = 0;
    EACH_WARP(row, rows.values.length) {
        const auto values = [&](int q) { return read(rows.values, row, q); };
        EACH_LANE(q, quad_count(rows.values)) squares += dot(values(q), values(q));
        step_row(rows, row, [&](int q) { return values(q) * (-2 * weight); }, 1, rate);
    }
    report(penalty.data, weight * squares);
}

extern "C" __global__ void set_rows(Table values, Array<int64> rows, Table given) {
    EACH_WARP(number, rows.length) {
        EACH_LANE(q, quad_count(values)) write(values, rows[number], q, read(given, number, q));
    }
}
