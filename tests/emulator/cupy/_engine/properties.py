"""What each compute capability offers, from the CUDA programming guide's table."""

DEFAULT_SHARED_BYTES = 48 << 10

# Kilobytes of shared memory a block may opt in to; the same for a multiprocessor; and its resident threads.
_LIMITS = {
    (7, 0): (96, 96, 2048),
    (7, 5): (64, 64, 1024),
    (8, 0): (163, 164, 2048),
    (8, 6): (99, 100, 1536),
    (8, 9): (99, 100, 1536),
    (9, 0): (227, 228, 2048),
}


def properties_of(settings):
    block, multiprocessor, threads = _LIMITS.get(tuple(settings.capability), (48, 64, 2048))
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
