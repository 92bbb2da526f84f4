// A launch as Python describes it (see _engine/launch.py), and what the scheduler asks of the checks.
// Include it first: fibers.h reserves a register.
#pragma once
#include "fibers.h"

#define EMULATOR_EXPORT extern "C" __attribute__((visibility("default")))

namespace emulator {

struct Range { Word start, end; };

struct Launch {
    void** arguments;
    Word grid_size, block_size, resident_blocks, turn, seed, stuck_seconds;
    char* stacks;
    Word stack_bytes;  // Of one lane.
    char* shared;
    Word shared_bytes, shared_stride;
    const Range* allocations;  // Sorted.
    Word allocation_count, find_races;
    const void* fault_code;  // Relative to the library.
    char fault[512];
};

extern Launch* launch;
extern "C" const char __ehdr_start[], _end[];  // The linker's marks for this library's image.

inline Word offset_in_library(const void* code) { return (const char*)code - __ehdr_start - 1; }

void begin_trace();
void begin_races();
void look_for_race(Word address, Word bytes, Access access, bool shared, const void* code);

}  // namespace emulator
