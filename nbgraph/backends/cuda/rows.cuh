// Tables of parameters, and the sums of their pushes (negated gradients), as in backends/cpu/optimizers.py.
#include "random.cuh"

// Rows of float32 or of bfloat16, which are computed on as float32. bfloat16 is rounded as by `tables.converted`.
struct Table {
    void* data;
    int64 length;
    int64 width;  // numbers in a row
    int64 bytes;  // of a number

    INLINE char* row(int64 number) const { return static_cast<char*>(data) + number * width * bytes; }
};

INLINE int quad_count(const Table& table) { return int(table.width / 4); }

// Only for shared parameters, which are always float32.
INLINE float4* quads(const Table& table, int64 row) { return reinterpret_cast<float4*>(table.row(row)); }

INLINE float4 widened(uint64 quad) {
    const auto at = [&](int place) { return __int_as_float(int(unsigned(quad >> 16 * place) << 16)); };
    return make_float4(at(0), at(1), at(2), at(3));
}

INLINE uint64 narrowed(float value) {
    const unsigned bits = __float_as_int(value);
    return value != value ? 0x7FC0 : (bits + (bits * 0x9E3779B1u >> 16)) >> 16;
}

INLINE uint64 narrowed(float4 quad) {
    return narrowed(quad.x) | narrowed(quad.y) << 16 | narrowed(quad.z) << 32 | narrowed(quad.w) << 48;
}

// Bypasses the L1 cache, so that it sees what other multiprocessors have written.
INLINE float4 read(const Table& table, int64 row, int q) {
    if (table.bytes == 4) return __ldcg(quads(table, row) + q);
    return widened(__ldcg(reinterpret_cast<uint64*>(table.row(row)) + q));
}

INLINE void write(const Table& table, int64 row, int q, float4 quad) {
    if (table.bytes == 4) quads(table, row)[q] = quad;
    else reinterpret_cast<uint64*>(table.row(row))[q] = narrowed(quad);
}

INLINE void add_atomically(const Table& table, int64 row, int q, float4 more) {
    if (table.bytes == 4) return add_atomically(quads(table, row) + q, more);
    uint64* const place = reinterpret_cast<uint64*>(table.row(row)) + q;
    for (uint64 seen = __ldcg(place), found; (found = atomicCAS(place, seen, narrowed(widened(seen) + more))) != seen;) {
        seen = found;
    }
}

enum Optimizer { SGD, SGD_MEAN, ADAGRAD, ADAM };

struct Rows {
    Table values;
    Array<float> state;
    int floats;
    int optimizer;
};

// A hash table by row, never more than half full. If it is `direct`, row i simply has slot i.
struct Sums {
    Array<float> pushes;
    Array<int> keys;  // a row plus one, or 0
    Array<int> uses;
    bool direct;
};

// Counts a row's uses, and returns its sum, to which the calling thread must add its push atomically.
INLINE float4* own_sum_for(const Sums& sums, int row, int uses) {
    int64 slot = sums.direct ? row : below(bits(0, row), sums.keys.length);
    for (int key; (key = atomicCAS(&sums.keys[slot], 0, row + 1)) != 0 && key != row + 1;) {
        if (++slot == sums.keys.length) slot = 0;
    }
    if (uses) atomicAdd(&sums.uses[slot], uses);
    return quads(sums.pushes, slot);
}

// `own_sum_for` for a warp whose lanes all have the same row. Every lane gets the result.
INLINE float4* sum_for(const Sums& sums, int row, int uses) {
    float4* const own = lane() == 0 ? own_sum_for(sums, row, uses) : nullptr;
    return sums.direct ? quads(sums.pushes, row) : shared_by(own, 0);
}
