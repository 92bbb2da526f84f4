// One step of skip-gram, with the rows of its window held in shared memory. A block is one warp.
// cpu/skipgram.py defines the terms.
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

// Warps that hold the same row all correct the same error, so together they overshoot. `count_uses` in skipgram.cu
// finds the rows that many are likely to hold, and their changes are scaled down as if only so many did as is safe.
enum Role { CENTRE, CONTEXT };
struct Crowding {
    Array<int> counts;  // a hash table for each role; or empty, if no row is to be damped
    int64 key;  // new for each launch, so that no row shares a hub's count for long
    float safe_count;
};

INLINE int& count_of(const Crowding& crowding, Role role, int node) {
    return crowding.counts.row(role)[below(bits(crowding.key, node), crowding.counts.width)];
}

INLINE float damping(const Crowding& crowding, Role role, int node) {
    return crowding.counts.length ? crowding.safe_count / fmaxf(count_of(crowding, role, node), crowding.safe_count) : 1;
}

struct Tables {
    Rows vertex;
    Rows context;
    Sums vertex_sums;  // plain SGD has none, and adds each push to the row
    Sums context_sums;
    Crowding crowding;
};

// Where in a walk the window around this place starts (x) and stops (y).
INLINE int2 window_around(int place, int length, const Settings& settings, uint64 random) {
    const int reach = settings.shrink_window ? 1 + int(below(random, settings.window)) : settings.window;
    return {settings.look_back ? max(place - reach, 0) : place, min(place + reach + 1, length)};
}

// `Windows` in cuda.py allocates to match. A lane touches only its own float4s of a row, so rows need no barrier.
struct Window {
    const Tables& tables;
    const int count, slot_count;  // float4s in a row; slots in the window
    const bool summed;
    float4* const centre;
    float4* const current;  // by slot: the row as it is now
    int* const nodes;  // by slot
    int* const uses;
    int* const slots;  // this and the next two have an entry for each row that this step uses
    float* const weights;  // negative for negatives
    float* const factors;
    // By slot: the row as it was read, which is needed only when it leaves; or, if pushes are summed, their sum.
    float4* const other;
    float loss = 0;  // this lane's share

    // `other` lies at the end of the workspace, unless `apart` gives it another place.
    INLINE Window(const Tables& tables, float4* workspace, float4* apart, int slot_count)
        : tables(tables), count(quad_count(tables.vertex.values)), slot_count(slot_count),
          summed(tables.vertex.optimizer != SGD), centre(workspace), current(centre + count),
          nodes(reinterpret_cast<int*>(row(current, slot_count))), uses(nodes + slot_count), slots(uses + slot_count),
          weights(reinterpret_cast<float*>(slots + slot_count)), factors(weights + slot_count),
          other(apart ? apart : row(current, slot_count) + (5 * slot_count + 3) / 4) {
        EACH_LANE(slot, slot_count) uses[slot] = 0;
        __syncwarp();
    }

    INLINE float4* row(float4* plane, int slot) const { return plane + int64(slot) * count; }

    // Writes back the slot's change, and loads a node's row (none for STOPPED). Two calls for a slot need a barrier.
    INLINE void load(int slot, int node) {
        float4 *now = row(current, slot), *kept = row(other, slot);
        const int used = uses[slot], leaving = nodes[slot];
        float4* const sum = used && summed ? sum_for(tables.context_sums, leaving, used) : nullptr;
        const float share = used ? damping(tables.crowding, CONTEXT, leaving) : 0;
        EACH_LANE(q, count) {
            if (sum) add_atomically(sum + q, kept[q]);
            else if (used) add_atomically(tables.context.values, leaving, q, (now[q] - kept[q]) * share);
            if (node != STOPPED) {
                const float4 values = now[q] = read(tables.context.values, node, q);
                kept[q] = summed ? splat(0) : values;
            }
        }
        __syncwarp();
        if (lane() == 0) nodes[slot] = node, uses[slot] = 0;
    }

    INLINE void flush() {
        for (int slot = 0; slot < slot_count; slot++) load(slot, STOPPED);
        __syncwarp();
    }

    // Trains a centre against the first `filled` of `slots`.
    INLINE void learn(int node, int filled, float laplacian, float rate) {
        const float scale = summed ? 1 : rate, share = damping(tables.crowding, CENTRE, node);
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
                float4 change = held * factors[i];
                pushed += values * factors[i];
                if (laplacian > 0 && weights[i] > 0) {
                    const float4 gap = values - held, pull = gap * (laplacian * weights[i] * scale);
                    pushed += pull, change = change - pull;
                    loss += laplacian * weights[i] / 2 * dot(gap, gap);
                }
                if (summed) row(other, slots[i])[q] += change;
                else row(current, slots[i])[q] = values + change;
            }
            if (summed) add_atomically(sum + q, pushed);
            else add_atomically(tables.vertex.values, node, q, pushed * share);
        }
        __syncwarp();
    }
};

// What does not fit in shared memory has a row in global memory for each block: `other` alone, or else the whole window.
struct OffChip {
    Array<float> others;
    Array<float> windows;
};

INLINE float4* own_row(const Array<float>& rows) { return rows.length ? quads(rows, blockIdx.x) : nullptr; }

// Eight lanes prefetch a row, a cache line each.
INLINE void prefetch_row(const Table& table, int node) {
    if (node == STOPPED) return;
    for (int at = lane() % 8 * 128; at < table.width * table.bytes; at += 8 * 128) prefetch(table.row(node) + at);
}
