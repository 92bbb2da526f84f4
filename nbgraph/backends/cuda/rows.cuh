// Parameters and the sums of their pushes (negated gradients), as in backends/cpu/optimizers.py.
#include "random.cuh"
#include "table.cuh"

enum Optimizer { SGD, SGD_MEAN, ADAGRAD, ADAM };

struct Rows {
    Table values;
    Array<float> state;
    int floats;
    int optimizer;
};

// A hash table by row that is never more than half full, unless it is `direct`: a slot for every row.
struct Sums {
    Array<float> pushes;
    Array<int> keys;  // a row plus one, or 0
    Array<int> uses;
    bool direct;
};

// Where to add a push to this row, atomically.
INLINE float4* own_sum_for(const Sums& sums, int row, int uses) {
    int64 slot = sums.direct ? row : below(bits(0, row), sums.keys.length);
    for (int key; (key = atomicCAS(&sums.keys[slot], 0, row + 1)) != 0 && key != row + 1;) {
        if (++slot == sums.keys.length) slot = 0;
    }
    if (uses) atomicAdd(&sums.uses[slot], uses);
    return quads(sums.pushes, slot);
}

// The same, for a whole warp that has one row.
INLINE float4* sum_for(const Sums& sums, int row, int uses) {
    float4* const own = lane() == 0 ? own_sum_for(sums, row, uses) : nullptr;
    return sums.direct ? quads(sums.pushes, row) : shared_by(own, 0);
}
