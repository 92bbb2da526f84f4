// One query's loss and its pushes on the scores, as in methods/edges/cpu/scores.py. WIDTH lanes share out the negatives, and go through
// them twice: first to `see` each, and after `settle` to ask the `push_on` each. The whole warp settles and finishes.
#include "edge_model.cuh"

enum Loss { RANKING, LOGISTIC, SOFTMAX };
constexpr float MASKED = -1e30f;

template <int WIDTH>
struct QueryLoss {
    const Settings& settings;
    const float positive, weight;
    const int true_node;
    const float bar = positive - settings.margin;
    float highest = bar, whole = 0;  // the softmax's sum follows its highest term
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

    INLINE void settle() {
        if (settings.loss == SOFTMAX) {
            const float top = warp_max<WIDTH>(highest);
            whole = warp_sum<WIDTH>(whole * __expf(highest - top)) + __expf(bar - top);
            highest = top, each = weight / whole;
        } else if (settings.loss == LOGISTIC) {
            each = weight / max(warp_sum<WIDTH>(negatives), 1);
        }
    }

    // Of a node that counts.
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
