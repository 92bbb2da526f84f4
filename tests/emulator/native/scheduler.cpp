// Runs a grid: resident warps take turns, and their lanes run in a shuffled order between sync points.
#include "launch.h"

#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <time.h>
#include <unistd.h>

#include <vector>

namespace emulator {

Running running;
Launch* launch;

namespace {

constexpr unsigned GARBAGE = 0x7ffbadad;  // NaN as a float or a double, and far out of range as an index.
constexpr Word CANARY = 0x5ca1ab1e0ddba115;
constexpr unsigned ORDERS = 16;
constexpr int TRAP_COUNT = 4, TRAPS[TRAP_COUNT] = {SIGSEGV, SIGBUS, SIGFPE, SIGVTALRM};
const char* const STOP_NAMES[] = {"the kernel's end", "__syncthreads", "__syncwarp", "a shuffle", "a vote"};

sigjmp_buf escape;
pthread_t launcher;
struct sigaction former_actions[TRAP_COUNT];
Word random_state;
volatile bool advanced;
unsigned char lane_orders[ORDERS][LANES + 1];
std::vector<Warp> warps;
std::vector<Block> blocks;
unsigned warps_a_block, blocks_started, blocks_finished;

unsigned random_below(unsigned bound) {
    random_state = random_state * 6364136223846793005 + 1442695040888963407;
    return (random_state >> 32) * bound >> 32;
}

// Each order is a ring of successors through all the lanes and the scheduler (Sattolo's shuffle).
void draw_lane_orders() {
    for (auto& successors : lane_orders) {
        for (unsigned place = 0; place <= LANES; place++) successors[place] = place;
        for (unsigned place = LANES; place > 0; place--) std::swap(successors[place], successors[random_below(place)]);
    }
}

Word& canary_of(Warp& warp, unsigned lane) { return *(Word*)(warp.stacks + lane * launch->stack_bytes); }

[[noreturn]] void run_lane() {
    run_kernel(launch->arguments);
    meet(site_of(EXIT, 0));
    __builtin_trap();
}

void start_block(Block& block) {
    char* shared = launch->shared + (&block - blocks.data()) * launch->shared_stride;
    block = {blocks_started++, warps_a_block, 0, 0, 0, shared};
    for (Word at = 0; at < launch->shared_bytes; at += 4) *(unsigned*)(shared + at) = GARBAGE;
    for (unsigned member = 0; member < warps_a_block; member++) {
        Word place = (&block - blocks.data()) * warps_a_block + member;
        Warp& warp = warps[place];
        warp.barriers_passed = 0;
        warp.runnable = true;
        warp.block = &block;
        warp.stacks = launch->stacks + place * LANES * launch->stack_bytes;
        for (unsigned lane = 0; lane < LANES; lane++) {
            char* top = warp.stacks + (lane + 1) * launch->stack_bytes;
#ifdef __x86_64__
            top -= 8;  // Where a call would have left its return address.
#endif
            warp.fibers[lane] = {top, nullptr, (void*)run_lane, nullptr, 0, 0, 0, 0, member * LANES + lane};
        }
    }
    // One stack a block is enough to show a wrong estimate, and spares the others a page fault.
    canary_of(warps[(&block - blocks.data()) * warps_a_block], 0) = CANARY;
}

// Runs every lane up to its next sync point, delivers what they exchange there, and returns that site.
EMULATOR_INLINE unsigned step(Warp& warp) {
    Fiber* lanes = warp.fibers;
    meet(0);
    advanced = true;
    unsigned site = lanes[0].site, differing = 0;
#pragma GCC unroll 32
    for (unsigned lane = 0; lane < LANES; lane++) {
        differing |= lanes[lane].site ^ site;
        lanes[lane].received = lanes[lanes[lane].source].offered;
    }
    if (differing) {
        for (current = lanes; current->site == site;) current++;
        fault(nullptr, "the warp diverged: this lane is at %s (line %u) and lane 0 at %s (line %u)",
              STOP_NAMES[stop_at(current->site)], line_at(current->site), STOP_NAMES[stop_at(site)], line_at(site));
    }
    if (stop_at(site) == VOTE) {
        Word ballot = 0;
        for (unsigned lane = 0; lane < LANES; lane++) ballot |= lanes[lane].offered << lane;
        for (unsigned lane = 0; lane < LANES; lane++) lanes[lane].received = ballot;
    }
    return site;
}

void wait_or_exit(Warp& warp, unsigned site) {
    Block& block = *warp.block;
    Warp* members = &warps[(&block - blocks.data()) * warps_a_block];
    warp.runnable = false;
    if (stop_at(site) == EXIT) {
        block.live_warps--;
    } else {
        if (block.waiting_warps++ && block.barrier_site != site)
            fault(nullptr, "the block diverged: its warps are at the __syncthreads of line %u and of line %u",
                  line_at(block.barrier_site), line_at(site));
        block.barrier_site = site;
    }
    if (block.live_warps == 0) {
        if (canary_of(members[0], 0) != CANARY) fault(nullptr, "a lane overran its stack");
        blocks_finished++;
        if (blocks_started < launch->grid_size) start_block(block);
    } else if (block.waiting_warps == block.live_warps) {
        block.waiting_warps = 0;
        block.barriers_passed++;
        for (unsigned member = 0; member < warps_a_block; member++)
            members[member].runnable = stop_at(members[member].fibers[0].site) == SYNCTHREADS;
    }
}

// A turn of several sync points keeps a warp's stacks in cache. Its length is random, so that on average as much
// happens elsewhere between a read and the write that follows it as if every warp advanced together.
void take_turn(Warp& warp) {
    running.warp = &warp;
    running.block = warp.block->index;
    running.shared = warp.block->shared;
    const unsigned char* successors = lane_orders[random_below(ORDERS)];
    for (unsigned place = 0; place <= LANES; place++) warp.fibers[place].next = &warp.fibers[successors[place]];
    current = &warp.fibers[SCHEDULER];
    for (unsigned left = 1 + random_below(2 * launch->turn - 1); left > 0; left--) {
        unsigned site = step(warp);
        if (stop_at(site) == SYNCWARP) warp.barriers_passed++;
        if (stop_at(site) == EXIT || stop_at(site) == SYNCTHREADS) return wait_or_exit(warp, site);
    }
}

__attribute__((noinline)) void run_grid() {
    random_state = launch->seed;
    draw_lane_orders();
    running.block_size = launch->block_size;
    running.grid_size = launch->grid_size;
    warps_a_block = launch->block_size / LANES;
    blocks_started = blocks_finished = 0;
    blocks.resize(launch->resident_blocks);
    warps.resize(launch->resident_blocks * warps_a_block);
    for (Block& block : blocks) start_block(block);
    // Backwards first: code that lacks a barrier most often counts on warp 0 being ahead.
    for (bool backwards = true; blocks_finished < launch->grid_size; backwards = random_below(2))
        for (size_t place = 0; place < warps.size(); place++) {
            Warp& warp = warps[backwards ? warps.size() - 1 - place : place];
            if (warp.runnable) take_turn(warp);
        }
}

void on_trap(int number, siginfo_t* info, void*) {
    if (!pthread_equal(pthread_self(), launcher)) {
        // Another thread's crash: it traps again on return, into the handler that it would have had.
        for (int trap = 0; trap < TRAP_COUNT; trap++) sigaction(TRAPS[trap], &former_actions[trap], nullptr);
        return;
    }
    if (number == SIGVTALRM) {
        if (!advanced) fault(nullptr, "stuck: no sync point or exit for %llu seconds", launch->stuck_seconds);
        advanced = false;
        return;
    }
    if (number == SIGFPE) fault(nullptr, "integer division by zero");
    fault(nullptr, "out of bounds or misaligned, at %p; reset(checked=True) gives the line", info->si_addr);
}

// CuPy compiles with -ftz=true.
struct FlushingDenormals {
#ifdef __x86_64__
    unsigned former = __builtin_ia32_stmxcsr();
    FlushingDenormals() { __builtin_ia32_ldmxcsr(former | 0x8040); }
    ~FlushingDenormals() { __builtin_ia32_ldmxcsr(former); }
#else
    unsigned former = __builtin_aarch64_get_fpcr();
    FlushingDenormals() { __builtin_aarch64_set_fpcr(former | 1 << 24); }
    ~FlushingDenormals() { __builtin_aarch64_set_fpcr(former); }
#endif
};

// A lane's stack has no room for a signal's frame. Python's own handlers also ask for the alternate stack.
struct CatchingTraps {
    stack_t former_stack;
    CatchingTraps() {
        static char room[1 << 17];
        stack_t stack = {room, 0, sizeof room};
        sigaltstack(&stack, &former_stack);
        struct sigaction action = {};
        action.sa_sigaction = on_trap;
        action.sa_flags = SA_SIGINFO | SA_ONSTACK;
        launcher = pthread_self();
        for (int trap = 0; trap < TRAP_COUNT; trap++) sigaction(TRAPS[trap], &action, &former_actions[trap]);
    }
    ~CatchingTraps() {
        for (int trap = 0; trap < TRAP_COUNT; trap++) sigaction(TRAPS[trap], &former_actions[trap], nullptr);
        sigaltstack(&former_stack, nullptr);
    }
};

// A loop that probes garbage would otherwise hang its test.
struct Watchdog {
    timer_t timer;
    bool started;
    Watchdog() {
        sigevent event = {};
        event.sigev_notify = SIGEV_THREAD_ID;
        event.sigev_signo = SIGVTALRM;
        event._sigev_un._tid = gettid();
        timespec period = {time_t(launch->stuck_seconds), 0};
        itimerspec schedule = {period, period};
        advanced = false;
        started = timer_create(CLOCK_THREAD_CPUTIME_ID, &event, &timer) == 0;
        if (started) timer_settime(timer, 0, &schedule, nullptr);
    }
    ~Watchdog() {
        if (started) timer_delete(timer);
    }
};

}  // namespace

void fault(const void* code, const char* format, ...) {
    Word lane = current - running.warp->fibers;  // No lane at all in the scheduler, or on a trap inside libm.
    unsigned thread = running.warp->fibers[lane < LANES ? lane : 0].thread;
    int used = snprintf(launch->fault, sizeof launch->fault, "block %u, thread %u: ", running.block, thread);
    va_list details;
    va_start(details, format);
    vsnprintf(launch->fault + used, sizeof launch->fault - used, format, details);
    va_end(details);
    launch->fault_code = code ? (const void*)offset_in_library(code) : nullptr;
    siglongjmp(escape, 1);
}

// One launch at a time: Python holds the emulator's lock.
EMULATOR_EXPORT void emulator_launch(Launch* described) {
    launch = described;
    begin_trace();
    begin_races();
    FlushingDenormals flushing;
    CatchingTraps catching;
    Watchdog watchdog;
    Fiber* volatile callers_register = current;
    if (sigsetjmp(escape, 1) == 0) run_grid();
    current = callers_register;
}

}  // namespace emulator
