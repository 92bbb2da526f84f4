// The kernels before and after an edge model's matrix products: `enter` makes each entry's vector from the table's rows,
// and `push_back` carries the pushes on those vectors back to the rows. One warp for each entry. No row is updated here:
// pushes are summed by row, so that a hub takes one step a launch.
#include "edge_model.cuh"

struct Entry {
    int64 side_index, chunk, index;
    const int64* group;
    int side, band, place, end;  // `side` is the answers' end, and `end` that of this entry's node
    int relation_row, either, applied;  // `either` is the relation's operator; `applied` is NONE unless it acts on this entry
    float4* input;  // or null if it is not kept

    INLINE Entry(
        int64 index, const Parameters& parameters, const Settings& settings, const Chunks& chunks, const Workspace& work
    )
        : side_index(index / work.entries),
          chunk(side_index / 2),
          index(index),
          group(chunks.groups.row(chunk)),
          side(side_index % 2) {
        const int number = int(index - side_index * work.entries);
        band = min(number / work.band, int(DRAWN)), place = number - band * work.band;
        end = band >= ANSWERS ? side : 1 - side;
        const int relation =
            chunks.ends.row(chunk)[2 * work.band + (band == DRAWN || place >= group[EDGES] ? 0 : place)];
        relation_row = settings.reciprocal ? 2 * relation + 1 - side : relation;
        either = int(parameters.operators[relation]);
        applied = (band == QUERIES) == (settings.reciprocal || side == 0) ? either : NONE;
        input = number < work.kept ? quads(work.inputs, side_index * work.kept + number) : nullptr;
    }
};

// The table rows that a node's vector is the mean of: a bag's features, or else the node's own row.
struct Bag {
    const int* members = nullptr;
    int node, size = 1;

    INLINE Bag(const Entities& entities, int node) : node(node) {
        if (node + 1ll < entities.bag_offsets.length && entities.bag_offsets[node + 1ll] > entities.bag_offsets[node]) {
            members = &entities.bag_members[entities.bag_offsets[node]];
            size = int(entities.bag_offsets[node + 1ll] - entities.bag_offsets[node]);
        }
    }

    INLINE int operator[](int member) const { return members ? members[member] : node; }
};

INLINE int node_of(const Entry& entry, const Settings& settings, const Chunks& chunks, int band, uint64 key) {
    const int64* group = entry.group;
    if (entry.band == DRAWN) return drawn_node(settings, group, entry.end, key, entry.place);
    const bool is_wanted = entry.band != OWN_NODES || faces_own_node(settings, group);
    return is_wanted && entry.place < group[EDGES] ? chunks.ends.row(entry.chunk)[entry.end * band + entry.place] : int(IDLE);
}

// Records a vector's terms, sets its bias float to zero, and for a cosine scales it to length 1.
INLINE void prepare(const Settings& settings, float4* vector, float4* terms, int count) {
    float bias = 0;
    if (settings.bias && lane() == 0) bias = vector->x, vector->x = 0;
    const float square = settings.comparator == DOT ? 0 : warp_dot(vector, vector, count) + TINY;
    if (settings.comparator == COS) EACH_LANE(q, count) vector[q] = vector[q] * rsqrtf(square);
    if (lane() == 0) *terms = make_float4(square, bias, 0, 0);
}

INLINE void prepare_backward(
    const Settings& settings, const float4* vector, const float* terms, float4* push, int count
) {
    if (settings.comparator == COS) {
        const float along = warp_dot(push, vector, count);
        EACH_LANE(q, count) push[q] = (push[q] - vector[q] * along) * rsqrtf(terms[SQUARE]);
    } else if (settings.comparator != DOT) {
        EACH_LANE(q, count) push[q] += vector[q] * (2 * terms[SQUARE_PUSH]);
    }
    if (settings.bias && lane() == 0) push->x = terms[BIAS_PUSH];
}

// An idle entry keeps a stale vector. That is harmless, since it is only multiplied by pushes of zero.
extern "C" __global__ void enter(
    Parameters parameters, Settings settings, Chunks chunks, Workspace work, int64 first_turn, int64 key
) {
    const Rows& table = parameters.entities.rows;
    const int count = quad_count(table.values);
    EACH_WARP(index, 2 * chunks.groups.length * work.entries) {
        const Entry entry(index, parameters, settings, chunks, work);
        const int node = node_of(entry, settings, chunks, work.band, bits(key, 2 * first_turn + entry.side_index));
        if (lane() == 0) work.ids[index] = node;
        if (node == IDLE) continue;
        float4 *vector = quads(work.vectors, index), *gathered = entry.input ? entry.input : vector;
        const Bag bag(parameters.entities, node);
        EACH_LANE(q, count) {
            float4 sum = read(table.values, bag[0], q);
            for (int member = 1; member < bag.size; member++) sum += read(table.values, bag[member], q);
            if (bag.size > 1) sum = sum * (1.f / bag.size);
            if (parameters.shifts.values.length)
                sum += quads(parameters.shifts.values, entry.group[TYPE + entry.end])[q];
            gathered[q] = sum;
        }
        if (entry.input) {
            const float4* relation = entry.applied ? quads(parameters.relations.values, entry.relation_row) : nullptr;
            operate(entry.applied, relation, entry.input, vector, table.floats, count);
        }
        if (has_terms(settings)) prepare(settings, vector, quads(work.terms, index), count);
    }
}

// Adds what the matrix products leave out: each query's products with its own node and with its answer.
INLINE void push_pairs(const Entry& entry, const Settings& settings, const Workspace& work, float4* push, int count) {
    const int64 query = entry.index - entry.band * work.band;
    const float* factors = work.paired.row(entry.side_index * work.band + entry.place) - OWN_NODES;
    const float4* queries = quads(work.vectors, query);
    const int64 band = int64(work.band) * count;
    EACH_LANE(q, count) {
        if (entry.band == QUERIES) {
            push[q] +=
                queries[OWN_NODES * band + q] * factors[OWN_NODES] + queries[ANSWERS * band + q] * factors[ANSWERS];
        } else {
            push[q] =
                (entry.band == ANSWERS && settings.from_batch ? push[q] : splat(0)) + queries[q] * factors[entry.band];
        }
    }
}

// Carries a push back through the operator and adds N3. The result overwrites the entry's input.
INLINE void push_through(
    const Entry& entry, const Parameters& parameters, const Pushes& sums, const float4* push, float n3, double& penalty
) {
    const int count = quad_count(parameters.entities.rows.values), floats = parameters.entities.rows.floats;
    const bool is_query = entry.band == QUERIES, has_relation = entry.applied || (is_query && entry.either);
    const bool weighs_relation = is_query && (N3_BITS >> entry.either & 1);
    const float4* relation = has_relation ? quads(parameters.relations.values, entry.relation_row) : nullptr;
    float4* to_relation = has_relation ? sum_for(sums.relations, entry.relation_row, is_query) : nullptr;
    if (MATRIX_BITS >> entry.applied & 1) __syncwarp();
    EACH_LANE(q, count) {
        const float4 x = entry.input[q];
        float4 for_x = operate_backward(entry.applied, relation, x, push, to_relation, q, floats, count);
        if (n3 > 0) for_x += penalize_cubes(entry.either, x, n3, penalty);
        if (n3 > 0 && weighs_relation)
            add_atomically(to_relation + q, penalize_cubes(entry.either, relation[q], n3, penalty));
        entry.input[q] = for_x;
    }
}

extern "C" __global__ void push_back(Parameters parameters, Settings settings, Chunks chunks, Workspace work, Pushes sums) {
    const Entities& entities = parameters.entities;
    const int count = quad_count(entities.rows.values);
    double penalty = 0;
    EACH_WARP(index, 2 * chunks.groups.length * work.entries) {
        if (work.ids[index] == IDLE) continue;
        const Entry entry(index, parameters, settings, chunks, work);
        float4* push = quads(work.pushes, index);
        if (entry.band != DRAWN) push_pairs(entry, settings, work, push, count);
        if (has_terms(settings))
            prepare_backward(settings, quads(work.vectors, index), work.terms.row(index), push, count);
        if (entry.input) {
            const bool is_end = entry.band == QUERIES || entry.band == ANSWERS;
            const float n3 = is_end ? settings.n3 * chunks.weights.row(entry.chunk)[entry.place] : 0;
            push_through(entry, parameters, sums, push, n3, penalty);
            push = entry.input;
            if (is_end && work.added.length) {
                const float4* added = quads(work.added, 2 * (entry.side_index * work.band + entry.place) + entry.band / 2);
                EACH_LANE(q, count) push[q] += added[q];
            }
        }
        if (parameters.shifts.values.length) {
            float4* to =
                sum_for(sums.shifts, int(entry.group[TYPE + entry.end]), entry.place == 0 && entry.band % 2 == 0);
            EACH_LANE(q, count) add_atomically(to + q, push[q]);
        }
        const Bag bag(entities, work.ids[index]);
        for (int member = 0; member < bag.size; member++) {
            const bool is_fixed = bag[member] < entities.fixed_rows;
            if (is_fixed && !sums.fixed.keys.length) continue;
            float4* to = is_fixed ? sum_for(sums.fixed, bag[member], 0) : sum_for(sums.nodes, bag[member], 0);
            EACH_LANE(q, count) add_atomically(to + q, push[q] * (1.f / bag.size));
        }
    }
    report(&work.totals[PENALTY], penalty);
}
