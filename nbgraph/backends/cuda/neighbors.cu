// Neighbour sampling, with a thread for each target. A key gives the same sample as in backends/cpu/neighbors.py.
#include "adjacency.cuh"
#include "random.cuh"
#include "sparse.cuh"

enum Draws { DISTINCT, INDEPENDENT, SPREAD };
constexpr int SEARCH_SPEED = 16;
constexpr int LAST_TURN = 0x7FFFFFFF;

// With no `targets`, target i is row i of `starts`.
extern "C" __global__ void count_draws(
    Array<int64> starts, Array<int> targets, int fanout, bool replace, Array<int64> offsets
) {
    EACH_THREAD(place, offsets.length - 1) {
        const int64 row = targets.length ? targets[place] : place;
        const int64 degree = row == ABSENT ? 0 : starts[row + 1] - starts[row];
        offsets[place + 1] = degree > fanout || (replace && degree > 0) ? fanout : degree;
    }
}

INLINE uint64 spread(uint64 key, int64 turn, int64 count) {
    return bits(key, 0) + uint64(turn) * (~0ull / uint64(count));
}

INLINE bool is_among(int64 arc, const int64* arcs, int64 count) {
    for (int64 earlier = 0; earlier < count; earlier++) {
        if (arcs[earlier] == arc) return true;
    }
    return false;
}

// Draws an arc by weight that is not among the first `taken` of `arcs`.
INLINE int64 another_by_weight(
    const Adjacency& graph, const Array<unsigned>& aliases, int64 start, int64 degree, uint64 key, const int64* arcs,
    int64 taken
) {
    for (int64 trial = 0; trial < degree; trial++) {
        const int64 arc = start + draw(aliases, start, degree, bits(key, 2 * trial));
        if (!is_among(arc, arcs, taken)) return arc;
    }
    int64 chosen = start;
    double total = 0;
    for (int64 arc = start; arc < start + degree; arc++) {
        if (is_among(arc, arcs, taken)) continue;
        total += graph.weights[arc];
        if (uniform(bits(key, 2 * (arc - start) + 1)) * total <= graph.weights[arc]) chosen = arc;
    }
    return chosen;
}

extern "C" __global__ void choose(
    Adjacency graph, Array<unsigned> aliases, Array<int> targets, Array<int64> offsets, int draws, Varying key,
    Array<int64> all_arcs
) {
    EACH_THREAD(place, targets.length) {
        if (targets[place] == ABSENT) continue;
        const int64 start = graph.offsets[targets[place]], degree = degree_of(graph, targets[place]);
        const int64 count = offsets[place + 1] - offsets[place];
        const uint64 own_key = bits(key.value(), place);
        int64* arcs = all_arcs.data + offsets[place];
        if (draws != DISTINCT) {
            for (int64 turn = 0; turn < count; turn++) {
                const uint64 random = draws == SPREAD ? spread(own_key, turn, count) : bits(own_key, turn);
                arcs[turn] = start + (aliases.length ? draw(aliases, start, degree, random) : below(random, degree));
            }
        } else if (count == degree) {
            for (int64 turn = 0; turn < count; turn++) arcs[turn] = start + turn;
        } else if (aliases.length) {
            for (int64 turn = 0; turn < count; turn++) {
                arcs[turn] = another_by_weight(graph, aliases, start, degree, bits(own_key, turn), arcs, turn);
            }
        } else if (count * count > SEARCH_SPEED * degree) {
            for (int64 taken = 0, seen = 0; taken < count; seen++) {
                if (below(bits(own_key, seen), degree - seen) < count - taken) arcs[taken++] = start + seen;
            }
        } else {  // Floyd's
            for (int64 turn = 0, newest = degree - count; turn < count; turn++, newest++) {
                const int64 arc = start + below(bits(own_key, turn), newest + 1);
                arcs[turn] = is_among(arc, arcs, turn) ? start + newest : arc;
            }
        }
    }
}

extern "C" __global__ void choose_by_chances(
    Array<int64> starts, Array<float> chances, Array<int64> offsets, Varying key, Array<int64> arcs
) {
    EACH_THREAD(place, offsets.length - 1) {
        const int64 count = offsets[place + 1] - offsets[place];
        for (int64 turn = 0; turn < count; turn++) {
            double left = uniform(spread(bits(key.value(), place), turn, count) >> 11);
            int64 chosen = starts[place];
            for (int64 arc = chosen; arc < starts[place + 1] && left >= 0; left -= chances[arc++]) {
                if (chances[arc] > 0) chosen = arc;
            }
            arcs[offsets[place] + turn] = chosen;
        }
    }
}

// The next four kernels renumber the drawn nodes in order of first appearance. A `turn` is a position in the list of
// the targets followed by the draws. This one sets `claims[node]` to LAST_TURN minus the node's first turn, so that 0
// means none. Unless `names` is empty, `sources` are indexes into it. `present` gets the count of targets not ABSENT.
extern "C" __global__ void claim(
    Array<int> targets, Array<int> sources, Array<int> names, Sample sample, Array<int> claims, Array<int64> present
) {
    const int64 turns = targets.length + entry_count(sample.offsets);
    EACH_THREAD(turn, max(turns, sample.nodes.length)) {
        const int64 entry = turn - targets.length;
        int node = entry < 0 ? targets[turn] : ABSENT;
        if (turn < sample.nodes.length) sample.nodes[turn] = node;
        if (node != ABSENT && (entry == -1 || targets[turn + 1] == ABSENT)) present[0] = turn + 1;
        if (entry >= 0 && turn < turns) {
            node = sources[sample.arcs[entry]];
            node = sample.neighbors[entry] = names.length ? names[node] : node;
        }
        if (node != ABSENT) atomicMax(&claims[node], int(LAST_TURN - turn));
    }
}

extern "C" __global__ void mark_firsts(Sample sample, Array<int> claims, Array<int64> ranks) {
    EACH_THREAD(entry, entry_count(sample.offsets)) {
        ranks[entry + 1] = LAST_TURN - claims[sample.neighbors[entry]] == sample.offsets.length - 1 + entry;
    }
}

// `ranks` now counts the new nodes before each draw.
extern "C" __global__ void renumber(Sample sample, Array<int> claims, Array<int64> ranks, Array<int64> present) {
    const int64 targets = sample.offsets.length - 1;
    EACH_THREAD(entry, entry_count(sample.offsets)) {
        const int node = sample.neighbors[entry], first = LAST_TURN - claims[node];
        const int64 place = first < targets ? first : present[0] + ranks[first - targets];
        sample.neighbors[entry] = int(place);
        if (first == targets + entry) sample.nodes[place] = node;
    }
}

// Resets `claims` to zero. It is atomic only because a target may be listed twice.
extern "C" __global__ void release(Array<int> nodes, Array<int> claims) {
    EACH_THREAD(place, nodes.length) {
        if (nodes[place] != ABSENT) atomicExch(&claims[nodes[place]], 0);
    }
}
