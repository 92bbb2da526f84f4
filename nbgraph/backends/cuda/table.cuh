// Rows of float32 or of bfloat16, which are computed on as float32. precision.py says how they are rounded.
#include "array.cuh"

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

// Reads past the processor's own cache, so that other warps' changes show.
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
