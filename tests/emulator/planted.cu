// Kernels for tests/test_emulator.py. An argument switches each one's bug on.
constexpr unsigned ALL = 0xffffffffu;

struct Span {
    float* data;
    long long first, last;
};

extern "C" __global__ void double_into(Span source, Span target) {
    const int thread = blockIdx.x * blockDim.x + threadIdx.x, threads = gridDim.x * blockDim.x;
    for (long long i = source.first + thread; i < source.last; i += threads) {
        asm("prefetch.global.L2 [%0];" ::"l"(source.data + i));
        target.data[i - source.first + target.first] = 2 * source.data[i];
    }
}

extern "C" __global__ void warp_functions(double* out) {
    const int thread = threadIdx.x;
    out += thread * 7;
    out[0] = __shfl_sync(ALL, thread, 32 + 5);
    out[1] = __shfl_xor_sync(ALL, thread + .5f, 3);
    out[2] = __shfl_up_sync(ALL, (long long)thread << 40, 2);
    out[3] = __shfl_xor_sync(ALL, thread / 3., 16);
    out[4] = __ballot_sync(ALL, thread % 32 % 3 ? 0 : 6);
    out[5] = __any_sync(ALL, thread == 40);
    out[6] = __umul64hi(~0ull, ALL);
}

extern "C" __global__ void atomics(int* whole, float* real) {
    const int thread = blockIdx.x * blockDim.x + threadIdx.x;
    atomicAdd(whole, 1);
    atomicMin(whole + 1, thread);
    atomicMax(whole + 2, thread);
    if (atomicCAS(whole + 4, 0, __CUDA_ARCH__) == 0) atomicAdd(whole + 3, 1);
#if __CUDA_ARCH__ >= 900
    atomicAdd(reinterpret_cast<float4*>(real), make_float4(1, 2, 3, 4));
#else
    for (int i = 0; i < 4; i++) atomicAdd(real + i, i + 1.f);
#endif
}

extern "C" __global__ void __launch_bounds__(128, 2) reverse(float* out, int bug) {
    extern __shared__ float4 on_chip[];
    float* held = reinterpret_cast<float*>(on_chip);
    held[threadIdx.x] = threadIdx.x;
    if (blockDim.x > 32 && bug) __syncwarp();
    if (blockDim.x > 32 && !bug) __syncthreads();
    if (blockDim.x == 32 && !bug) __syncwarp();
    out[blockIdx.x * blockDim.x + threadIdx.x] = held[blockDim.x - 1 - threadIdx.x];
}

extern "C" __global__ void count(float* total, int bug) {
    if (threadIdx.x) return;
    if (bug) *total += 1;
    else atomicAdd(total, 1.f);
}

extern "C" __global__ void control_flow(int* values, int flaw) {
    int value = values[threadIdx.x];
    if (flaw == 1 && threadIdx.x % 2) value += __shfl_xor_sync(ALL, value, 1);
    else value -= __shfl_xor_sync(ALL, value, 1);
    if (flaw == 2 && threadIdx.x == 7) return;
    if (flaw == 3 && threadIdx.x < 32) __syncthreads();
    else __syncthreads();
    if (threadIdx.x >= 32) return;  // A whole warp may leave before a barrier.
    __syncthreads();
    __syncwarp(flaw == 4 ? 0xffff : ALL);
    values[flaw == 5 ? 1 << 30 : threadIdx.x] = value;
    while (flaw == 6 && atomicCAS(values, 1, 2) != 1) {}
}

extern "C" __global__ void touch(float* values, int access, int index) {
    extern __shared__ float4 on_chip[];
    float local[3] = {values[0], values[1], values[2]};
    if (access == 0) values[0] = values[index];
    if (access == 1) values[index] = 1;
    if (access == 2) atomicAdd(values + index, 1.f);
    if (access == 3) reinterpret_cast<float*>(on_chip)[index] = 1;
    if (access == 4) values[0] = __ldcg(reinterpret_cast<float4*>(values + index)).y;
    if (access == 5) values[0] = local[index];
    if (access == 6) values[0] = index * index;
}

// Counts updates, and how many others each one missed between its read and its write.
extern "C" __global__ void staleness(int* figures, int rounds) {
    while (rounds--) {
        const int seen = __shfl_sync(ALL, figures[0], 0);
        if (threadIdx.x == 0) atomicAdd(figures + 1, atomicAdd(figures, 1) - seen);
        __syncwarp();
    }
}
