// What a relation does to a vector, forward and backward, and the N3 penalty, as in cpu/operators.py.
// A quad holds two complex numbers.
#include "array.cuh"

enum Operator { NONE, TRANSLATION, DIAGONAL, COMPLEX_DIAGONAL, ROTATION, LINEAR, AFFINE };
constexpr float TINY = 1e-20f;  // keeps the padding's zeros from becoming NaN

INLINE float4 reals(float4 a) { return make_float4(a.x, a.x, a.z, a.z); }
INLINE float4 imaginaries(float4 a) { return make_float4(a.y, a.y, a.w, a.w); }
INLINE float4 times_i(float4 a) { return make_float4(-a.y, a.x, -a.w, a.z); }
INLINE float4 product(float4 a, float4 b) { return a * reals(b) + times_i(a) * imaginaries(b); }
INLINE float4 conjugate_product(float4 a, float4 b) { return a * reals(b) - times_i(a) * imaginaries(b); }
INLINE float4 moduli(float4 a) { return root(reals(a * a) + imaginaries(a * a) + splat(TINY)); }

INLINE void operate(int kind, const float4* relation, const float4* x, float4* out, int floats, int count) {
    if (kind >= LINEAR) {
        for (int first = 0; first < 4 * count; first += 4) {
            float parts[4] = {};
#pragma unroll
            for (int i = 0; i < 4; i++) {
                if (first + i < floats)
                    EACH_LANE(q, count) parts[i] += dot(relation[(1ll + first + i) * count + q], x[q]);
            }
            const float sum = warp_sums(parts);
            if (lane() % 8 == 0) reinterpret_cast<float*>(out)[first + lane() / 8] = sum;
        }
        __syncwarp();
        if (kind == AFFINE) EACH_LANE(q, count) out[q] += relation[q];
        return;
    }
    EACH_LANE(q, count) {
        const float4 values = x[q], vector = kind == NONE ? splat(0) : relation[q];
        out[q] = kind <= TRANSLATION ? values + vector
                 : kind == DIAGONAL  ? values * vector
                                     : product(values, kind == ROTATION ? vector / moduli(vector) : vector);
    }
}

// Given a push on the result: adds the relation's to its sum, and returns that on quad q of x.
// A matrix reads all of the push, so the warp must have passed a barrier since writing it.
INLINE float4 operate_backward(
    int kind, const float4* relation, float4 x, const float4* push, float4* to_relation, int q, int floats, int count
) {
    const float4 pushed = push[q];
    float4 for_x = pushed, for_relation = pushed;
    if (kind >= LINEAR) {
        for_x = splat(0);
        for (int i = 0; i < floats; i++) {
            const float factor = reinterpret_cast<const float*>(push)[i];
            for_x += relation[(1ll + i) * count + q] * factor;
            add_atomically(to_relation + (1ll + i) * count + q, x * factor);
        }
    } else if (kind == DIAGONAL) {
        for_x = pushed * relation[q], for_relation = pushed * x;
    } else if (kind >= COMPLEX_DIAGONAL) {
        float4 vector = relation[q];
        for_relation = conjugate_product(pushed, x);
        if (kind == ROTATION) {  // only the part along the circle moves the result
            const float4 lengths = moduli(vector);
            vector = vector / lengths;
            for_relation = times_i(vector) * imaginaries(conjugate_product(for_relation, vector)) / lengths;
        }
        for_x = conjugate_product(pushed, vector);
    }
    if (kind != NONE && kind != LINEAR) add_atomically(to_relation + q, for_relation);
    return for_x;
}

// N3: adds the weighted cubed moduli to `penalty`, and returns their push.
INLINE float4 penalize_cubes(int kind, float4 x, float weight, double& penalty) {
    const bool is_complex = kind == COMPLEX_DIAGONAL || kind == ROTATION;
    const float4 scaled = x * (is_complex ? moduli(x) : make_float4(fabsf(x.x), fabsf(x.y), fabsf(x.z), fabsf(x.w)));
    penalty += weight * dot(scaled, x);
    return scaled * (-3 * weight);
}
