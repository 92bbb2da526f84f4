// Random walks, one to a thread. The draws are those of cpu/walks.py, which explains them, so the walks are the same.
#include "adjacency.cuh"
#include "random.cuh"

constexpr int STOPPED = -1;
enum MetapathColumn { FIRST_START, STARTS, PERIOD, FIRST_LIST };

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

// `metapaths` is empty for walks that follow none.
extern "C" __global__ void make_walks(
    Adjacency graph, Array<unsigned> steps, Array<unsigned> starts, Bias bias, Array<int64> metapaths, int64 lists,
    bool biased, Array<int> walks, int64 first, int64 start_key, int64 step_key, Array<double> visited
) {
    const int64 length = walks.width;
    int64 count = 0, nodes = metapaths.length ? 0 : graph.totals.length;  // from which walks start
    for (int path = 0; path < metapaths.length; path++) nodes += metapaths.row(path)[STARTS];
    EACH_THREAD(walk, walks.length) {
        const int64 number = first + walk, *path = metapaths.data;
        int64 start = starts.length ? draw(starts, 0, nodes, bits(start_key, number))
                                    : shuffled(number % nodes, nodes, bits(start_key, number / nodes));
        for (; metapaths.length && start >= path[STARTS]; path += metapaths.width) start -= path[STARTS];
        int previous = STOPPED, here = int(metapaths.length ? path[FIRST_START] + start : start);
        for (int64 step = 1; step <= length; step++) {
            walks.row(walk)[step - 1] = here;
            count += here != STOPPED;
            const int64 row = metapaths.length ? here * lists + path[FIRST_LIST + (step - 1) % path[PERIOD]] : here;
            int next = STOPPED;
            if (step < length && here != STOPPED && degree_of(graph, row)) {
                const uint64 random = bits(step_key, number * length + step);
                next = biased && step > 1 ? biased_step(graph, steps, bias, previous, here, random)
                                          : plain_step(graph, steps, row, random);
            }
            previous = here, here = next;
        }
    }
    report(visited.data, double(count));
}
