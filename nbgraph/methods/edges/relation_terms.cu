// The kernels around relation prediction's matrix products, and DURA, as in cpu/relation_terms.py. One warp for each query.
// An array by query holds first all the queries whose answers are sources, since each side has its own relation rows.
#include "edge_model.cuh"

constexpr float OF_ENDS = 0.5f, OF_IMAGES = 1.5f;

INLINE int row_of(const Settings& settings, int relation, int side) {
    return settings.reciprocal ? 2 * relation + 1 - side : relation;
}

struct Edge {
    bool is_idle;
    int side, relation;
    float weight;
    const float4 *x, *y;  // the end that the operator changes, and the other
    float4 *to_x, *to_y;

    INLINE Edge(int64 task, const Settings& settings, const Chunks& chunks, const Workspace& work) {
        const int64 each = chunks.groups.length * work.band, chunk = task % each / work.band;
        const int place = int(task % work.band);
        side = int(task / each), is_idle = place >= chunks.groups.row(chunk)[EDGES];
        relation = is_idle ? 0 : chunks.ends.row(chunk)[2 * work.band + place];
        weight = chunks.weights.row(chunk)[place];
        const int64 first = (2 * chunk + side) * work.kept + place, added = 2 * ((2 * chunk + side) * work.band + place);
        const int changes_answer = !settings.reciprocal && side == 1;
        x = quads(work.inputs, first + changes_answer * ANSWERS * work.band), to_x = quads(work.added, added + changes_answer);
        y = quads(work.inputs, first + !changes_answer * ANSWERS * work.band), to_y = quads(work.added, added + !changes_answer);
    }
};

// Fills in each query's features: the row whose dot product with a relation's parameters is the edge's score.
extern "C" __global__ void make_features(
    Settings settings, Chunks chunks, Workspace work, Rows relations, Array<int64> operators, int floats, Array<float> features
) {
    const int count = quad_count(work.vectors), kind = int(operators[0]);
    EACH_WARP(task, 2 * chunks.groups.length * work.band) {
        const Edge edge(task, settings, chunks, work);
        float4* feature = quads(features, task);
        EACH_LANE(q, quad_count(features)) feature[q] = splat(0);
        __syncwarp();
        if (edge.is_idle) continue;
        EACH_LANE(q, count) operate_backward(kind, quads(relations.values, 0), edge.x[q], edge.y, feature, q, floats, count);
    }
}

// Replaces the scores by their pushes.
extern "C" __global__ void apply_softmax(Settings settings, Chunks chunks, Workspace work, int relations, Array<float> scores) {
    double penalty = 0;
    EACH_WARP(task, 2 * chunks.groups.length * work.band) {
        const Edge edge(task, settings, chunks, work);
        float *own = scores.row(task), highest = -1e30f, whole = 0;
        EACH_LANE(r, relations) highest = fmaxf(highest, own[r]);
        highest = warp_max(highest);
        EACH_LANE(r, relations) whole += __expf(own[r] - highest);
        whole = warp_sum(whole);
        const float weight = edge.is_idle ? 0 : settings.relation_loss * edge.weight;
        EACH_LANE(r, relations) {
            if (r == edge.relation) penalty += weight * (logf(whole) + highest - own[r]);
            own[r] = weight * ((r == edge.relation) - __expf(own[r] - highest) / whole);
        }
    }
    report(&work.totals[PENALTY], penalty);
}

extern "C" __global__ void push_relations(Settings settings, Chunks chunks, Array<float> pushes, Sums sums) {
    EACH_WARP(task, pushes.length) {
        const int relations = int(pushes.length / 2), row = row_of(settings, int(task % relations), int(task / relations));
        float4* to = sum_for(sums, row, int(chunks.groups.length));
        EACH_LANE(q, quad_count(pushes)) add_atomically(to + q, quads(pushes, task)[q]);
    }
}

// Carries the pushes on the features back to x and y, by applying each as if it were a relation. `unwanted` is scratch.
extern "C" __global__ void push_features(
    Settings settings, Chunks chunks, Workspace work, Array<int64> operators, int floats, Array<float> pushes, Array<float> unwanted
) {
    const int count = quad_count(work.vectors), kind = int(operators[0]);
    EACH_WARP(task, 2 * chunks.groups.length * work.band) {
        const Edge edge(task, settings, chunks, work);
        if (edge.is_idle) continue;
        operate(kind, quads(pushes, task), edge.x, edge.to_y, floats, count);
        EACH_LANE(q, count) {
            edge.to_x[q] = operate_backward(kind, quads(pushes, task), edge.x[q], edge.y, quads(unwanted, task), q, floats, count);
        }
    }
}

extern "C" __global__ void penalize_dura(
    Settings settings, Chunks chunks, Workspace work, Rows relations, Array<int64> operators, int floats, Array<float> spare, Sums sums
) {
    const int count = quad_count(work.vectors);
    double penalty = 0;
    EACH_WARP(task, 2 * chunks.groups.length * work.band) {
        const Edge edge(task, settings, chunks, work);
        if (edge.is_idle) continue;
        const int kind = int(operators[edge.relation]), row = row_of(settings, edge.relation, edge.side);
        const float weight = settings.dura * edge.weight, factor = -2 * OF_IMAGES * weight;
        const float4* own = quads(relations.values, row);
        float4 *to_own = sum_for(sums, row, 1), *image = quads(spare, 2 * task), *back = quads(spare, 2 * task + 1);
        operate(kind, own, edge.x, image, floats, count);
        EACH_LANE(q, count) {
            const float4 x = edge.x[q], y = edge.y[q], z = operate_backward(kind, own, splat(0), edge.y, to_own, q, floats, count);
            penalty += weight * (OF_ENDS * (dot(x, x) + dot(y, y)) + OF_IMAGES * (dot(image[q], image[q]) + dot(z, z)));
            image[q] = image[q] * factor, back[q] = z * factor;
        }
        __syncwarp();
        EACH_LANE(q, count) {
            const float4 earlier = settings.relation_loss ? edge.to_x[q] : splat(0);
            const float4 through = operate_backward(kind, own, edge.x[q], image, to_own, q, floats, count);
            edge.to_x[q] = earlier + through + edge.x[q] * (-2 * OF_ENDS * weight);
            operate_backward(kind, own, back[q], edge.y, to_own, q, floats, count);
        }
        __syncwarp();
        operate(kind, own, back, image, floats, count);
        EACH_LANE(q, count) {
            const float4 earlier = settings.relation_loss ? edge.to_y[q] : splat(0);
            edge.to_y[q] = earlier + image[q] + edge.y[q] * (-2 * OF_ENDS * weight);
        }
    }
    report(&work.totals[PENALTY], penalty);
}
