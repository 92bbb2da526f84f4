// The part of CUDA C++ that the kernels use, for g++.
#pragma once
#include "fibers.h"

#define __device__
#define __restrict__
#define __launch_bounds__(...)
#define __forceinline__ EMULATOR_INLINE
#define EMULATOR_IGNORED(...)  // What build.py makes of a prefetch.
#define __align__(bytes) __attribute__((aligned(bytes)))
// Kernels are inline so that only the one being built costs compile time.
#ifdef __SANITIZE_THREAD__
// g++ does not trace a struct that is loaded or stored as part of a call, so no call is left.
#define __global__ __attribute__((flatten)) inline
#define __noinline__
#else
#define __global__ inline
#define __noinline__ __attribute__((noinline))
#endif

using size_t = decltype(sizeof(0));
struct alignas(16) float4 { float x, y, z, w; };
struct alignas(8) float2 { float x, y; };
struct alignas(8) int2 { int x, y; };
struct alignas(8) uint2 { unsigned x, y; };
EMULATOR_INLINE float4 make_float4(float x, float y, float z, float w) { return {x, y, z, w}; }
EMULATOR_INLINE float2 make_float2(float x, float y) { return {x, y}; }
EMULATOR_INLINE int2 make_int2(int x, int y) { return {x, y}; }
EMULATOR_INLINE uint2 make_uint2(unsigned x, unsigned y) { return {x, y}; }

namespace emulator {

struct Index { unsigned x; };

// `const` holds within a fiber, and lets the compiler keep or drop these.
#define EMULATOR_CONSTANT __attribute__((const)) EMULATOR_UNTRACED
EMULATOR_CONSTANT unsigned lane_index() { return current->thread % LANES; }
EMULATOR_CONSTANT unsigned thread_index() { return current->thread; }
EMULATOR_CONSTANT unsigned block_index() { return running.block; }
EMULATOR_CONSTANT unsigned block_size() { return running.block_size; }
EMULATOR_CONSTANT unsigned grid_size() { return running.grid_size; }
EMULATOR_CONSTANT char* shared_memory() { return running.shared; }

template <class To, class From>
EMULATOR_INLINE To same_bits(From value) {
    To bits{};
    __builtin_memcpy(&bits, &value, sizeof(To) < sizeof(From) ? sizeof(To) : sizeof(From));
    return bits;
}

EMULATOR_INLINE void require_full(unsigned mask, unsigned line) {
    if (mask != 0xffffffffu) fault(nullptr, "line %u: only the full mask is emulated, not %#x", line, mask);
}

template <class T>
EMULATOR_INLINE T shuffle(unsigned mask, T value, unsigned source, unsigned line) {
    require_full(mask, line);
    return same_bits<T>(meet(site_of(SHUFFLE, line), same_bits<Word>(value), source));
}

// Nothing interrupts a lane between its sync points, so an atomic is a plain update.
template <class T, class Change>
EMULATOR_UNTRACED T update(T* place, T operand, Change change) {
#ifdef __SANITIZE_THREAD__
    trace(place, sizeof(T), ATOMIC, __builtin_return_address(0));
#endif
    T old = *place;
    *place = change(old, operand);
    return old;
}

}  // namespace emulator

#define threadIdx (emulator::Index{emulator::thread_index()})
#define blockIdx (emulator::Index{emulator::block_index()})
#define blockDim (emulator::Index{emulator::block_size()})
#define gridDim (emulator::Index{emulator::grid_size()})

// Its own type, so that a shuffle's `width`, which is not emulated, cannot be taken for it.
enum class SourceLine : unsigned {};
#define EMULATOR_LINE SourceLine line = SourceLine(__builtin_LINE())

EMULATOR_INLINE void __syncthreads(EMULATOR_LINE) {
    emulator::meet(emulator::site_of(emulator::SYNCTHREADS, unsigned(line)));
}
EMULATOR_INLINE void __syncwarp(unsigned mask = 0xffffffffu, EMULATOR_LINE) {
    emulator::require_full(mask, unsigned(line));
    emulator::meet(emulator::site_of(emulator::SYNCWARP, unsigned(line)));
}
EMULATOR_INLINE unsigned __ballot_sync(unsigned mask, int yes, EMULATOR_LINE) {
    emulator::require_full(mask, unsigned(line));
    return emulator::meet(emulator::site_of(emulator::VOTE, unsigned(line)), yes != 0);
}
EMULATOR_INLINE int __any_sync(unsigned mask, int yes, EMULATOR_LINE) { return __ballot_sync(mask, yes, line) != 0; }
EMULATOR_INLINE int __all_sync(unsigned mask, int yes, EMULATOR_LINE) { return __ballot_sync(mask, !yes, line) == 0; }

#define EMULATOR_NUMBER(T)                                                                          \
    EMULATOR_INLINE T __shfl_sync(unsigned mask, T value, int source, EMULATOR_LINE) {              \
        return emulator::shuffle(mask, value, source, unsigned(line));                              \
    }                                                                                               \
    EMULATOR_INLINE T __shfl_xor_sync(unsigned mask, T value, int flipped, EMULATOR_LINE) {         \
        return emulator::shuffle(mask, value, emulator::lane_index() ^ flipped, unsigned(line));    \
    }                                                                                               \
    EMULATOR_INLINE T __shfl_up_sync(unsigned mask, T value, unsigned by, EMULATOR_LINE) {          \
        unsigned lane = emulator::lane_index();                                                     \
        return emulator::shuffle(mask, value, lane < by ? lane : lane - by, unsigned(line));        \
    }                                                                                               \
    EMULATOR_INLINE T __shfl_down_sync(unsigned mask, T value, unsigned by, EMULATOR_LINE) {        \
        unsigned lane = emulator::lane_index();                                                     \
        return emulator::shuffle(mask, value, lane + by > 31 ? lane : lane + by, unsigned(line));   \
    }                                                                                               \
    EMULATOR_INLINE T min(T a, T b) { return a < b || b != b ? a : b; }                             \
    EMULATOR_INLINE T max(T a, T b) { return a > b || b != b ? a : b; }
EMULATOR_NUMBER(int)
EMULATOR_NUMBER(unsigned)
EMULATOR_NUMBER(long long)
EMULATOR_NUMBER(unsigned long long)
EMULATOR_NUMBER(float)
EMULATOR_NUMBER(double)

#define EMULATOR_ATOMIC(name, T, ...)                                                                    \
    EMULATOR_INLINE T name(T* place, T operand) {                                                        \
        return emulator::update(place, operand, [](T old, T given) __attribute__((always_inline)) -> T { \
            return (void)old, __VA_ARGS__;                                                               \
        });                                                                                              \
    }
EMULATOR_ATOMIC(atomicAdd, int, unsigned(old) + given)
EMULATOR_ATOMIC(atomicAdd, unsigned, old + given)
EMULATOR_ATOMIC(atomicAdd, unsigned long long, old + given)
EMULATOR_ATOMIC(atomicAdd, float, old + given)
EMULATOR_ATOMIC(atomicAdd, double, old + given)
EMULATOR_ATOMIC(atomicMin, int, min(old, given))
EMULATOR_ATOMIC(atomicMax, int, max(old, given))
EMULATOR_ATOMIC(atomicExch, int, given)
EMULATOR_ATOMIC(atomicExch, unsigned, given)
EMULATOR_ATOMIC(atomicExch, unsigned long long, given)
EMULATOR_ATOMIC(atomicExch, float, given)

EMULATOR_INLINE bool __isGlobal(const void* place) { return size_t((char*)place - emulator::shared_memory()) >= 256 << 10; }
#define __builtin_assume(fact) ((fact) ? void() : emulator::fault(nullptr, "%s is assumed, and false", #fact))

#if __CUDA_ARCH__ >= 900 && (__CUDACC_VER_MAJOR__ > 12 || __CUDACC_VER_MINOR__ > 0)
EMULATOR_INLINE float4 atomicAdd(float4* place, float4 operand) {
    if (!__isGlobal(place)) emulator::fault(nullptr, "atomicAdd of a float4 exists for global memory only");
    return emulator::update(place, operand, [](float4 a, float4 b) __attribute__((always_inline)) {
        return float4{a.x + b.x, a.y + b.y, a.z + b.z, a.w + b.w};
    });
}
#endif

#define EMULATOR_COMPARE_AND_SWAP(T)                                                                  \
    EMULATOR_INLINE T atomicCAS(T* place, T expected, T operand) {                                    \
        return emulator::update(place, operand, [=](T old, T given) __attribute__((always_inline)) {  \
            return old == expected ? given : old;                                                     \
        });                                                                                           \
    }
EMULATOR_COMPARE_AND_SWAP(int)
EMULATOR_COMPARE_AND_SWAP(unsigned)
EMULATOR_COMPARE_AND_SWAP(unsigned long long)

template <class T> EMULATOR_INLINE T __ldg(const T* place) { return *place; }
template <class T> EMULATOR_INLINE T __ldcg(const T* place) { return *place; }

EMULATOR_INLINE unsigned long long __umul64hi(unsigned long long a, unsigned long long b) {
    return (unsigned __int128)a * b >> 64;
}
EMULATOR_INLINE int __popc(unsigned bits) { return __builtin_popcount(bits); }
EMULATOR_INLINE int __ffs(int bits) { return __builtin_ffs(bits); }
EMULATOR_INLINE float __int_as_float(int bits) { return emulator::same_bits<float>(bits); }
EMULATOR_INLINE int __float_as_int(float value) { return emulator::same_bits<int>(value); }
EMULATOR_INLINE double __dmul_rn(double a, double b) { return a * b; }
EMULATOR_INLINE double __dadd_rn(double a, double b) { return a + b; }

extern "C" {
float expf(float), logf(float), log1pf(float), powf(float, float), sqrtf(float), fabsf(float);
double sqrt(double);
float fmaf(float, float, float);
double fabs(double);
}
EMULATOR_INLINE float __expf(float x) { return expf(x); }
EMULATOR_INLINE float __logf(float x) { return logf(x); }
EMULATOR_INLINE float rsqrtf(float x) { return 1 / sqrtf(x); }
EMULATOR_INLINE float fmaxf(float a, float b) { return max(a, b); }
EMULATOR_INLINE float fminf(float a, float b) { return min(a, b); }
