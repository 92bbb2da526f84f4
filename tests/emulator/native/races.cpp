// Finds threads of one launch that touch the same word with no barrier between them, whatever order they ran in.
// As in CUDA's memory model, only __syncwarp and __syncthreads order memory: shuffles and votes do not.
#include "launch.h"

#include <algorithm>
#include <unordered_map>
#include <vector>

namespace emulator {
namespace {

enum Scope : Word { WARP, BLOCK, GRID, ORDERED };

struct Visit {
    const void* code;  // Null where there was none.
    unsigned block, thread, block_barriers, warp_barriers;
};

// The last visit of each kind, and the last before it by another thread, lest a thread's own visit hide a rival's.
struct History {
    Visit last[3], earlier[3];
};

struct Race {
    Word shared, scope, first_access, second_access, first_code, second_code;
};

std::unordered_map<Word, History> histories;
std::vector<Race> races;

Scope scope_of(const Visit& then, const Visit& now, bool shared) {
    if (!then.code) return ORDERED;
    if (then.block != now.block) return shared ? ORDERED : GRID;
    if (then.thread == now.thread || then.block_barriers != now.block_barriers) return ORDERED;
    if (then.thread / LANES != now.thread / LANES) return BLOCK;
    return then.warp_barriers == now.warp_barriers ? WARP : ORDERED;
}

// Reading global memory while others add to it atomically is Hogwild, and meant.
bool conflict(Access a, Access b, bool shared) { return a == WRITE || b == WRITE || (shared && a != b); }

void report(Race race) {
    for (Race& known : races)
        if (known.first_code == race.first_code && known.second_code == race.second_code && known.scope == race.scope)
            return;
    races.push_back(race);
}

}  // namespace

void begin_races() {
    if (!histories.empty()) histories = {};
    races.clear();
}

void look_for_race(Word address, Word bytes, Access access, bool shared, const void* code) {
    Warp& warp = *running.warp;
    Visit now = {code, running.block, current->thread, warp.block->barriers_passed,
                 warp.barriers_passed};
    for (Word word = address; word < address + bytes; word += 4) {
        History& history = histories[word];
        for (Access kind : {READ, WRITE, ATOMIC})
            for (const Visit* then : {&history.last[kind], &history.earlier[kind]}) {
                Scope scope = conflict(kind, access, shared) ? scope_of(*then, now, shared) : ORDERED;
                if (scope != ORDERED)
                    report({shared, scope, kind, access, offset_in_library(then->code), offset_in_library(code)});
            }
        Visit& last = history.last[access];
        if (last.block != now.block || last.thread != now.thread) history.earlier[access] = last;
        last = now;
    }
}

EMULATOR_EXPORT const void* emulator_races(Word* count) {
    *count = races.size();
    return races.data();
}

}  // namespace emulator
