// LightGCN's GPU kernels. Their CPU versions in methods/lightgcn/cpu.py document what each computes.
#include "adjacency.cuh"
#include "random.cuh"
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
            if (low <= column && column < high) sum += value_of(matrix, entry);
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

// Replaces each row of cosines by their pushes, divided by twice the sharpness. A node is not its own negative.
extern "C" __global__ void softmax_rows(Array<float> scores, Batch batch, float sharpness, Array<double> totals) {
    const int count = int(scores.width);
    double loss = 0, weights = 0;
    EACH_WARP(row, scores.length) {
        float* own = scores.row(row);
        const int* negatives = batch.negatives.row(row / batch.weights.width);
        float best = LEFT_OUT, sum = 0;
        EACH_LANE(at, count) best = fmaxf(best, own[at] = negatives[at] == batch.first + row ? LEFT_OUT : own[at]);
        best = warp_max(best);
        EACH_LANE(at, count) sum += own[at] = __expf((own[at] - best) * sharpness);
        sum = warp_sum(sum);
        const float weight = best > LEFT_OUT / 2 ? batch.weights[row] : 0;
        EACH_LANE(at, count) own[at] *= -0.5f * weight / sum;
        if (lane() == 0 && weight != 0) loss += weight * (logf(sum / count) + sharpness * best);
        if (lane() == 0) weights += batch.weights[row];
    }
    report(&totals[LOSS], loss + weights * logf(float(batch.population)));
    report(&totals[WEIGHT], weights);
}

// The rest choose links for edge dropout, with the CPU's draws. A warp takes a node.
constexpr int HIDDEN = 2;

struct Links {
    Array<int64> offsets;
    Array<int> neighbors;
    Array<float> weights;
    Array<uint8> flags;
};

struct Choice {
    int64 key;
    double low;
    double high;
    int directions;
};

INLINE bool is_chosen(const Links& links, const Choice& choice, int64 node, int64 arc) {
    const int64 other = links.neighbors[arc];
    const int flags = links.flags[arc];
    const double drawn = uniform(bits(choice.key, min(node, other) << 32 | max(node, other)));
    return (flags & ~(flags >> HIDDEN) & choice.directions) && choice.low <= drawn && drawn < choice.high;
}

// Writes the number of a node's chosen arcs to `counts[node + 1]`, and its normalising factor to `scales`.
extern "C" __global__ void count_chosen(Links links, Choice choice, bool normalized, Array<int64> counts, Array<float> scales) {
    EACH_WARP(node, scales.length) {
        int count = 0;
        double total = 0;
        EACH_ENTRY(arc, links.offsets, node) {
            if (is_chosen(links, choice, node, arc)) count++, total += weight_of(links, arc);
        }
        count = warp_sum(count), total = warp_sum(total);
        if (lane() == 0) counts[node + 1] = count, scales[node] = normalized && total > 0 ? rsqrtf(float(total)) : 1;
    }
}

extern "C" __global__ void copy_chosen(Links links, Choice choice, Array<float> scales, Sparse out) {
    EACH_WARP(node, scales.length) {
        const int64 stop = links.offsets[node + 1];
        int64 next = out.offsets[node];
        for (int64 arc = links.offsets[node] + lane(); arc - lane() < stop; arc += LANES) {
            const bool chosen = arc < stop && is_chosen(links, choice, node, arc);
            const unsigned choosers = __ballot_sync(ALL_LANES, chosen);
            if (chosen) {
                const int64 into = next + __popc(choosers & ((1u << lane()) - 1));
                const int other = out.columns[into] = links.neighbors[arc];
                if (out.values.length) out.values[into] = weight_of(links, arc) * (scales[node] * scales[other]);
            }
            next += __popc(choosers);
        }
    }
}
