// The generator of backends/cpu/random.py, bit for bit.
#include "array.cuh"

INLINE uint64 bits(uint64 key, uint64 counter) {
    uint64 z = key + (counter + 1) * 0x9E3779B97F4A7C15ull;
    z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9ull;
    z = (z ^ z >> 27) * 0x94D049BB133111EBull;
    return z ^ z >> 31;
}

INLINE int64 below(uint64 random, int64 limit) { return int64(__umul64hi(random, uint64(limit))); }

INLINE double uniform(uint64 random) { return double(random & ((1ull << 53) - 1)) / double(1ull << 53); }

// One of the `count` items whose alias table begins at `start`, in proportion to its weight.
INLINE int64 draw(const Array<unsigned>& table, int64 start, int64 count, uint64 random) {
    const int64 slot = below(random, count);
    const uint2 entry = *reinterpret_cast<const uint2*>(table.row(start + slot));
    return unsigned(random * uint64(count) >> 32) < entry.x ? slot : int64(entry.y);
}

// Where a random permutation of `count` numbers sends `index`.
INLINE int64 shuffled(int64 index, int64 count, uint64 key) {
    int width = 2;
    while (1ll << width < count) width++;
    const int half = width / 2;
    const uint64 low_mask = (1ull << half) - 1, high_mask = (1ull << (width - half)) - 1;
    do {
        uint64 high = uint64(index) >> half, low = uint64(index) & low_mask;
        for (int turn = 0; turn < 4; turn += 2) {
            high ^= bits(key, 4 * low + turn) & high_mask;
            low ^= bits(key, 4 * high + turn + 1) & low_mask;
        }
        index = int64(high << half | low);
    } while (index >= count);
    return index;
}
