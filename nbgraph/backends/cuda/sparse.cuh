// A sparse matrix as in features.py, and a sample of neighbours as in backends/cpu/neighbors.py.
#include "array.cuh"

struct Sparse {
    Array<int64> offsets;
    Array<int> columns;
    Array<float> values;  // empty stands for ones
};

struct Sample {
    Array<int> nodes;
    Array<int64> offsets;
    Array<int> neighbors;
    Array<int64> arcs;
};

[[maybe_unused]] constexpr int ABSENT = -1;  // pads a sample's nodes in a recorded step

INLINE float value_of(const Sparse& matrix, int64 entry) { return matrix.values.length ? matrix.values[entry] : 1.f; }

// The number of entries in use. The arrays that hold them may be longer.
INLINE int64 entry_count(const Array<int64>& offsets) { return offsets[offsets.length - 1]; }

#define EACH_ENTRY(entry, offsets, row) \
    _Pragma("unroll 1") for (int64 entry = (offsets)[row] + lane(); entry < (offsets)[(row) + 1]; entry += LANES)

// The sum of a row's values. The whole warp calls it.
INLINE double total_of(const Sparse& matrix, int64 row) {
    if (!matrix.values.length) return double(matrix.offsets[row + 1] - matrix.offsets[row]);
    double total = 0;
    EACH_ENTRY(entry, matrix.offsets, row) total += matrix.values[entry];
    return warp_sum(total);
}
