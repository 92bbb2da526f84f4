// Counting, in a tile of scores with a line for each query, the candidates that are surely ahead of the true one.
#include "array.cuh"

// NaN is neither ahead nor in doubt.
extern "C" __global__ void skip_scores(Array<float> scores, Array<int64> skipped) {
    EACH_THREAD(number, skipped.length) scores[skipped[number]] = __int_as_float(0x7FC00000);
}

// A line's doubt lies between its two `bounds`. `found` counts the scores there, even past the space for their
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
