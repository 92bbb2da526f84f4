// Computes each query's loss from its dot products and backpropagates to them, as in cpu/scores.py. A warp per query.
#include "edge_model.cuh"

constexpr float RESOLUTION = 1e-6f;  // a squared distance below this share of |q|^2 + |c|^2 is mere rounding error

struct Score {
    float value;
    float slope;  // its derivative by the negated squared distance
};

struct Query {
    const Settings& settings;
    const Workspace& work;
    const int64 entry;
    float square_push = 0, bias_push = 0;  // this lane's share

    INLINE Score compare(float product, int64 other) const {
        if (!has_terms(settings)) return {product, 1};
        const float *own = work.terms.row(entry), *theirs = work.terms.row(other);
        Score score = {product, 1};
        if (settings.comparator >= L2) {
            const float squares = own[SQUARE] + theirs[SQUARE];
            score.value = 2 * product - squares;
            if (settings.comparator == L2) {
                const float least = squares * RESOLUTION + TINY;
                const float distance = sqrtf(-score.value < least ? least : -score.value);
                score = {-distance, 0.5f / distance};
            }
        }
        return {score.value + own[BIAS] + theirs[BIAS], score.slope};
    }

    // Turns a push on a score into pushes on the terms, and returns that on the product.
    INLINE float compare_backward(float push, Score score, int64 other) {
        if (settings.bias) atomicAdd(work.terms.row(other) + BIAS_PUSH, push), bias_push += push;
        if (settings.comparator < L2) return push;
        push *= score.slope;
        atomicAdd(work.terms.row(other) + SQUARE_PUSH, -push), square_push -= push;
        return 2 * push;
    }
};

extern "C" __global__ void apply_loss(Settings settings, Chunks chunks, Workspace work) {
    const int count = quad_count(work.vectors), shared = work.entries - work.first_shared;
    double loss = 0, violators = 0;
    EACH_WARP(task, 2 * chunks.groups.length * work.band) {
        const int64 side_index = task / work.band, first = side_index * work.entries;
        const int place = int(task - side_index * work.band);
        float* products = work.scores.row(task);
        Query query = {settings, work, first + place};
        if (work.ids[query.entry] == IDLE) {
            EACH_LANE(column, shared) products[column] = 0;
            continue;
        }
        const int64 own = query.entry + OWN_NODES * work.band, answer = query.entry + ANSWERS * work.band;
        const float4* vector = quads(work.vectors, query.entry);
        const Score positive = query.compare(warp_dot(vector, quads(work.vectors, answer), count), answer);
        const float own_product = work.ids[own] == IDLE ? 0 : warp_dot(vector, quads(work.vectors, own), count);
        QueryLoss<LANES> terms = {settings, positive.value, chunks.weights.row(side_index / 2)[place], work.ids[answer]};

        // The query's own node is one more column.
        const auto entry_in = [&](int column) { return column < shared ? first + work.first_shared + column : own; };
        const auto score_in = [&](int column) {
            return query.compare(column < shared ? products[column] : own_product, entry_in(column));
        };
        EACH_LANE(column, shared + 1) {
            const int node = work.ids[entry_in(column)];
            terms.see(node, terms.counts(node) ? score_in(column).value : 0, column == shared);
        }
        terms.reduce();
        EACH_LANE(column, shared + 1) {
            float push = 0;
            if (terms.counts(work.ids[entry_in(column)])) {
                const Score score = score_in(column);
                push = query.compare_backward(terms.push_on(score.value, column == shared), score, entry_in(column));
            }
            *(column < shared ? products + column : work.paired.row(task)) = push;
        }
        const float on_positive = terms.finish(loss, violators);
        if (lane() == 0) work.paired.row(task)[1] = query.compare_backward(on_positive, positive, answer);
        if (has_terms(settings)) {
            const float square_push = warp_sum(query.square_push), bias_push = warp_sum(query.bias_push);
            float* own_terms = work.terms.row(query.entry);
            if (lane() == 0) own_terms[SQUARE_PUSH] = square_push, own_terms[BIAS_PUSH] = bias_push;
        }
    }
    report(&work.totals[LOSS], loss);
    report(&work.totals[VIOLATORS], violators);
}
