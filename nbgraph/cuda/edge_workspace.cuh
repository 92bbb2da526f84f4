// The chunks of edges that one launch trains. Each chunk has two sides, one for each end as the answer, with the same entries:
// a band of queries, one of the queries' own nodes, one of their answers, and then the drawn negatives.
#include "operators.cuh"
#include "rows.cuh"

enum Comparator { DOT, COS, L2, SQUARED_L2 };
enum Band { QUERIES, OWN_NODES, ANSWERS, DRAWN };
enum Term { SQUARE, BIAS, SQUARE_PUSH, BIAS_PUSH };
enum Total { LOSS, PENALTY, VIOLATORS };
enum Column { EDGES = 1, TYPE = 3, FIRST_ROW = 5, ROWS = 7 };  // as in cpu/chunks.py, but a row is a chunk's
enum { IDLE = -1 };

struct Settings {
    int comparator;
    bool bias;
    int loss;
    float margin;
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
