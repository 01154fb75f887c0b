"""A contestant that does a workload's count of multiply-adds in registers, and nothing else."""

import ctypes
import tempfile
from string import Template

from peers import Arrays, Call, Spec

from tuner.base.target import parse_target
from tuner.codegen.toolchain import build_library

_CHAINS = 12
"""More than a processor has multiply-adds in flight, and fewer than it has registers."""
_PIECES = 64
_SOURCE = Template("""
typedef float vector __attribute__((vector_size($bytes)));
volatile float sink;

__attribute__((visibility("default"))) void spin(long steps, int threads, float factor) {
  #pragma omp parallel for schedule(dynamic) num_threads(threads)
  for (int piece = 0; piece < $pieces; piece++) {
    vector sums[$chains], scale = factor - (vector){0}, total = {0};
    #pragma GCC unroll $chains
    for (int chain = 0; chain < $chains; chain++) sums[chain] = scale * (float)(chain + piece);
    for (long step = 0; step < steps; step++) {
      #pragma GCC unroll $chains
      for (int chain = 0; chain < $chains; chain++) sums[chain] = sums[chain] * scale + scale;
    }
    #pragma GCC unroll $chains
    for (int chain = 0; chain < $chains; chain++) total += sums[chain];
    for (int lane = 0; lane < $bytes / 4; lane++) sink = total[lane];
  }
}
""")


def multiply_adds(target: str, flops: float, _spec: Spec, _arrays: Arrays, threads: int) -> Call:
    arch = parse_target(target).arch
    source = _SOURCE.substitute(bytes=arch.vector_bytes, chains=_CHAINS, pieces=_PIECES)
    with tempfile.NamedTemporaryFile(suffix=".so") as file:
        file.write(build_library(source, arch))
        file.flush()
        spin = ctypes.CDLL(file.name).spin
    spin.argtypes, spin.restype = (ctypes.c_long, ctypes.c_int, ctypes.c_float), None
    steps = round(flops / 2 / (arch.vector_bytes // 4) / _CHAINS / _PIECES)
    return lambda: spin(steps, threads, 0.5)
