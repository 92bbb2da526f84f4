// Choosing among a graph's links, with the draws of backends/cpu/links.py. A warp takes a node.
#include "random.cuh"
#include "sparse.cuh"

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

INLINE float weight_of(const Links& links, int64 arc) { return links.weights.length ? links.weights[arc] : 1.f; }

INLINE bool is_chosen(const Links& links, const Choice& choice, int64 node, int64 arc) {
    const int64 other = links.neighbors[arc];
    const int flags = links.flags[arc];
    const double drawn = uniform(bits(choice.key, min(node, other) << 32 | max(node, other)));
    return (flags & ~(flags >> HIDDEN) & choice.directions) && choice.low <= drawn && drawn < choice.high;
}

// Notes each node's chosen arcs after its place in `counts`, and what its values are to be multiplied by.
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
