// The relation operators' forward and backward passes, and the N3 penalty, as in cpu/operators.py.
// A quad holds two complex numbers. backends/cuda/source.py generates "operator_table" from options/operators.py.
#include "array.cuh"
#include "operator_table"

constexpr float TINY = 1e-20f;  // keeps the padding's zeros from becoming NaN

INLINE float4 reals(float4 a) { return make_float4(a.x, a.x, a.z, a.z); }
INLINE float4 imaginaries(float4 a) { return make_float4(a.y, a.y, a.w, a.w); }
INLINE float4 times_i(float4 a) { return make_float4(-a.y, a.x, -a.w, a.z); }
INLINE float4 product(float4 a, float4 b) { return a * reals(b) + times_i(a) * imaginaries(b); }
INLINE float4 conjugate_product(float4 a, float4 b) { return a * reals(b) - times_i(a) * imaginaries(b); }
INLINE float4 moduli(float4 a) { return root(reals(a * a) + imaginaries(a * a) + splat(TINY)); }

// A forward function fills `out`. A backward one adds the relation's push to `to`, and returns that on quad q of x.
// A matrix reads all of the push, so the warp must have passed a barrier since writing it.
#define FORWARD(name) INLINE void forward_##name(const float4* r, const float4* x, float4* out, int floats, int count)
#define BACKWARD(name) \
    INLINE float4 backward_##name(const float4* r, float4 x, const float4* push, float4* to, int q, int floats, int count)

FORWARD(none) { EACH_LANE(q, count) out[q] = x[q]; }
BACKWARD(none) { return push[q]; }

FORWARD(translation) { EACH_LANE(q, count) out[q] = x[q] + r[q]; }
BACKWARD(translation) { return add_atomically(to + q, push[q]), push[q]; }

FORWARD(diagonal) { EACH_LANE(q, count) out[q] = x[q] * r[q]; }
BACKWARD(diagonal) { return add_atomically(to + q, push[q] * x), push[q] * r[q]; }

FORWARD(complex_diagonal) { EACH_LANE(q, count) out[q] = product(x[q], r[q]); }
BACKWARD(complex_diagonal) {
    add_atomically(to + q, conjugate_product(push[q], x));
    return conjugate_product(push[q], r[q]);
}

FORWARD(rotation) { EACH_LANE(q, count) out[q] = product(x[q], r[q] / moduli(r[q])); }
BACKWARD(rotation) {  // only the part along the circle moves the result
    const float4 lengths = moduli(r[q]), unit = r[q] / lengths, whole = conjugate_product(push[q], x);
    add_atomically(to + q, times_i(unit) * imaginaries(conjugate_product(whole, unit)) / lengths);
    return conjugate_product(push[q], unit);
}

FORWARD(linear) {
    for (int first = 0; first < 4 * count; first += 4) {
        float parts[4] = {};
#pragma unroll
        for (int i = 0; i < 4; i++) {
            if (first + i < floats) EACH_LANE(q, count) parts[i] += dot(r[(1ll + first + i) * count + q], x[q]);
        }
        const float sum = warp_sums(parts);
        if (lane() % 8 == 0) reinterpret_cast<float*>(out)[first + lane() / 8] = sum;
    }
    __syncwarp();
}
BACKWARD(linear) {
    float4 for_x = splat(0);
    for (int i = 0; i < floats; i++) {
        const float factor = reinterpret_cast<const float*>(push)[i];
        for_x += r[(1ll + i) * count + q] * factor;
        add_atomically(to + (1ll + i) * count + q, x * factor);
    }
    return for_x;
}

FORWARD(affine) {
    forward_linear(r, x, out, floats, count);
    EACH_LANE(q, count) out[q] += r[q];
}
BACKWARD(affine) { return add_atomically(to + q, push[q]), backward_linear(r, x, push, to, q, floats, count); }

// Without MATRICES, those operators are left out of the code.
template <bool MATRICES = true>
INLINE void operate(int kind, const float4* r, const float4* x, float4* out, int floats, int count) {
#define CASE(number, name) if ((MATRICES || !(MATRIX_BITS >> number & 1)) && kind == number) \
    forward_##name(r, x, out, floats, count);
    EACH_OPERATOR(CASE)
#undef CASE
}

template <bool MATRICES = true>
INLINE float4 operate_backward(
    int kind, const float4* r, float4 x, const float4* push, float4* to, int q, int floats, int count
) {
#define CASE(number, name) if ((MATRICES || !(MATRIX_BITS >> number & 1)) && kind == number) \
    return backward_##name(r, x, push, to, q, floats, count);
    EACH_OPERATOR(CASE)
#undef CASE
    return splat(0);
}

// N3: adds the weighted cubed moduli to `penalty`, and returns their push.
INLINE float4 penalize_cubes(int kind, float4 x, float weight, double& penalty) {
    const bool is_complex = COMPLEX_BITS >> kind & 1;
    const float4 scaled = x * (is_complex ? moduli(x) : make_float4(fabsf(x.x), fabsf(x.y), fabsf(x.z), fabsf(x.w)));
    penalty += weight * dot(scaled, x);
    return scaled * (-3 * weight);
}
