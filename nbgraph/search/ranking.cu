// Kernels over a tile of scores with a row for each query: counting those above a bound, and keeping the best.
#include "array.cuh"

#define LOWEST __int_as_float(0xFF800000)

// Sets the skipped scores to NaN, which fails every comparison. `skipped` holds flat positions in a matrix of `width`
// columns, and the tile starts at its column `first`.
extern "C" __global__ void skip_scores(Array<float> scores, Array<int64> skipped, int64 width, int64 first) {
    EACH_THREAD(number, skipped.length) {
        const int64 line = skipped[number] / width, column = skipped[number] % width - first;
        if (column >= 0 && column < scores.width) scores.row(line)[column] = __int_as_float(0x7FC00000);
    }
}

// Scores between a row's two `bounds` are too close to call. `found` counts them, even past the space for their
// positions.
extern "C" __global__ void count_ahead(
    Array<float> scores, Array<float> bounds, Array<int> ahead, Array<int> doubtful, Array<int> found
) {
    EACH_WARP(line, scores.length) {
        const float low = bounds.row(line)[0], high = bounds.row(line)[1];
        int count = 0;
        EACH_LANE(column, scores.width) {
            const float score = scores.row(line)[column];
            count += score > high;
            if (score >= low && score <= high) {
                const int at = atomicAdd(found.data, 1);
                if (at < doubtful.length) doubtful[at] = int(line * scores.width + column);
            }
        }
        count = warp_sum(count);
        if (lane() == 0) ahead[line] = count;
    }
}

// Keeps each row's best columns so far, in no order. A list begins empty at column 0, and ends with the bits of its
// lowest score, which no column that it lacks exceeds. A lane touches only its own places.
extern "C" __global__ void keep_best(Array<float> scores, int first, Array<bool> barred, Array<float> best, Array<int> lists) {
    EACH_WARP(line, scores.length) {
        float *const kept = best.row(line), lowest;
        int *const columns = lists.row(line), place;  // of the lowest, for the one lane that has it
        const auto find_lowest = [&] {
            float own = -LOWEST;
            int at = -1;
            EACH_LANE(each, best.width) if (at < 0 || kept[each] < own) own = kept[each], at = each;
            lowest = -warp_max(-own);
            place = lane() == __ffs(__ballot_sync(ALL_LANES, at >= 0 && own == lowest)) - 1 ? at : -1;
        };
        if (!first) EACH_LANE(each, best.width) kept[each] = LOWEST, columns[each] = -1;
        find_lowest();
        for (int start = 0; start < scores.width; start += LANES) {
            const int column = start + lane();
            const float score = column < scores.width ? scores.row(line)[column] : LOWEST;
            const bool is_better = score > lowest && !(barred.length && barred[first + column]);
            for (unsigned better = __ballot_sync(ALL_LANES, is_better); better; better &= better - 1) {
                const int owner = __ffs(better) - 1;
                const float offered = __shfl_sync(ALL_LANES, score, owner);
                if (offered <= lowest) continue;
                if (place >= 0) kept[place] = offered, columns[place] = first + start + owner;
                find_lowest();
            }
        }
        if (lane() == 0) columns[best.width] = __float_as_int(lowest);
    }
}
