// One step of skip-gram, with the rows of its window held on the chip. A block is one warp.
//
// A row is read from memory once, when it takes a slot, and its change is added back once, when it leaves. Adding
// rather than storing keeps what other warps did meanwhile, and what this one did in another slot of the same node.
#include "rows.cuh"

constexpr int STOPPED = -1;
constexpr int TILE = 4;  // steps in a row that share their negatives and their reach

struct Settings {
    int window;
    bool shrink_window;
    float fade;
    bool look_back;
    int negatives;
    float negative_weight;
    float laplacian;
    int batch_size;
    bool one_side;
};

struct Tables {
    Rows vertex;
    Rows context;
    Sums vertex_sums;  // plain SGD has none, and adds each push to the row
    Sums context_sums;
};

// The places in a walk from which this one takes its contexts: from x up to y.
INLINE int2 window_around(int place, int length, const Settings& settings, uint64 random) {
    const int reach = settings.shrink_window ? 1 + int(below(random, settings.window)) : settings.window;
    return {settings.look_back ? max(place - reach, 0) : place, min(place + reach + 1, length)};
}

// skipgram.py sizes the workspace to match. A lane touches only its own quads of a row, so rows need no barrier.
struct Window {
    const Tables& tables;
    const int count, slot_count;  // quads in a row; slots
    const bool summed;
    float4* const centre;
    float4* const seen;  // by slot: the row as it was read
    float4* const moved;  // and as it is now; or, if pushes are summed, their sum
    int* const nodes;  // by slot
    int* const uses;
    int* const slots;  // these three are by the rows in this step
    float* const weights;  // negative for negatives
    float* const factors;
    float loss = 0;  // this lane's share

    INLINE Window(const Tables& tables, float4* workspace, int slot_count)
        : tables(tables), count(quad_count(tables.vertex.values)), slot_count(slot_count),
          summed(tables.vertex.optimizer != SGD), centre(workspace), seen(centre + count), moved(row(seen, slot_count)),
          nodes(reinterpret_cast<int*>(row(moved, slot_count))), uses(nodes + slot_count), slots(uses + slot_count),
          weights(reinterpret_cast<float*>(slots + slot_count)), factors(weights + slot_count) {
        EACH_LANE(slot, slot_count) uses[slot] = 0;
        __syncwarp();
    }

    INLINE float4* row(float4* plane, int slot) const { return plane + int64(slot) * count; }

    // Gives a slot to a node, or to nobody. Between two calls for one slot the warp must pass a barrier.
    INLINE void seat(int slot, int node) {
        float4 *before = row(seen, slot), *after = row(moved, slot);
        const int used = uses[slot], leaving = nodes[slot];
        float4* const sum = used && summed ? sum_for(tables.context_sums, leaving, used) : nullptr;
        EACH_LANE(q, count) {
            if (sum) add_atomically(sum + q, after[q]);
            else if (used) add_atomically(tables.context.values, leaving, q, after[q] - before[q]);
            if (node != STOPPED) {
                const float4 values = before[q] = read(tables.context.values, node, q);
                after[q] = summed ? splat(0) : values;
            }
        }
        __syncwarp();
        if (lane() == 0) nodes[slot] = node, uses[slot] = 0;
    }

    INLINE void leave() {
        for (int slot = 0; slot < slot_count; slot++) seat(slot, STOPPED);
        __syncwarp();
    }

    // Trains a centre against the first `filled` of `slots`.
    INLINE void learn(int node, int filled, float laplacian, float rate) {
        float4* const current = summed ? seen : moved;
        const float scale = summed ? 1 : rate;
        EACH_LANE(q, count) centre[q] = read(tables.vertex.values, node, q);
        __syncwarp();
        for (int first = 0; first < filled; first += 4) {
            float parts[4] = {};
            EACH_LANE(q, count) {
                const float4 held = centre[q];
#pragma unroll
                for (int i = 0; i < 4; i++) {
                    if (first + i < filled) parts[i] += dot(held, row(current, slots[first + i])[q]);
                }
            }
            const float score = warp_sums(parts);
            if (lane() % 8 == 0 && first + lane() / 8 < filled) factors[first + lane() / 8] = score;
        }
        __syncwarp();
        EACH_LANE(i, filled) {
            const float weight = weights[i], miss = weight > 0 ? -factors[i] : factors[i];
            factors[i] = sigmoid(miss) * weight * scale;
            loss += softplus(miss) * fabsf(weight);
            uses[slots[i]]++;
        }
        __syncwarp();
        float4* const sum = summed ? sum_for(tables.vertex_sums, node, 1) : nullptr;
        EACH_LANE(q, count) {
            const float4 held = centre[q];
            float4 pushed = splat(0);
            for (int i = 0; i < filled; i++) {
                const float4 values = row(current, slots[i])[q];
                float4 &own = row(moved, slots[i])[q], change = held * factors[i];
                pushed += values * factors[i];
                if (laplacian > 0 && weights[i] > 0) {
                    const float4 gap = values - held, pull = gap * (laplacian * weights[i] * scale);
                    pushed += pull, change = change - pull;
                    loss += laplacian * weights[i] / 2 * dot(gap, gap);
                }
                own = (summed ? own : values) + change;
            }
            if (summed) add_atomically(sum + q, pushed);
            else add_atomically(tables.vertex.values, node, q, pushed);
        }
        __syncwarp();
    }
};

// Eight lanes ask for a row ahead of its use, a cache line each.
INLINE void prefetch_row(const Table& table, int node) {
    if (node == STOPPED) return;
    for (int at = lane() % 8 * 128; at < table.width * table.bytes; at += 8 * 128) prefetch(table.row(node) + at);
}
