// A step over the whole graph, as in cpu/propagation.py and cpu/softmax.py. `chosen` has a line for each group.
#include "array.cuh"

constexpr float LEFT_OUT = -1e30f;

extern "C" __global__ void sum_of_products(Array<float> left, Array<float> right, Array<double> total) {
    double sum = 0;
    EACH_WARP(row, left.length) {
        EACH_LANE(q, quad_count(left)) sum += dot(quads(left, row)[q], quads(right, row)[q]);
    }
    report(total.data, sum);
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
extern "C" __global__ void softmax_lines(
    Array<float> scores, Array<float> weights, Array<int> chosen, int64 first, float sharpness, Array<double> total
) {
    const int count = int(scores.width);
    double loss = 0;
    EACH_WARP(line, scores.length) {
        float* own = scores.row(line);
        const int* negatives = chosen.row(line / (scores.length / chosen.length));
        float best = LEFT_OUT, sum = 0;
        EACH_LANE(at, count) best = fmaxf(best, own[at] = negatives[at] == first + line ? LEFT_OUT : own[at]);
        best = warp_max(best);
        EACH_LANE(at, count) sum += own[at] = __expf((own[at] - best) * sharpness);
        sum = warp_sum(sum);
        const float weight = best > LEFT_OUT / 2 ? weights[line] : 0;
        EACH_LANE(at, count) own[at] *= -0.5f * weight / sum;
        if (lane() == 0 && weight != 0) loss += weight * (logf(sum / count) + sharpness * best);
    }
    report(total.data, loss);
}
