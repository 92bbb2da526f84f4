// What the edge models' kernels share: the structs that cuda.py passes to them, and one query's loss.
// cpu/__init__.py defines the terms: chunk, side, query, answer and push. A quad is four floats.
#include "operators.cuh"
#include "rows.cuh"

enum Comparator { DOT, COS, L2, SQUARED_L2 };
enum Loss { RANKING, LOGISTIC, SOFTMAX };
enum Total { LOSS, PENALTY, VIOLATORS };
enum Column { EDGES = 1, TYPE = 3, FIRST_ROW = 5, ROWS = 7 };  // of Chunks.groups; see cpu/chunks.py
enum { IDLE = -1 };  // in place of a node: nothing is here
constexpr int ALL = -1;  // as a number of negatives
[[maybe_unused]] constexpr float MASKED = -1e30f;  // the score of a negative that does not count

// Settings, Entities and Parameters are explained in cpu/parameters.py.
struct Settings {
    int comparator;
    bool bias;
    int loss;
    float margin;
    float self_discount;
    float n3;
    int negatives;
    bool from_batch;
    bool self_negative;
    bool reciprocal;
    float relation_loss;
    float dura;
};

struct Chunks {
    Array<int> ends;  // by chunk: its sources, its targets, its relations
    Array<float> weights;
    Array<int64> groups;
};

struct Entities {
    Rows rows;
    Array<int64> bag_offsets;
    Array<int> bag_members;
    int fixed_rows;
};

struct Parameters {
    Entities entities;
    Rows relations;
    Array<int64> operators;
    Rows shifts;
};

struct Pushes {
    Sums nodes;
    Sums fixed;  // for the rows below Entities.fixed_rows; if it has no keys, their pushes are dropped
    Sums relations;
    Sums shifts;
};

// What the kernels around the matrix products pass to each other. Each vector on one side of a chunk has an entry.
// Those come in bands: the queries, the queries' own nodes, their answers, and then the drawn negatives.
enum Band { QUERIES, OWN_NODES, ANSWERS, DRAWN };
enum Term { SQUARE, BIAS, SQUARE_PUSH, BIAS_PUSH };
struct Workspace {
    int band;  // entries in each of the first three bands
    int entries;  // in a side
    int first_shared;  // the first entry that is scored against every query
    int kept;  // entries whose inputs are kept
    Array<int> ids;  // by entry: its node, or IDLE
    Array<float> inputs;  // its vector before the operator and the comparator
    Array<float> vectors;  // and its vector after them
    Array<float> pushes;
    Array<float> terms;
    Array<float> scores;  // by query: its products with the shared entries, and then their pushes
    Array<float> paired;  // by query: the pushes on its products with its own node and its answer
    Array<float> added;  // by query, with relation prediction or DURA: their pushes on its own node and on its answer
    Array<double> totals;
};

INLINE bool has_terms(const Settings& settings) { return settings.bias || settings.comparator != DOT; }

INLINE int drawn_node(const Settings& settings, const int64* group, int end, uint64 key, int place) {
    const int64 first = group[FIRST_ROW + end], rows = group[ROWS + end];
    if (settings.negatives == ALL) return place < rows ? int(first + place) : int(IDLE);
    return int(first + below(bits(key, place), rows));
}

INLINE bool faces_own_node(const Settings& settings, const int64* group) {
    return settings.self_negative && group[TYPE] == group[TYPE + 1];
}

// One query's loss and its pushes on the scores, as in cpu/scores.py. WIDTH lanes divide the negatives among them. Each
// lane calls `see` for its negatives, then `reduce`, then `push_on` for them again, and then `finish`. The whole warp
// must call `reduce` and `finish` together.
template <int WIDTH>
struct QueryLoss {
    const Settings& settings;
    const float positive, weight;
    const int true_node;
    const float bar = positive - settings.margin;
    float highest = bar, whole = 0;  // the largest logit so far, and the softmax's sum relative to it
    float each = weight;  // a negative's weight
    float value = 0, on_positive = 0;  // this lane's shares
    int negatives = 0, above = 0;

    INLINE bool counts(int node) const { return node != IDLE && node != true_node; }

    INLINE float logit(float score, bool is_own) const { return is_own ? score - settings.self_discount : score; }

    // The score of a node that does not count may be anything.
    INLINE void see(int node, float score, bool is_own) {
        if (!counts(node)) score = MASKED;
        negatives += node != IDLE, above += score > positive;
        const float term = logit(score, is_own);
        if (term > highest) whole *= __expf(highest - term), highest = term;
        whole += __expf(term - highest);
    }

    INLINE void reduce() {
        if (settings.loss == SOFTMAX) {
            const float top = warp_max<WIDTH>(highest);
            whole = warp_sum<WIDTH>(whole * __expf(highest - top)) + __expf(bar - top);
            highest = top, each = weight / whole;
        } else if (settings.loss == LOGISTIC) {
            each = weight / max(warp_sum<WIDTH>(negatives), 1);
        }
    }

    // Returns the push on a negative's score. Call it only for a node that `counts`.
    INLINE float push_on(float score, bool is_own) {
        float push = 0;
        if (settings.loss == SOFTMAX) {
            push = __expf(logit(score, is_own) - highest) * each;
        } else if (settings.loss == LOGISTIC) {
            push = sigmoid(score + settings.margin) * each;
            value += softplus(score + settings.margin) * each;
        } else if (!(score <= bar)) {
            push = each, value += (score - bar) * each;
        }
        on_positive += push;
        return -push;
    }

    // Adds this lane's shares of two totals, and returns the push on the positive score.
    INLINE float finish(double& loss, double& violators) {
        const bool is_first = lane() % WIDTH == 0;
        if (is_first && settings.loss == SOFTMAX) value = (logf(whole) + highest - bar) * weight;
        if (is_first && settings.loss == LOGISTIC) value += softplus(-positive - settings.margin) * weight;
        loss += value, violators += weight > 0 ? above : 0;
        return settings.loss == LOGISTIC ? sigmoid(-positive - settings.margin) * weight : warp_sum<WIDTH>(on_positive);
    }
};
