"""What each compute capability offers, from the CUDA programming guide's table."""

DEFAULT_SHARED_BYTES = 48 << 10

# Kilobytes of shared memory a block may opt in to; the same for a multiprocessor; its resident threads, and blocks.
_LIMITS = {
    (7, 0): (96, 96, 2048, 32),
    (7, 5): (64, 64, 1024, 16),
    (8, 0): (163, 164, 2048, 32),
    (8, 6): (99, 100, 1536, 16),
    (8, 9): (99, 100, 1536, 24),
    (9, 0): (227, 228, 2048, 32),
}


def _limits(settings):
    return _LIMITS.get(tuple(settings.capability), (48, 64, 2048, 32))


def resident_blocks(settings, block_size, shared_bytes):
    """Each of a multiprocessor's four parts has 16,384 registers, which a thread takes eight at a time."""
    block, multiprocessor, threads, blocks = _limits(settings)
    warps = min(4 * (16384 // (32 * 8 * -(-settings.registers // 8))), threads // 32)
    reserved = (multiprocessor - block) << 10  # For each block.
    return min(blocks, warps * 32 // block_size, (multiprocessor << 10) // max(shared_bytes + reserved, 1))


def properties_of(settings):
    block, multiprocessor, threads, _ = _limits(settings)
    return {
        "name": b"Emulated GPU",
        "major": settings.capability[0],
        "minor": settings.capability[1],
        "multiProcessorCount": settings.multiprocessors,
        "totalGlobalMem": settings.memory,
        "sharedMemPerBlock": DEFAULT_SHARED_BYTES,
        "sharedMemPerBlockOptin": block << 10,
        "sharedMemPerMultiprocessor": multiprocessor << 10,
        "maxThreadsPerMultiProcessor": threads,
    }
