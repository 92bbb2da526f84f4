"""Each kernel against its twin, on any device. The CUDA tests plant faults, and see these fail."""
