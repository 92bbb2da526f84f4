"""CuPy's exceptions."""

INVALID_VALUE, INVALID_PITCH, NO_DEVICE, INVALID_DEVICE, NOT_FOUND = 1, 12, 100, 101, 500
ILLEGAL_ADDRESS = 700
BLAS_INVALID_VALUE, BLAS_EXECUTION_FAILED, BLAS_NOT_SUPPORTED = 7, 13, 15


class _StatusError(RuntimeError):
    _texts = None

    def __init__(self, status):
        super().__init__(self._texts.get(status, f"error {status}"))
        self.status = status

    def __reduce__(self):
        return type(self), (self.status,)


class CUDARuntimeError(_StatusError):
    _texts = {
        INVALID_VALUE: "cudaErrorInvalidValue: invalid argument",
        2: "cudaErrorMemoryAllocation: out of memory",
        INVALID_PITCH: "cudaErrorInvalidPitchValue: invalid pitch argument",
        35: "cudaErrorInsufficientDriver: CUDA driver version is insufficient for CUDA runtime version",
        NO_DEVICE: "cudaErrorNoDevice: no CUDA-capable device is detected",
        INVALID_DEVICE: "cudaErrorInvalidDevice: invalid device ordinal",
        ILLEGAL_ADDRESS: "cudaErrorIllegalAddress: an illegal memory access was encountered",
    }


class CUDADriverError(_StatusError):
    _texts = {
        INVALID_VALUE: "CUDA_ERROR_INVALID_VALUE: invalid argument",
        NOT_FOUND: "CUDA_ERROR_NOT_FOUND: named symbol not found",
        ILLEGAL_ADDRESS: "CUDA_ERROR_ILLEGAL_ADDRESS: an illegal memory access was encountered",
    }


class CUBLASError(_StatusError):
    _texts = {
        BLAS_INVALID_VALUE: "CUBLAS_STATUS_INVALID_VALUE",
        BLAS_EXECUTION_FAILED: "CUBLAS_STATUS_EXECUTION_FAILED",
        BLAS_NOT_SUPPORTED: "CUBLAS_STATUS_NOT_SUPPORTED",
    }


class OutOfMemoryError(MemoryError):
    def __init__(self, size, total, limit=0):
        super().__init__(size, total, limit)

    def __str__(self):
        return f"Out of memory allocating {self.args[0]:,} bytes (allocated so far: {self.args[1]:,} bytes)."


class CompileException(Exception):
    def __init__(self, msg, source, name, options, backend="nvrtc"):
        super().__init__(msg, source, name, options, backend)

    def __str__(self):
        return self.args[0]
