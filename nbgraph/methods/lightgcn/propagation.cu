// A step over the whole graph, as in methods/lightgcn/cpu.py and methods/lightgcn/cpu.py. `chosen` has a line for each group.
#include "sparse.cuh"

constexpr float LEFT_OUT = -1e30f;

enum Total { LOSS, WEIGHT };

struct Batch {
    int64 first;
    Array<float> weights;
    Array<int> negatives;
    int64 population;
};

extern "C" __global__ void draw_from_strata(Array<int64> strata, int64 low, int64 high, int64 first_group, Array<int> out) {
    EACH_THREAD(at, out.length * out.width) {
        const int64 group = first_group + at / out.width, run = at % out.width;
        out[at] = int(low + (strata.row(0)[run] + (group + strata.row(2)[run]) % strata.row(1)[run]) % (high - low));
    }
}

extern "C" __global__ void weigh_range(Sparse matrix, int64 first, int64 low, int64 high, Array<float> out) {
    EACH_WARP(row, out.length * out.width) {
        float sum = 0;
        EACH_ENTRY(entry, matrix.offsets, first + row) {
            const int column = matrix.columns[entry];
            if (low <= column && column < high) sum += matrix.values.length ? matrix.values[entry] : 1.f;
        }
        sum = warp_sum(sum);
        if (lane() == 0) out[row] = sum;
    }
}

extern "C" __global__ void sum_of_products(Array<float> left, Array<float> right, double factor, Array<double> totals) {
    double sum = 0;
    EACH_WARP(row, left.length) {
        EACH_LANE(q, quad_count(left)) sum += dot(quads(left, row)[q], quads(right, row)[q]);
    }
    report(&totals[LOSS], factor * sum);
}

extern "C" __global__ void take_rows(Array<float> rows, Array<int> chosen, Array<float> out) {
    EACH_WARP(place, out.length) {
        EACH_LANE(q, quad_count(rows)) quads(out, place)[q] = quads(rows, chosen[place])[q];
    }
}

extern "C" __global__ void add_rows(Array<float> rows, Array<int> chosen, Array<float> given) {
    EACH_WARP(place, given.length) {
        EACH_LANE(q, quad_count(rows)) add_atomically(quads(rows, chosen[place]) + q, quads(given, place)[q]);
    }
}

// Replaces each line of cosines by half of their pushes, over the sharpness. A node is no negative for itself.
extern "C" __global__ void softmax_lines(Array<float> scores, Batch batch, float sharpness, Array<double> totals) {
    const int count = int(scores.width);
    double loss = 0, weights = 0;
    EACH_WARP(line, scores.length) {
        float* own = scores.row(line);
        const int* negatives = batch.negatives.row(line / batch.weights.width);
        float best = LEFT_OUT, sum = 0;
        EACH_LANE(at, count) best = fmaxf(best, own[at] = negatives[at] == batch.first + line ? LEFT_OUT : own[at]);
        best = warp_max(best);
        EACH_LANE(at, count) sum += own[at] = __expf((own[at] - best) * sharpness);
        sum = warp_sum(sum);
        const float weight = best > LEFT_OUT / 2 ? batch.weights[line] : 0;
        EACH_LANE(at, count) own[at] *= -0.5f * weight / sum;
        if (lane() == 0 && weight != 0) loss += weight * (logf(sum / count) + sharpness * best);
        if (lane() == 0) weights += batch.weights[line];
    }
    report(&totals[LOSS], loss + weights * logf(float(batch.population)));
    report(&totals[WEIGHT], weights);
}
