"""Compiles each [text, options] to a cubin with NVRTC, which needs no driver. Answers with it in hex, and the log."""

import json
import sys

from cupy.cuda import nvrtc


def compiled(job):
    text, options = job
    program = nvrtc.createProgram(text, "module.cu", [], [])
    # A hit in NVRTC's own cache would leave the assembler's report out of the log.
    uncached = ["--no-cache"] if nvrtc.getVersion() >= (12, 9) else []
    try:
        nvrtc.compileProgram(program, [*options, *uncached])
        cubin = nvrtc.getCUBIN(program) + b"\0"  # CuPy drops the last byte, as if it ended a string
    except nvrtc.NVRTCError:
        cubin = b""
    return cubin.hex(), nvrtc.getProgramLog(program)


json.dump([compiled(job) for job in json.load(sys.stdin)], sys.stdout)
