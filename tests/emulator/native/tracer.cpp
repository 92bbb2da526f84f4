// The hooks that -fsanitize=thread and -fsanitize=undefined call, in place of those sanitisers' libraries.
// They check every access against the live allocations, and note exactly which bytes a kernel reads and writes.
#include "launch.h"

#include <algorithm>
#include <vector>

namespace emulator {
namespace {

// 64 bytes of global memory, with a bit for each.
struct Line {
    Word number, touched[2];
};

std::vector<Line> lines;  // Open addressing; number 0 marks a free place.
Word lines_used, line_shift;
std::vector<Range> ranges;
const char* const VERBS[] = {"reads", "writes", "updates"};

inline Line& place_of(Word number) {
    Word place = number * 0x9e3779b97f4a7c15 >> line_shift;
    while (lines[place].number != number && lines[place].number) place = (place + 1) & (~Word(0) >> line_shift);
    return lines[place];
}

void grow_lines() {
    std::vector<Line> former(lines.size() * 4);
    former.swap(lines);
    line_shift -= 2;
    for (Line& line : former)
        if (line.number) place_of(line.number) = line;
}

void check_bounds(Word address, Word bytes, Access access, const void* code) {
    const Range *first = launch->allocations, *last = first + launch->allocation_count;
    const Range* above = std::upper_bound(first, last, address, [](Word at, const Range& of) { return at < of.start; });
    if (above != first && address + bytes <= above[-1].end) return;
    if (above != first && address - above[-1].start < above[-1].end - above[-1].start + 4096)
        fault(code, "out of bounds: %s %llu bytes at byte %llu of an allocation of %llu", VERBS[access], bytes,
              address - above[-1].start, above[-1].end - above[-1].start);
    fault(code, "out of bounds: %s %llu bytes at %#llx, which is neither a live array of this device nor pinned",
          VERBS[access], bytes, address);
}

__attribute__((noinline)) void note_new(Word address, Word bytes, Word bits, Access access, const void* code) {
    if ((const char*)address >= __ehdr_start && (const char*)address < _end) return;  // A table of constants.
    check_bounds(address, bytes, access, code);
    if (2 * lines_used > lines.size()) grow_lines();
    Line& line = place_of(address / 64);
    lines_used += !line.number;
    line.number = address / 64;
    line.touched[access != READ] |= bits;
}

// The bytes lie within one line.
EMULATOR_INLINE void note(Word address, Word bytes, Access access, const void* code) {
    if (address - Word(running.warp->stacks) < LANES * launch->stack_bytes) return;
    bool shared = address - Word(launch->shared) < launch->resident_blocks * launch->shared_stride;
    if (shared) {
        long long offset = address - Word(running.shared);
        if (offset < 0 || offset + bytes > launch->shared_bytes)
            fault(code, "out of bounds: %s %llu bytes at byte %lld of %llu bytes of shared memory", VERBS[access],
                  bytes, offset, launch->shared_bytes);
    } else {
        Word bits = ~Word(0) >> (64 - bytes) << address % 64;
        if (~place_of(address / 64).touched[access != READ] & bits) note_new(address, bytes, bits, access, code);
    }
    if (launch->find_races) look_for_race(address, bytes, access, shared, code);
}

void note_span(Word address, Word bytes, Access access, const void* code) {
    for (Word piece; bytes > 0; address += piece, bytes -= piece) {
        piece = std::min(bytes, 64 - address % 64);
        note(address, piece, access, code);
    }
}

EMULATOR_INLINE void note_sized(const void* place, Word bytes, Access access, const void* code) {
    if (Word(place) % bytes == 0) return note(Word(place), bytes, access, code);
    note_span(Word(place), bytes, access, code);
}

}  // namespace

void begin_trace() {
    lines.assign(256, {});
    line_shift = 64 - 8;
    lines_used = 0;
}

void trace(const void* address, Word bytes, Access access, const void* code) {
    if (Word(address) % bytes) fault(code, "misaligned atomic at %p", address);
    note(Word(address), bytes, access, code);
}

// The sorted, disjoint ranges that the last launch read or wrote.
EMULATOR_EXPORT const Range* emulator_ranges(int written, Word* count) {
    std::vector<Line> used;
    for (Line& line : lines)
        if (line.touched[written]) used.push_back(line);
    std::sort(used.begin(), used.end(), [](const Line& a, const Line& b) { return a.number < b.number; });
    ranges.clear();
    for (Line& line : used)
        for (Word bits = line.touched[written]; bits;) {
            Word carried = bits + (bits & -bits);  // Clears the lowest run of ones, and sets the bit above it.
            Word start = line.number * 64 + __builtin_ctzll(bits);
            Word end = line.number * 64 + (carried ? __builtin_ctzll(carried) : 64);
            if (!ranges.empty() && ranges.back().end == start) ranges.back().end = end;
            else ranges.push_back({start, end});
            bits &= carried;
        }
    *count = ranges.size();
    return ranges.data();
}

#define CALLER __builtin_return_address(0)
#define SIZED_HOOKS(bytes)                                                                \
    void __tsan_read##bytes(void* place) { note_sized(place, bytes, READ, CALLER); }      \
    void __tsan_write##bytes(void* place) { note_sized(place, bytes, WRITE, CALLER); }
#define UNDEFINED(name, what) \
    void __ubsan_handle_##name() { fault(CALLER, what); }

extern "C" {
void __tsan_init() {}
SIZED_HOOKS(1)
SIZED_HOOKS(2)
SIZED_HOOKS(4)
SIZED_HOOKS(8)
SIZED_HOOKS(16)
void __tsan_read_range(void* place, Word bytes) { note_span(Word(place), bytes, READ, CALLER); }
void __tsan_write_range(void* place, Word bytes) { note_span(Word(place), bytes, WRITE, CALLER); }
UNDEFINED(type_mismatch_v1, "misaligned access")
UNDEFINED(out_of_bounds, "out of bounds of a fixed-size array")
UNDEFINED(shift_out_of_bounds, "a shift by the type's width or more")
UNDEFINED(divrem_overflow, "integer division by zero")
UNDEFINED(add_overflow, "signed overflow in an addition")
UNDEFINED(sub_overflow, "signed overflow in a subtraction")
UNDEFINED(mul_overflow, "signed overflow in a multiplication")
UNDEFINED(negate_overflow, "signed overflow in a negation")
}

}  // namespace emulator
