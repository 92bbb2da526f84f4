// Running totals in place, in two launches with no barrier: a warp takes a stretch, and first adds up those before it.
#include "array.cuh"

extern "C" __global__ void sum_stretches(Array<int64> counts, int64 stretch, Array<int64> sums) {
    EACH_WARP(task, sums.length) {
        const int64 stop = min((task + 1) * stretch, counts.length);
        int64 sum = 0;
        for (int64 at = task * stretch + lane(); at < stop; at += LANES) sum += counts[at];
        sum = warp_sum(sum);
        if (lane() == 0) sums[task] = sum;
    }
}

extern "C" __global__ void scan_stretches(Array<int64> counts, int64 stretch, Array<int64> sums) {
    EACH_WARP(task, sums.length) {
        const int64 stop = min((task + 1) * stretch, counts.length);
        int64 before = 0;
        EACH_LANE(earlier, int(task)) before += sums[earlier];
        before = warp_sum(before);
        for (int64 start = task * stretch; start < stop; start += LANES) {
            const int64 at = start + lane();
            int64 total = at < stop ? counts[at] : 0;
            for (int gap = 1; gap < LANES; gap *= 2) {
                const int64 lower = __shfl_up_sync(ALL_LANES, total, gap);
                if (lane() >= gap) total += lower;
            }
            if (at < stop) counts[at] = before + total;
            before += __shfl_sync(ALL_LANES, total, LANES - 1);
        }
    }
}
