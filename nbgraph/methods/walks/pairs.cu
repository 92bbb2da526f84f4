// Skip-gram across partitions, as in cpu/pairs.py.
#include "window.cuh"

constexpr int AHEAD = 4;  // pairs between prefetching their rows and using them

struct Layout {
    int nodes;
    int partitions;
};

// A node's partition, counted from 0, as Layout in tables.py assigns it. Its row there is node / partitions.
INLINE int partition_of(const Layout& layout, int node) {
    const unsigned round = node / layout.partitions;
    const bool is_full = round < unsigned(layout.nodes / layout.partitions);
    const uint64 shift = is_full ? uint64(round * 0x9E3779B1u) * layout.partitions >> 32 : 0;
    return int((node + shift) % layout.partitions);
}

// A work item has `item_walks` walks, a key, and a cursor for each bucket. If `pairs` is empty, pairs are only counted.
extern "C" __global__ void sort_pairs(
    Array<int> walks, int item_walks, Array<int64> keys, Layout layout, Settings settings, Array<uint64> cursors,
    Array<int> pairs
) {
    const int length = int(walks.width);
    EACH_THREAD(step, walks.length * length) {
        const int64 item = step / length / item_walks;
        const int place = int(step % length), *walk = walks.row(step / length);
        if (walk[place] == STOPPED) continue;
        const uint64 random = bits(keys[item], step - item * item_walks * length);
        int2 span = window_around(place, length, settings, random);
        if (settings.one_side) (random & 1 ? span.y : span.x) = place;
        uint64* from_here = cursors.row(item) + partition_of(layout, walk[place]) * layout.partitions;
        for (int other = span.x; other < span.y && walk[other] != STOPPED; other++) {
            if (other == place) continue;
            const uint64 at = atomicAdd(from_here + partition_of(layout, walk[other]), 1ull);
            if (pairs.length) {
                const int2 rows = {walk[place] / layout.partitions, walk[other] / layout.partitions};
                *reinterpret_cast<int2*>(pairs.row(at)) = rows;
            }
        }
    }
}

// Puts one bucket's pairs from some segments end to end. A segment has a row of `offsets`, and a warp.
extern "C" __global__ void join_pairs(Array<int> pairs, Array<int64> offsets, int bucket, Array<int> out) {
    const auto count_in = [&](int64 segment) { return offsets.row(segment)[bucket + 1] - offsets.row(segment)[bucket]; };
    EACH_WARP(segment, offsets.length) {
        int64 before = 0;
        EACH_LANE(earlier, int(segment)) before += count_in(earlier);
        const int2* from = reinterpret_cast<const int2*>(pairs.row(offsets.row(segment)[bucket]));
        int2* to = reinterpret_cast<int2*>(out.row(warp_sum(before)));
        const int count = int(count_in(segment));
        EACH_LANE(at, count) to[at] = from[at];
    }
}

struct Job {
    Array<int> pairs;
    Array<unsigned> noise;
    int64 first;  // of the pairs to train on
    int64 last;
    int stretch;  // pairs that a warp takes at a time
    float contexts;  // in a window, on average
    int64 negative_key;
    int64 chance_key;
    float rate;
    Array<double> loss;
};

// The context has slot 0, and the negatives the rest.
INLINE void train_on_pairs(const Tables& tables, const Settings& settings, const Job& job, Window window) {
    const int each = settings.negatives, slots = window.slot_count;
    EACH_LANE(slot, slots) {
        window.slots[slot] = slot;
        window.weights[slot] = slot ? -settings.negative_weight * fmaxf(job.contexts, 1.f) : 1;
    }
    double loss = 0;
    EACH_WARP(task, (job.last - job.first + job.stretch - 1) / job.stretch) {
        const int64 first = job.first + task * job.stretch, stop = min(first + job.stretch, job.last);
        for (int64 at = first; at < stop; at++) {
            if (at + AHEAD < stop && lane() < 16) {
                const int end = lane() / 8;
                prefetch_row(end ? tables.context.values : tables.vertex.values, job.pairs.row(at + AHEAD)[end]);
            }
            window.load(0, job.pairs.row(at)[1]);
            const int64 tile = at - at % TILE;
            const bool has_negatives = float(uniform(bits(job.chance_key, tile))) * job.contexts < 1;
            for (int slot = 0; slot < each && has_negatives && (at == tile || at == first); slot++) {
                const uint64 random = bits(bits(job.negative_key, tile), slot);
                window.load(1 + slot, job.noise.length ? int(draw(job.noise, 0, job.noise.length, random))
                                                       : job.pairs.row(below(random, job.pairs.length))[1]);
            }
            window.learn(job.pairs.row(at)[0], has_negatives ? slots : 1, settings.laplacian, job.rate);
        }
        window.flush();
        loss += window.loss, window.loss = 0;
    }
    report(job.loss.data, loss);
}

extern "C" __global__ void __launch_bounds__(32, 16) train_pairs(
    Tables tables, Settings settings, Job job, int slots, OffChip off_chip
) {
    extern __shared__ float4 on_chip[];
    // Two calls, so that the compiler knows in each which memory the window is in.
    if (off_chip.windows.length) train_on_pairs(tables, settings, job, Window(tables, own_row(off_chip.windows), nullptr, slots));
    else train_on_pairs(tables, settings, job, Window(tables, on_chip, own_row(off_chip.others), slots));
}
