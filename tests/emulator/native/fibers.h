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
constexpr unsigned SCHEDULER = LANES;  // Its place among a warp's fibers.

enum Stop : unsigned { EXIT, SYNCTHREADS, SYNCWARP, SHUFFLE, VOTE };
enum Access : unsigned { READ, WRITE, ATOMIC };

constexpr unsigned site_of(Stop stop, unsigned line) { return line << 3 | stop; }
constexpr Stop stop_at(unsigned site) { return Stop(site & 7); }
constexpr unsigned line_at(unsigned site) { return site >> 3; }

// `meet` knows these offsets.
struct alignas(64) Fiber {
    void *stack, *frame, *resume;
    Fiber* next;
    Word offered;
    unsigned site, source;
    Word received;
    unsigned thread;
};

// In a register, because each switch waits on the last through it.
#if defined(__x86_64__)
register Fiber* current asm("r15");
#elif defined(__aarch64__)
register Fiber* current asm("x28");
#else
#error "The emulator switches contexts on x86-64 and AArch64 only."
#endif

struct Block {
    unsigned index, live_warps, waiting_warps, barrier_site, barriers_passed;
    char* shared;
};

struct Warp {
    Fiber fibers[LANES + 1];
    unsigned barriers_passed;
    bool runnable;
    Block* block;
    char* stacks;
};

struct Running {
    Warp* warp;
    char* shared;
    unsigned block, block_size, grid_size;
};

#pragma GCC visibility push(hidden)
extern Running running;
[[noreturn]] void fault(const void* code, const char* format, ...);
void trace(const void* address, Word bytes, Access access, const void* code);
void run_kernel(void** arguments);
#pragma GCC visibility pop

// Hands over to the next fiber. Returns once every lane has arrived, with what lane `source` offered.
// Every register is clobbered, so only live values are saved, and each site has its own predicted jump.
EMULATOR_INLINE Word meet(unsigned site, Word offered = 0, unsigned source = 0) {
    Word request = site | Word(source % LANES) << 32;
#if defined(__x86_64__)
    asm volatile(
        "movq %0, 32(%%r15)\n movq %1, 40(%%r15)\n"
        "leaq 1f(%%rip), %1\n movq %%rsp, (%%r15)\n movq %%rbp, 8(%%r15)\n movq %1, 16(%%r15)\n"
        "movq 24(%%r15), %%r15\n movq (%%r15), %%rsp\n movq 8(%%r15), %%rbp\n jmpq *16(%%r15)\n"
        "1: movq 48(%%r15), %0"
        : "+a"(offered), "+d"(request), "+r"(current)
        :
        : "rbx", "rcx", "rsi", "rdi", "r8", "r9", "r10", "r11", "r12", "r13", "r14", "xmm0", "xmm1", "xmm2", "xmm3",
          "xmm4", "xmm5", "xmm6", "xmm7", "xmm8", "xmm9", "xmm10", "xmm11", "xmm12", "xmm13", "xmm14", "xmm15",
          "memory", "cc");
    return offered;
#else
    register Word value asm("x0") = offered;
    register Word scratch asm("x1") = request;
    asm volatile(
        "stp x0, x1, [x28, 32]\n"
        "mov x0, sp\n adr x1, 1f\n stp x0, x29, [x28]\n str x1, [x28, 16]\n"
        "ldr x28, [x28, 24]\n ldp x0, x29, [x28]\n ldr x1, [x28, 16]\n mov sp, x0\n br x1\n"
        "1: ldr x0, [x28, 48]"
        : "+r"(value), "+r"(scratch), "+r"(current)
        :
        : "x2", "x3", "x4", "x5", "x6", "x7", "x8", "x9", "x10", "x11", "x12", "x13", "x14", "x15", "x16", "x17", "x18",
          "x19", "x20", "x21", "x22", "x23", "x24", "x25", "x26", "x27", "x30", "v0", "v1", "v2", "v3", "v4", "v5",
          "v6", "v7", "v8", "v9", "v10", "v11", "v12", "v13", "v14", "v15", "v16", "v17", "v18", "v19", "v20", "v21",
          "v22", "v23", "v24", "v25", "v26", "v27", "v28", "v29", "v30", "v31", "memory", "cc");
    return value;
#endif
}

}  // namespace emulator
