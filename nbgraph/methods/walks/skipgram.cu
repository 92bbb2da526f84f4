// Skip-gram with the windows and negatives of cpu/skipgram.py. A warp slides along a walk, so each step loads
// only its centre, one context, and once in a tile its negatives.
#include "window.cuh"

// Each batch has a row of `negatives`, in which tile t has those from t * settings.negatives on.
extern "C" __global__ void draw_negatives(
    Array<int> walks, Array<unsigned> noise, int batch_size, int64 key, Array<int> negatives
) {
    EACH_THREAD(index, negatives.length * negatives.width) {
        const int64 first = index / negatives.width * batch_size;
        uint64 random = bits(bits(key, first), index % negatives.width);
        int node = noise.length ? int(draw(noise, 0, noise.length, random)) : STOPPED;
        for (; node == STOPPED; random = bits(random, 0)) {
            node = walks.row(first)[below(random, min(int64(batch_size), walks.length - first) * walks.width)];
        }
        negatives[index] = node;
    }
}

// Counts the rows that a sample of the steps use, with one negative each. A step is a centre and a context, or one node
// of a walk, which is both.
extern "C" __global__ void count_uses(Array<int> steps, Array<unsigned> noise, int samples, Crowding crowding) {
    EACH_THREAD(sample, samples) {
        uint64 random = bits(~crowding.key, sample);
        while (*steps.row(below(random, steps.length)) == STOPPED) random = bits(random, 0);
        const int *step = steps.row(below(random, steps.length)), context = step[steps.width - 1];
        const int negative = noise.length ? int(draw(noise, 0, noise.length, bits(random, 1))) : context;
        atomicAdd(&count_of(crowding, CENTRE, step[0]), 1);
        atomicAdd(&count_of(crowding, CONTEXT, context), 1);
        atomicAdd(&count_of(crowding, CONTEXT, negative), 1);
    }
}

struct Job {
    Array<int> walks;
    Array<int> negatives;
    int64 first;  // of the walks to train on
    int64 last;
    int64 reach_key;
    float rate;
    Array<double> totals;  // the loss, and the weight of the pairs
};

// The negatives have the first slots, and the contexts a ring of the rest.
INLINE void train_on_walks(const Tables& tables, const Settings& settings, const Job& job, Window window) {
    const int length = int(job.walks.width), each = settings.negatives, ring = window.slot_count - each, reach = ring / 2;
    double loss = 0, pairs = 0;
    for (int64 number = job.first + blockIdx.x; number < job.last; number += gridDim.x) {
        const int *walk = job.walks.row(number), *negatives = job.negatives.row(number / settings.batch_size);
        int live = 0;
        EACH_LANE(place, length) live += walk[place] != STOPPED;
        live = warp_sum(live);
        const int64 first_step = number % settings.batch_size * length;
        int64 loaded_tile = -1;
        int loaded = 0, next_context = 0;
        float weight_seen = 0;
        for (int place = 0; place < live; place++) {
            const int64 tile = (first_step + place) / TILE;
            const int member = int((first_step + place) % TILE), share = (each + TILE - 1) / TILE;
            const uint64 random = bits(job.reach_key, number * length + place - member);
            const int2 span = window_around(place, live, settings, random);
            const int contexts = span.y - span.x - 1, before = place - span.x, after = contexts - before;
            if (contexts == 0) continue;
            for (; loaded < min(place + reach + 1, live); loaded++) {
                window.load(each + next_context, walk[loaded]);
                if (++next_context == ring) next_context = 0;
            }
            for (int slot = 0; slot < each && tile != loaded_tile; slot++) {
                window.load(slot, negatives[tile * each + slot]);
            }
            loaded_tile = tile;
            if (place + 1 < live) {
                const int* upcoming = negatives + (tile + 1) * each;
                for (int i = lane() / 8; i < 2 + share; i += 4) {
                    const int node = i > 1 ? upcoming[min(member * share + i - 2, each - 1)]
                                           : walk[i ? min(loaded, live - 1) : place + 1];
                    prefetch_row(i ? tables.context.values : tables.vertex.values, node);
                }
            }
            const float weight = contexts - settings.fade / 2 * (before * (before - 1.f) + after * (after - 1.f));
            EACH_LANE(i, each + contexts) {
                const int other = span.x + i - each + (i - each >= before), slot = next_context - (loaded - other);
                window.slots[i] = i < each ? i : each + (slot < 0 ? slot + ring : slot);
                window.weights[i] = i < each ? -weight * settings.negative_weight
                                             : 1 - settings.fade * (max(other - place, place - other) - 1);
            }
            window.learn(walk[place], each + contexts, settings.laplacian, job.rate);
            weight_seen += weight;
        }
        window.flush();
        loss += window.loss, pairs += weight_seen, window.loss = 0;
    }
    report(&job.totals[0], loss);
    report(&job.totals[1], lane() == 0 ? pairs : 0);
}

extern "C" __global__ void __launch_bounds__(32, 16) train_walks(
    Tables tables, Settings settings, Job job, int slots, OffChip off_chip
) {
    extern __shared__ float4 on_chip[];
    // Two calls, so that the compiler knows in each which memory the window is in.
    if (off_chip.windows.length) train_on_walks(tables, settings, job, Window(tables, own_row(off_chip.windows), nullptr, slots));
    else train_on_walks(tables, settings, job, Window(tables, on_chip, own_row(off_chip.others), slots));
}
