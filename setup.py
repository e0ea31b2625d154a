"""Builds the compiled core once for each instruction set. The package metadata is in pyproject.toml."""

import os
import sys
import sysconfig

import numpy
from Cython.Build import cythonize
from setuptools import Extension, setup

IS_MSVC = sys.platform == "win32"
# False for universal2, whose Arm half rejects the AVX flags. Such a build has only the baseline core.
IS_X86_64 = sysconfig.get_platform().endswith(("x86_64", "amd64"))

# Do not add -ffast-math: it reorders floating-point sums and removes the NaN checks.
OPTIMIZATION_FLAGS = ["/O2"] if IS_MSVC else [
    "-O3", "-g0", "-fno-math-errno", "-fno-trapping-math", "-fno-wrapv",
    "--param=unroll-jam-max-unroll=0",  # gcc's unroll-and-jam spills the accumulators to memory
    "-fno-inline-functions-called-once",  # inlining a hot loop into a large caller also spills them
]  # fmt: skip
AVX2_FLAGS = ["/arch:AVX2"] if IS_MSVC else ["-mavx2", "-mfma", "-mbmi2"]
AVX512_FLAGS = ["/arch:AVX512"] if IS_MSVC else [
    *AVX2_FLAGS, "-mavx512f", "-mavx512dq", "-mavx512vl", "-mavx512bw", "-mprefer-vector-width=512",
]  # fmt: skip


def create_extension(name, flags=(), panel_bytes=32):
    """`panel_bytes` is the width of the distance loop's accumulators, which must fit in registers."""
    return Extension(
        name,
        [name.replace(".", "/") + ".pyx"],
        depends=["ustatx/include/ustatx.h"],
        include_dirs=[numpy.get_include(), "ustatx/include"],
        define_macros=[
            ("NPY_NO_DEPRECATED_API", "NPY_1_7_API_VERSION"),
            ("PANEL_BYTES", panel_bytes),
            ("PREFETCH", "__noop" if IS_MSVC else "__builtin_prefetch"),
        ],
        extra_compile_args=[*OPTIMIZATION_FLAGS, *flags],
    )


extensions = [
    create_extension("ustatx._core"),
    create_extension("ustatx._native.cpu"),
    create_extension("ustatx.limits._inversion"),
    create_extension("ustatx._inference.resampling._labels"),
    create_extension("ustatx.shape._solvers"),
]
if IS_X86_64:
    extensions += [
        create_extension("ustatx._native.avx2", AVX2_FLAGS, panel_bytes=64),
        create_extension("ustatx._native.avx512", AVX512_FLAGS, panel_bytes=256),
    ]

setup(
    ext_modules=cythonize(
        extensions,
        build_dir="build/cython",
        include_path=[".", "ustatx"],
        compiler_directives={
            "language_level": 3,
            "boundscheck": False,
            "wraparound": False,
            "cdivision": True,
            "initializedcheck": False,
            "freethreading_compatible": True,
        },
    ),
    options={"build_ext": {"parallel": os.cpu_count()}},
)
