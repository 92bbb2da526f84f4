// Computes an edge model's pushes in one kernel, so that no query, score or gradient passes through global memory.
// `fits_tiles` in cuda.py says which models it serves.
//
// A block keeps a tile of queries in shared memory, and loads each tile of their negatives twice: for the softmax's
// sum, and then for the pushes. A warp has eight rows of a tile. While scores are computed, four lanes share each of its
// queries; at other times a lane has its own quads of all eight rows.
#include "edge_model.cuh"

constexpr int TILE = 32, WARP_ROWS = 8, QUERY_LANES = LANES / WARP_ROWS;
constexpr int TURNS = 2;  // the most quads of a row that a lane has
constexpr int FACTOR_QUADS = TILE / 4 + 1;  // odd, so that a column lies in many banks

struct Job {
    int band;  // edges that a chunk has room for
    int drawn;
    int64 first_turn;
    int64 key;
    Array<double> totals;
};

#define EACH_ROW(row) _Pragma("unroll") for (int row = 0; row < WARP_ROWS; row++)
#define EACH_TURN(turn, q) \
    _Pragma("unroll") for (int turn = 0, q = lane(); turn < TURNS; turn++, q += LANES) if (q < tiles.count)

// The layout of a block's shared memory. `_shared_bytes` in cuda.py must match it.
struct Tiles {
    const int count, stride;  // quads in a row; quads from row to row, odd to avoid bank conflicts
    const int first;  // of this warp's rows
    float4 *const queries, *const negatives;
    float4* const factors;  // by query: the pushes on its scores
    float4** const sums;  // by negative: where its pushes go, if anywhere
    int* const nodes;

    INLINE Tiles(float4* start, int floats)
        : count((floats + 3) / 4), stride(count | 1), first(threadIdx.x / LANES * WARP_ROWS), queries(start),
          negatives(queries + TILE * stride), factors(negatives + TILE * stride),
          sums(reinterpret_cast<float4**>(factors + TILE * FACTOR_QUADS)), nodes(reinterpret_cast<int*>(sums + TILE)) {}

    INLINE float4* query(int row) const { return queries + row * stride; }
    INLINE float4* negative(int row) const { return negatives + row * stride; }
};

// One side of a chunk.
struct Side {
    const Settings& settings;
    const Job& job;
    const int end;  // of the answers
    const int64* const group;
    const int *const query_nodes, *const answers, *const relations;
    const float* const weights;
    const int edges, from_batch;
    const uint64 key;

    INLINE Side(const Settings& settings, const Chunks& chunks, const Job& job, int64 index)
        : settings(settings), job(job), end(index % 2), group(chunks.groups.row(index / 2)),
          query_nodes(chunks.ends.row(index / 2) + (1 - end) * job.band), answers(chunks.ends.row(index / 2) + end * job.band),
          relations(chunks.ends.row(index / 2) + 2 * job.band), weights(chunks.weights.row(index / 2)),
          edges(int(group[EDGES])), from_batch(settings.from_batch ? edges : 0),
          key(bits(job.key, 2 * job.first_turn + index)) {}

    INLINE int columns() const { return from_batch + job.drawn; }
    INLINE int relation_row(int place) const { return 2 * relations[place] + 1 - end; }

    INLINE int negative(int column) const {
        if (column < from_batch) return answers[column];
        return column < columns() ? drawn_node(settings, group, end, key, column - from_batch) : int(IDLE);
    }
};

INLINE float4* sum_of_node(const Parameters& parameters, const Pushes& sums, int node) {
    if (node >= parameters.entities.fixed_rows) return own_sum_for(sums.nodes, node, 0);
    return node != IDLE && sums.fixed.keys.length ? own_sum_for(sums.fixed, node, 0) : nullptr;
}

// Fills a warp's queries, and gives each one's lanes its products with its answer and with its own node.
INLINE float2 enter_queries(const Tiles& tiles, const Parameters& parameters, const Side& side, int first_place) {
    const Rows& table = parameters.entities.rows;
    float2 own = {0, 0};
    for (int row = 0; row < WARP_ROWS; row++) {
        const int place = first_place + row;
        float4 *const query = tiles.query(tiles.first + row), *const x = tiles.negative(tiles.first + row);
        if (place >= side.edges) {
            EACH_LANE(q, tiles.count) query[q] = splat(0);
            continue;
        }
        EACH_LANE(q, tiles.count) x[q] = read(table.values, side.query_nodes[place], q);
        const int kind = int(parameters.operators[side.relations[place]]);
        const float4* relation = kind ? quads(parameters.relations.values, side.relation_row(place)) : nullptr;
        operate<false>(kind, relation, x, query, table.floats, tiles.count);
        float with_answer = 0;
        EACH_LANE(q, tiles.count) with_answer += dot(query[q], read(table.values, side.answers[place], q));
        const float2 products = {warp_sum(with_answer), warp_dot(query, x, tiles.count)};
        if (lane() / QUERY_LANES == row) own = products;
    }
    return own;
}

// Brings a tile of negatives into shared memory, and finds their slots in `sums` unless that is null. Then it gives
// each lane the scores of its query with every fourth negative.
INLINE void score_tile(
    const Tiles& tiles, const Parameters& parameters, const Side& side, const Pushes* sums, int first_column,
    float (&scores)[WARP_ROWS]
) {
    __syncthreads();
    if (lane() < WARP_ROWS) {
        const int node = tiles.nodes[tiles.first + lane()] = side.negative(first_column + tiles.first + lane());
        if (sums) tiles.sums[tiles.first + lane()] = sum_of_node(parameters, *sums, node);
    }
    __syncwarp();
    EACH_LANE(q, tiles.count) EACH_ROW(row) {
        const int node = tiles.nodes[tiles.first + row];
        tiles.negative(tiles.first + row)[q] = node == IDLE ? splat(0) : read(parameters.entities.rows.values, node, q);
    }
    __syncthreads();
    const float4 *const query = tiles.query(threadIdx.x / QUERY_LANES), *const first = tiles.negative(lane() % QUERY_LANES);
    EACH_ROW(turn) scores[turn] = 0;
#pragma unroll 1
    for (int q = 0; q < tiles.count; q++) {
        const float4 a = query[q];
        EACH_ROW(turn) {
            const float4 b = first[turn * QUERY_LANES * tiles.stride + q];
            scores[turn] = fmaf(a.x, b.x, fmaf(a.y, b.y, fmaf(a.z, b.z, fmaf(a.w, b.w, scores[turn]))));
        }
    }
}

INLINE void push_queries(const Tiles& tiles, float4 (&pushes)[TURNS][WARP_ROWS]) {
    EACH_TURN(turn, q) {
#pragma unroll 1
        for (int four = 0; four < TILE / 4; four++) {
            const float4* const rows = tiles.negative(4 * four) + q;
            const float4 a = rows[0], b = rows[tiles.stride], c = rows[2 * tiles.stride], d = rows[3 * tiles.stride];
            EACH_ROW(row) {
                const float4 by = tiles.factors[(tiles.first + row) * FACTOR_QUADS + four];
                pushes[turn][row] = pushes[turn][row] + a * by.x + b * by.y + c * by.z + d * by.w;
            }
        }
    }
}

INLINE void push_negatives(const Tiles& tiles) {
    EACH_LANE(q, tiles.count) {
        float4 pushes[WARP_ROWS] = {};
#pragma unroll 1
        for (int number = 0; number < TILE; number++) {
            const float4* const factors = tiles.factors + number * FACTOR_QUADS + tiles.first / 4;
            const float4 query = tiles.query(number)[q], a = factors[0], b = factors[1];
            const float by[WARP_ROWS] = {a.x, a.y, a.z, a.w, b.x, b.y, b.z, b.w};
            EACH_ROW(row) pushes[row] += query * by[row];
        }
        EACH_ROW(row) if (float4* const to = tiles.sums[tiles.first + row]) add_atomically(to + q, pushes[row]);
    }
}

// Turns the pushes on a query, and on its scores with its answer and its own node, into pushes on its edge's rows.
INLINE void push_edge(
    const Tiles& tiles, const Parameters& parameters, const Pushes& sums, const Side& side, int place, int row,
    float on_answer, float on_own, double& penalty
) {
    const Rows& table = parameters.entities.rows;
    const int kind = int(parameters.operators[side.relations[place]]), query_node = side.query_nodes[place], answer = side.answers[place];
    const float n3 = side.settings.n3 * side.weights[place];
    const float4* relation = kind ? quads(parameters.relations.values, side.relation_row(place)) : nullptr;
    float4* claimed = lane() < 2 ? sum_of_node(parameters, sums, lane() ? answer : query_node) : nullptr;
    if (lane() == 2 && kind) claimed = own_sum_for(sums.relations, side.relation_row(place), 1);
    float4 *const to_x = shared_by(claimed, 0), *const to_y = shared_by(claimed, 1), *const to_relation = shared_by(claimed, 2);
    float4* const push = tiles.negative(row);
    EACH_LANE(q, tiles.count) {
        const float4 x = read(table.values, query_node, q), y = read(table.values, answer, q), query = tiles.query(row)[q];
        push[q] += y * on_answer + x * on_own;
        float4 for_x = operate_backward<false>(kind, relation, x, push, to_relation, q, table.floats, tiles.count);
        float4 for_y = query * on_answer;
        if (n3 > 0) for_x += penalize_cubes(kind, x, n3, penalty), for_y += penalize_cubes(kind, y, n3, penalty);
        if (n3 > 0 && N3_BITS >> kind & 1) add_atomically(to_relation + q, penalize_cubes(kind, relation[q], n3, penalty));
        if (to_x) add_atomically(to_x + q, for_x + query * on_own);
        if (to_y) add_atomically(to_y + q, for_y);
    }
}

// A block for each tile of each side.
extern "C" __global__ void __launch_bounds__(TILE * QUERY_LANES, 2) train_tiles(
    Parameters parameters, Settings settings, Chunks chunks, Job job, Pushes sums
) {
    extern __shared__ float4 memory[];
    const Tiles tiles(memory, parameters.entities.rows.floats);
    const int side_tiles = (job.band + TILE - 1) / TILE, first_place = blockIdx.x % side_tiles * TILE;
    const Side side(settings, chunks, job, blockIdx.x / side_tiles);
    if (first_place >= side.edges) return;

    const int own_row = threadIdx.x / QUERY_LANES, part = lane() % QUERY_LANES, place = first_place + own_row;
    const bool is_edge = place < side.edges;
    const float2 paired = enter_queries(tiles, parameters, side, first_place + tiles.first);
    QueryLoss<QUERY_LANES> terms = {settings, paired.x, is_edge ? side.weights[place] : 0, is_edge ? side.answers[place] : 0};
    const int own_node = is_edge && part == 0 && faces_own_node(settings, side.group) ? side.query_nodes[place] : int(IDLE);
    float scores[WARP_ROWS];
    terms.see(own_node, paired.y, true);
    for (int column = 0; column < side.columns(); column += TILE) {
        score_tile(tiles, parameters, side, nullptr, column, scores);
        EACH_ROW(turn) terms.see(tiles.nodes[turn * QUERY_LANES + part], scores[turn], false);
    }
    terms.reduce();

    float4 pushes[TURNS][WARP_ROWS] = {};
    float* const factors = reinterpret_cast<float*>(tiles.factors + own_row * FACTOR_QUADS);
    for (int column = 0; column < side.columns(); column += TILE) {
        score_tile(tiles, parameters, side, &sums, column, scores);
        EACH_ROW(turn) {
            const int at = turn * QUERY_LANES + part;
            factors[at] = terms.counts(tiles.nodes[at]) ? terms.push_on(scores[turn], false) : 0;
        }
        __syncthreads();
        push_queries(tiles, pushes);
        push_negatives(tiles);
    }

    double loss = 0, violators = 0, penalty = 0;
    const float on_own = terms.counts(own_node) ? terms.push_on(paired.y, true) : 0;
    const float on_answer = terms.finish(loss, violators);
    __syncthreads();
    EACH_TURN(turn, q) EACH_ROW(row) tiles.negative(tiles.first + row)[q] = pushes[turn][row];
    for (int row = 0; row < min(WARP_ROWS, side.edges - first_place - tiles.first); row++) {
        const int at = tiles.first + row, owner = row * QUERY_LANES;
        const float its_answer = __shfl_sync(ALL_LANES, on_answer, owner), its_own = __shfl_sync(ALL_LANES, on_own, owner);
        push_edge(tiles, parameters, sums, side, first_place + at, at, its_answer, its_own, penalty);
    }
    report(&job.totals[LOSS], loss);
    report(&job.totals[PENALTY], penalty);
    report(&job.totals[VIOLATORS], violators);
}
