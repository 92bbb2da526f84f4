// GraphSAGE's kernels. Each is documented by its namesake in methods/sage/cpu.py, and uses the same random numbers.
#include "adjacency.cuh"
#include "rows.cuh"
#include "sparse.cuh"

constexpr float LOWEST = -3e38f;

extern "C" __global__ void fill_batch(
    Adjacency graph, Array<unsigned> aliases, Array<int> anchors, Varying pairs_done, int pairs, int64 key,
    Array<int> batch
) {
    const int64 first = pairs_done.value();
    EACH_THREAD(place, batch.length - pairs) {
        if (place >= pairs) {
            batch[pairs + place] = int(below(bits(bits(bits(key, 2), first), pairs + place), graph.offsets.length - 1));
            continue;
        }
        const int64 number = first + place, turn = number / anchors.length;
        const int anchor = anchors[shuffled(number % anchors.length, anchors.length, bits(bits(key, 0), turn))];
        const int64 start = graph.offsets[anchor], degree = degree_of(graph, anchor);
        const uint64 random = bits(bits(key, 1), number);
        batch[place] = anchor;
        const int64 partner = aliases.length ? draw(aliases, start, degree, random) : below(random, degree);
        batch[pairs + place] = graph.neighbors[start + partner];
    }
}

INLINE bool is_kept(uint64 random, int column, int dropped) { return int(random >> 8 * (column & 7) & 255) >= dropped; }

// An ABSENT node's row keeps its old values. They are harmless: no loss reads them, and their gradient is zero.
extern "C" __global__ void take_dense(
    Array<float> features, Array<int> nodes, int dropped, Varying key, Array<float> out
) {
    EACH_WARP(place, nodes.length) {
        if (nodes[place] == ABSENT) continue;
        const uint64 own_key = bits(key.value(), place);
        EACH_LANE(q, quad_count(features)) {
            const uint64 random = bits(own_key, q / 2);
            const float4 x = quads(features, nodes[place])[q];
            const auto kept = [&](int part, float y) { return is_kept(random, 4 * q + part, dropped) ? y : 0.f; };
            quads(out, place)[q] = make_float4(kept(0, x.x), kept(1, x.y), kept(2, x.z), kept(3, x.w));
        }
    }
}

// Launched twice: to count each row's entries while `taken` is empty, and then to copy them.
extern "C" __global__ void take_sparse(Sparse features, Array<int> nodes, int dropped, Varying key, Sparse taken) {
    EACH_WARP(place, nodes.length) {
        if (nodes[place] == ABSENT) continue;
        const int64 stop = features.offsets[nodes[place] + 1ll];
        const uint64 own_key = bits(key.value(), place);
        int64 next = taken.columns.length ? taken.offsets[place] : 0;
        for (int64 entry = features.offsets[nodes[place]] + lane(); entry - lane() < stop; entry += LANES) {
            const int column = entry < stop ? features.columns[entry] : 0;
            const bool kept = entry < stop && is_kept(bits(own_key, column >> 3), column, dropped);
            const unsigned keepers = __ballot_sync(ALL_LANES, kept);
            if (kept && taken.columns.length) {
                const int64 into = next + __popc(keepers & ((1u << lane()) - 1));
                taken.columns[into] = column;
                taken.values[into] = features.values[entry];
            }
            next += __popc(keepers);
        }
        if (lane() == 0 && !taken.columns.length) taken.offsets[place + 1] = next;
    }
}

INLINE bool is_hidden(const Sample& sample, int pairs, int64 place, int64 entry) {
    if (place >= 2ll * pairs) return false;
    return sample.nodes[sample.neighbors[entry]] == sample.nodes[place < pairs ? place + pairs : place - pairs];
}

extern "C" __global__ void hide_partners(Sample sample, int pairs, Array<float> values) {
    EACH_WARP(place, sample.offsets.length - 1) {
        EACH_ENTRY(entry, sample.offsets, place) values[entry] = !is_hidden(sample, pairs, place, entry);
    }
}

extern "C" __global__ void weigh_targets(
    Array<int64> starts, Array<int> nodes, Sparse matrix, int fanout, float weight, Array<float> own
) {
    EACH_WARP(place, own.length) {
        const double drawn = total_of(matrix, place);
        if (lane() != 0) continue;
        const int64 degree = nodes[place] == ABSENT ? 0 : starts[nodes[place] + 1ll] - starts[nodes[place]];
        own[place] = degree ? float(weight * drawn / min(degree, int64(fanout))) : 0;
    }
}

extern "C" __global__ void softmax_draws(Sample sample, int pairs, float sharpness, Array<float> scores) {
    EACH_WARP(place, sample.offsets.length - 1) {
        float best = LOWEST, total = 0;
        EACH_ENTRY(entry, sample.offsets, place) {
            if (!is_hidden(sample, pairs, place, entry)) best = fmaxf(best, scores[entry]);
        }
        best = warp_max(best);
        EACH_ENTRY(entry, sample.offsets, place) {
            const bool hidden = is_hidden(sample, pairs, place, entry);
            total += scores[entry] = hidden ? 0 : expf(sharpness * (scores[entry] - best));
        }
        total = warp_sum(total);
        EACH_ENTRY(entry, sample.offsets, place) scores[entry] = total != 0 ? scores[entry] / total : 0;
    }
}

extern "C" __global__ void reinforce(
    Array<int64> starts, Array<float> chances, Sample drawn, Array<float> gains, float sharpness, Array<float> out
) {
    EACH_THREAD(place, starts.length - 1) {
        const int64 first = drawn.offsets[place], last = drawn.offsets[place + 1];
        double gained = 0;
        for (int64 entry = first; entry < last; entry++) gained += gains[entry];
        const bool alone = last - first == 1;
        for (int64 candidate = starts[place]; candidate < starts[place + 1]; candidate++) {
            out[candidate] = alone ? float(-sharpness * gained * chances[candidate]) : 0;
        }
        for (int64 entry = first; entry < last; entry++) {
            const double others = alone ? 0 : (gained - gains[entry]) / (last - first - 1);
            if (chances[drawn.arcs[entry]] > 0) out[drawn.arcs[entry]] += float(sharpness * (gains[entry] - others));
        }
    }
}

extern "C" __global__ void contrast(Array<int> batch, float sharpness, Array<float> scores, Array<float> losses) {
    const int pairs = int(scores.length), width = int(scores.width), candidates = int(batch.length) - pairs;
    EACH_WARP(pair, pairs) {
        float* row = scores.row(pair);
        const int anchor = batch[pair], partner = batch[pairs + pair];
        const auto counts = [&](int column) {
            if (column >= candidates) return false;
            return column == pair || (batch[pairs + column] != anchor && batch[pairs + column] != partner);
        };
        const float right = row[pair];
        float best = right, total = 0;
        EACH_LANE(column, width) best = counts(column) ? fmaxf(best, row[column]) : best;
        best = warp_max(best);
        __syncwarp();  // every lane has read `right`
        EACH_LANE(column, width) total += row[column] = counts(column) ? __expf(sharpness * (row[column] - best)) : 0;
        total = warp_sum(total);
        EACH_LANE(column, width) row[column] = ((column == pair) - row[column] / total) * (sharpness / pairs);
        if (lane() == 0) losses[pair] += logf(total) + sharpness * (best - right);
    }
}

extern "C" __global__ void move_to_sums(Array<float> pushes, Sums sums) {
    EACH_WARP(row, pushes.length) {
        bool pushed = false;
        EACH_LANE(column, int(pushes.width)) pushed |= pushes.row(row)[column] != 0;
        if (!__ballot_sync(ALL_LANES, pushed)) continue;
        __syncwarp();  // lanes clear other floats than they read
        float4 *sum = sum_for(sums, int(row), 1), *own = quads(pushes, row);
        EACH_LANE(q, quad_count(pushes)) {
            add_atomically(sum + q, own[q]);
            own[q] = splat(0);
        }
    }
}
