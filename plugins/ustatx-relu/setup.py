"""Builds the tile function once for each instruction set that ustatx supports."""

import sys
import sysconfig

from Cython.Build import cythonize
from setuptools import Extension, setup

IS_MSVC = sys.platform == "win32"
OPTIMIZATION_FLAGS = ["/O2"] if IS_MSVC else [
    "-O3", "-g0", "-fno-math-errno", "-fno-trapping-math", "-fno-wrapv",
    "--param=unroll-jam-max-unroll=0",  # gcc's unroll-and-jam spills the accumulators to memory
]  # fmt: skip
AVX2_FLAGS = ["/arch:AVX2"] if IS_MSVC else ["-mavx2", "-mfma"]
AVX512_FLAGS = ["/arch:AVX512"] if IS_MSVC else [
    *AVX2_FLAGS, "-mavx512f", "-mavx512dq", "-mavx512vl", "-mprefer-vector-width=512",
]  # fmt: skip


def create_extension(name, flags=(), panel_width=4):
    """`panel_width` is the number of accumulators for each row. Those of four rows must fit in registers."""
    # If gcc unrolls the panel loop before vectorization, it vectorizes the outer loop instead, which is slower.
    unroll_flags = [] if IS_MSVC else [f"--param=max-completely-peel-times={min(panel_width // 2, 4)}"]
    return Extension(
        f"ustatx_relu.{name}",
        [f"src/ustatx_relu/{name}.pyx"],
        define_macros=[("PANEL_WIDTH", panel_width)],
        extra_compile_args=[*OPTIMIZATION_FLAGS, *unroll_flags, *flags],
    )


extensions = [create_extension("_smoother"), create_extension("_tile_baseline")]
if sysconfig.get_platform().endswith(("x86_64", "amd64")):
    extensions.append(create_extension("_tile_avx2", AVX2_FLAGS, panel_width=8))
    extensions.append(create_extension("_tile_avx512", AVX512_FLAGS, panel_width=32))

setup(
    ext_modules=cythonize(
        extensions,
        build_dir="build",
        compiler_directives={
            "language_level": 3,
            "boundscheck": False,
            "wraparound": False,
            "cdivision": True,
            "freethreading_compatible": True,
        },
    )
)
