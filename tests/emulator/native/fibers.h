// A fiber for each CUDA thread. The lanes of a warp hand over to one another, and the last to the scheduler.
// No standard header is included: kernels declare their own integer types, as they must under NVRTC.
#pragma once

#define EMULATOR_INLINE __attribute__((always_inline)) inline
#ifdef __SANITIZE_THREAD__
#define EMULATOR_UNTRACED __attribute__((noinline, no_sanitize("thread", "undefined"))) inline
#else
#define EMULATOR_UNTRACED EMULATOR_INLINE
#endif

namespace emulator {

using Word = unsigned long long;
constexpr unsigned LANES = 32;
constexpr unsigned SCHEDULER = LANES;  // Its place among a warp's contexts.

enum Stop : unsigned { EXIT, SYNCTHREADS, SYNCWARP, SHUFFLE, VOTE };
enum Access : unsigned { READ, WRITE, ATOMIC };

constexpr unsigned site_of(Stop stop, unsigned line) { return line << 3 | stop; }
constexpr Stop stop_at(unsigned site) { return Stop(site & 7); }
constexpr unsigned line_at(unsigned site) { return site >> 3; }

struct Context {
    void *stack, *frame, *resume;
};

struct Block {
    unsigned index, live_warps, waiting_warps, barrier_site, barriers_passed;
    char* shared;
};

struct Warp {
    Context contexts[LANES + 1];
    Word offered[LANES];
    unsigned sites[LANES];
    unsigned first_thread, barriers_passed;
    bool runnable;
    Block* block;
    char* stacks;
};

struct Running {
    Warp* warp;
    const unsigned char* successors;
    char* shared;
    unsigned lane, first_thread, block, block_size, grid_size, ballot;
    Word published[LANES];  // A copy, since early lanes offer their next value before late ones have read the last.
};

#pragma GCC visibility push(hidden)
extern Running running;
[[noreturn]] void fault(const void* code, const char* format, ...);
void trace(const void* address, Word bytes, Access access, const void* code);
void run_kernel(void** arguments);
#pragma GCC visibility pop

// Inlined with every register clobbered, so only live values are saved and each site has its own predicted jump.
EMULATOR_INLINE void jump(Context* from, Context* to) {
#if defined(__x86_64__)
    asm volatile(
        "leaq 1f(%%rip), %%rax\n movq %%rsp, (%0)\n movq %%rbp, 8(%0)\n movq %%rax, 16(%0)\n"
        "movq (%1), %%rsp\n movq 8(%1), %%rbp\n jmpq *16(%1)\n 1:"
        : "+D"(from), "+S"(to)
        :
        : "rax", "rbx", "rcx", "rdx", "r8", "r9", "r10", "r11", "r12", "r13", "r14", "r15", "xmm0", "xmm1", "xmm2",
          "xmm3", "xmm4", "xmm5", "xmm6", "xmm7", "xmm8", "xmm9", "xmm10", "xmm11", "xmm12", "xmm13", "xmm14", "xmm15",
          "memory", "cc");
#elif defined(__aarch64__)
    register Context* saved asm("x0") = from;
    register Context* loaded asm("x1") = to;
    asm volatile(
        "mov x2, sp\n adr x3, 1f\n stp x2, x29, [%0]\n str x3, [%0, 16]\n"
        "ldp x2, x29, [%1]\n ldr x3, [%1, 16]\n mov sp, x2\n br x3\n 1:"
        : "+r"(saved), "+r"(loaded)
        :
        : "x2", "x3", "x4", "x5", "x6", "x7", "x8", "x9", "x10", "x11", "x12", "x13", "x14", "x15", "x16", "x17", "x18",
          "x19", "x20", "x21", "x22", "x23", "x24", "x25", "x26", "x27", "x28", "x30", "v0", "v1", "v2", "v3", "v4",
          "v5", "v6", "v7", "v8", "v9", "v10", "v11", "v12", "v13", "v14", "v15", "v16", "v17", "v18", "v19", "v20",
          "v21", "v22", "v23", "v24", "v25", "v26", "v27", "v28", "v29", "v30", "v31", "memory", "cc");
#else
#error "The emulator switches contexts on x86-64 and AArch64 only."
#endif
}

// Returns once every lane of the warp has arrived and offered its value.
EMULATOR_UNTRACED void meet(unsigned site, Word value) {
    Warp* warp = running.warp;
    unsigned lane = running.lane, next = running.successors[lane];
    warp->sites[lane] = site;
    warp->offered[lane] = value;
    running.lane = next;
    jump(&warp->contexts[lane], &warp->contexts[next]);
}

}  // namespace emulator
