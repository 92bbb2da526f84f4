// A thread makes a walk, with the draws of methods/walks/cpu/walks.py: both devices make the same walks from a key.
#include "adjacency.cuh"
#include "random.cuh"

constexpr int STOPPED = -1;

struct Bias {
    double back;
    double away;
    bool returns_evenly;
};

INLINE int plain_step(const Adjacency& graph, const Array<unsigned>& steps, int64 here, uint64 random) {
    const int64 start = graph.offsets[here], degree = degree_of(graph, here);
    return graph.neighbors[start + (steps.length ? draw(steps, start, degree, random) : below(random, degree))];
}

INLINE int scanned_step(const Adjacency& graph, const Bias& bias, int previous, int here, uint64 key) {
    int chosen = previous;
    double total = 0;
    for (int64 arc = graph.offsets[here]; arc < graph.offsets[here + 1ll]; arc++) {
        const int candidate = graph.neighbors[arc];
        const double factor = candidate == previous                       ? bias.back
                              : find_arc(graph, previous, candidate) >= 0 ? 1
                                                                          : bias.away;
        const double weight = factor * weight_of(graph, arc);
        total += weight;
        if (uniform(bits(key, arc)) * total < weight) chosen = candidate;
    }
    return chosen;
}

INLINE int biased_step(
    const Adjacency& graph, const Array<unsigned>& steps, const Bias& bias, int previous, int here, uint64 key
) {
    const int64 degree = degree_of(graph, here), previous_degree = degree_of(graph, previous);
    if (degree == 1) return graph.neighbors[graph.offsets[here]];
    double back = bias.back;
    if (!bias.returns_evenly) {
        const int64 arc = find_arc(graph, here, previous);
        back = arc >= 0 ? back * weight_of(graph, arc) : 0;
    }
    const double total = graph.totals[here];
    const bool stays_close = bias.away < 1, from_previous = stays_close && previous_degree < total;
    const double base = total * (stays_close ? bias.away : 1);
    const double extra = fabs(1 - bias.away) * (from_previous ? double(previous_degree) : total);
    for (int64 trial = 0; trial < 4 + degree; trial++) {
        const double height = uniform(bits(key, 3 * trial + 1)) * (back + base + extra);
        if (height < back) return previous;
        const uint64 random = bits(key, 3 * trial + 2);
        int candidate;
        bool accepted;
        if (from_previous && height >= back + base) {
            candidate = graph.neighbors[graph.offsets[previous] + below(random, previous_degree)];
            const int64 arc = find_arc(graph, here, candidate);
            accepted = arc >= 0 && uniform(bits(key, 3 * trial + 3)) < weight_of(graph, arc);
        } else {
            candidate = plain_step(graph, steps, here, random);
            accepted = height < back + base || (find_arc(graph, previous, candidate) >= 0) == stays_close;
        }
        if (accepted && candidate != previous) return candidate;
    }
    return scanned_step(graph, bias, previous, here, bits(key, 0));
}

extern "C" __global__ void make_walks(
    Adjacency graph, Array<unsigned> steps, Array<unsigned> starts, Bias bias, bool biased,
    Array<int> walks, int64 first, int64 start_key, int64 step_key, Array<double> visited
) {
    const int64 nodes = graph.totals.length, length = walks.width;
    int64 count = 0;
    EACH_THREAD(walk, walks.length) {
        const int64 number = first + walk;
        int previous = STOPPED;
        int here = int(starts.length ? draw(starts, 0, nodes, bits(start_key, number))
                                     : shuffled(number % nodes, nodes, bits(start_key, number / nodes)));
        for (int64 step = 1; step <= length; step++) {
            walks.row(walk)[step - 1] = here;
            count += here != STOPPED;
            int next = STOPPED;
            if (step < length && here != STOPPED && degree_of(graph, here)) {
                const uint64 random = bits(step_key, number * length + step);
                next = biased && step > 1 ? biased_step(graph, steps, bias, previous, here, random)
                                          : plain_step(graph, steps, here, random);
            }
            previous = here, here = next;
        }
    }
    report(visited.data, double(count));
}

enum MetapathColumn { FIRST_START, STARTS, PERIOD, FIRST_LIST };

extern "C" __global__ void make_walks_by_types(
    Adjacency graph, Array<unsigned> steps, Array<int64> metapaths, int64 lists,
    Array<int> walks, int64 first, int64 start_key, int64 step_key, Array<double> visited
) {
    int64 count = 0, starts = 0;
    for (int path = 0; path < metapaths.length; path++) starts += metapaths.row(path)[STARTS];
    EACH_THREAD(walk, walks.length) {
        const int64 number = first + walk, *path = metapaths.data;
        int64 start = shuffled(number % starts, starts, bits(start_key, number / starts));
        for (; start >= path[STARTS]; path += metapaths.width) start -= path[STARTS];
        int here = int(path[FIRST_START] + start);
        for (int64 step = 1; step <= walks.width; step++) {
            walks.row(walk)[step - 1] = here;
            if (here == STOPPED) continue;
            const int64 row = here * lists + path[FIRST_LIST + (step - 1) % path[PERIOD]];
            count++;
            here = degree_of(graph, row) ? plain_step(graph, steps, row, bits(step_key, number * walks.width + step)) : STOPPED;
        }
    }
    report(visited.data, double(count));
}
