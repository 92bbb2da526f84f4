// An edge model, and the chunks of edges that one launch trains. Each chunk has two sides, one for each end as the answer.
#include "operators.cuh"
#include "rows.cuh"

enum Comparator { DOT, COS, L2, SQUARED_L2 };
enum Total { LOSS, PENALTY, VIOLATORS };
enum Column { EDGES = 1, TYPE = 3, FIRST_ROW = 5, ROWS = 7 };  // as in methods/edges/cpu/batches.py, but a row is a chunk's
enum { IDLE = -1 };
constexpr int ALL = -1;  // as a number of negatives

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
    Sums fixed;  // of the rows that are not stepped here, if they are wanted
    Sums relations;
    Sums shifts;
};

INLINE int drawn_node(const Settings& settings, const int64* group, int end, uint64 key, int place) {
    const int64 first = group[FIRST_ROW + end], rows = group[ROWS + end];
    if (settings.negatives == ALL) return place < rows ? int(first + place) : int(IDLE);
    return int(first + below(bits(key, place), rows));
}

INLINE bool faces_own_node(const Settings& settings, const int64* group) {
    return settings.self_negative && group[TYPE] == group[TYPE + 1];
}
