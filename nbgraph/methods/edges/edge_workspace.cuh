// What passes between the kernels around an edge model's matrix products. Each side of a chunk has the same entries:
// a band of queries, one of the queries' own nodes, one of their answers, and then the drawn negatives.
#include "edge_model.cuh"

enum Band { QUERIES, OWN_NODES, ANSWERS, DRAWN };
enum Term { SQUARE, BIAS, SQUARE_PUSH, BIAS_PUSH };

struct Workspace {
    int band;  // entries in one
    int entries;  // in a side
    int first_shared;  // the first entry that is scored against every query
    int kept;  // entries whose inputs are kept
    Array<int> ids;  // by entry: its node, or IDLE
    Array<float> inputs;  // its vector before the operator and the comparator
    Array<float> vectors;  // and after
    Array<float> pushes;
    Array<float> terms;
    Array<float> scores;  // by query: its products with the shared entries, and then their pushes
    Array<float> paired;  // by query: the pushes on its products with its own node and its answer
    Array<float> added;  // by query, if there are further terms: their pushes on its own node and on its answer
    Array<double> totals;
};

INLINE bool has_terms(const Settings& settings) { return settings.bias || settings.comparator != DOT; }
