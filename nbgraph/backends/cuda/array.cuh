// Arrays as launch.py passes them, and helpers by which a warp works on one row.
// A row is padded with zeros to whole cache lines. A quad is four floats of it; lane l takes quads l, l + 32 and so on.

using uint8 = unsigned char;
using int64 = long long;
using uint64 = unsigned long long;

#define INLINE __device__ __forceinline__

constexpr int LANES = 32;
constexpr unsigned ALL_LANES = 0xFFFFFFFFu;

template <typename T>
struct Array {
    T* data;
    int64 length;
    int64 width;  // elements in a row

    INLINE T& operator[](int64 index) const { return data[index]; }
    INLINE T* row(int64 number) const { return data + number * width; }
};

// A number that may change between the replays of a recorded launch, and is then read from memory.
struct Varying {
    const int64* place;
    int64 fixed;

    INLINE int64 value() const { return place ? *place : fixed; }
};

INLINE int lane() { return threadIdx.x % LANES; }
INLINE int64 first_thread() { return int64(blockIdx.x) * blockDim.x + threadIdx.x; }
INLINE int64 all_threads() { return int64(gridDim.x) * blockDim.x; }

// Grid-stride loops, so that a grid of any size covers all the tasks.
#define EACH_THREAD(task, tasks) for (int64 task = first_thread(); task < (tasks); task += all_threads())
#define EACH_WARP(task, tasks) for (int64 task = first_thread() / LANES; task < (tasks); task += all_threads() / LANES)
// This loop mostly runs once or twice, so unrolling it would only cost registers.
#define EACH_LANE(index, count) _Pragma("unroll 1") for (int index = lane(); index < (count); index += LANES)

INLINE float4* quads(const Array<float>& array, int64 row) { return reinterpret_cast<float4*>(array.row(row)); }
INLINE int quad_count(const Array<float>& array) { return int(array.width / 4); }

INLINE float4 splat(float x) { return make_float4(x, x, x, x); }
INLINE float4 operator+(float4 a, float4 b) { return make_float4(a.x + b.x, a.y + b.y, a.z + b.z, a.w + b.w); }
INLINE float4 operator-(float4 a, float4 b) { return make_float4(a.x - b.x, a.y - b.y, a.z - b.z, a.w - b.w); }
INLINE float4 operator*(float4 a, float4 b) { return make_float4(a.x * b.x, a.y * b.y, a.z * b.z, a.w * b.w); }
INLINE float4 operator/(float4 a, float4 b) { return make_float4(a.x / b.x, a.y / b.y, a.z / b.z, a.w / b.w); }
INLINE float4 operator*(float4 a, float b) { return a * splat(b); }
INLINE void operator+=(float4& a, float4 b) { a = a + b; }
INLINE float4 root(float4 a) { return make_float4(sqrtf(a.x), sqrtf(a.y), sqrtf(a.z), sqrtf(a.w)); }
INLINE float dot(float4 a, float4 b) { return a.x * b.x + a.y * b.y + a.z * b.z + a.w * b.w; }

// `to` must not be in shared memory. The compiler often cannot tell, and would then make each addition wait for its
// result (ATOM) instead of sending it off (RED).
INLINE void add_atomically(float4* to, float4 value) {
    __builtin_assume(__isGlobal(to));
#if __CUDA_ARCH__ >= 900 && __CUDACC_VER_MAJOR__ * 100 + __CUDACC_VER_MINOR__ >= 1201
    atomicAdd(to, value);
#else
    atomicAdd(&to->x, value.x);
    atomicAdd(&to->y, value.y);
    atomicAdd(&to->z, value.z);
    atomicAdd(&to->w, value.w);
#endif
}

INLINE void prefetch(const void* address) { asm("prefetch.global.L2 [%0];" ::"l"(address)); }

// Sums over the whole warp, or over each group of WIDTH lanes. Every lane gets its group's sum.
template <int WIDTH = LANES, typename T>
INLINE T warp_sum(T value) {
    for (int gap = WIDTH / 2; gap; gap /= 2) value += __shfl_xor_sync(ALL_LANES, value, gap);
    return value;
}

template <int WIDTH = LANES>
INLINE float warp_max(float value) {
    for (int gap = WIDTH / 2; gap; gap /= 2) value = fmaxf(value, __shfl_xor_sync(ALL_LANES, value, gap));
    return value;
}

// Gives every lane the pointer that lane `owner` holds.
INLINE float4* shared_by(float4* place, int owner) {
    return reinterpret_cast<float4*>(__shfl_sync(ALL_LANES, uint64(place), owner));
}

// Sums four values over the warp in six shuffles, not twenty. Lane l gets the sum of parts[l / 8].
INLINE float warp_sums(const float (&parts)[4]) {
    const bool high = lane() & 16, odd = lane() & 8;
    const float a = (high ? parts[2] : parts[0]) + __shfl_xor_sync(ALL_LANES, high ? parts[0] : parts[2], 16);
    const float b = (high ? parts[3] : parts[1]) + __shfl_xor_sync(ALL_LANES, high ? parts[1] : parts[3], 16);
    float sum = (odd ? b : a) + __shfl_xor_sync(ALL_LANES, odd ? a : b, 8);
    for (int gap = 4; gap; gap /= 2) sum += __shfl_xor_sync(ALL_LANES, sum, gap);
    return sum;
}

INLINE float warp_dot(const float4* a, const float4* b, int count) {
    float sum = 0;
    EACH_LANE(q, count) sum += dot(a[q], b[q]);
    return warp_sum(sum);
}

// Adds every lane's share to a total that the host will read. The whole warp calls it.
INLINE void report(double* total, double share) {
    share = warp_sum(share);
    if (lane() == 0 && share != 0) atomicAdd(total, share);
}

// Both functions return NaN for NaN, so that divergence shows in the loss.
INLINE float sigmoid(float x) { return 1 / (1 + __expf(-x)); }
INLINE float softplus(float x) { return fmaxf(x, 0.f) + __logf(1 + __expf(-fabsf(x))); }
