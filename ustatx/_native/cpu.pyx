"""Detect which builds of the core this CPU and operating system support. Compiled as baseline code."""

cdef extern from *:
    """
    #if defined(_M_X64)
    #include <windows.h>
    #define HAS_AVX2 IsProcessorFeaturePresent(40 /* PF_AVX2_INSTRUCTIONS_AVAILABLE */)
    #define HAS_AVX512 IsProcessorFeaturePresent(41 /* PF_AVX512F_INSTRUCTIONS_AVAILABLE */)
    #elif defined(__x86_64__)
    #define HAS(feature) (__builtin_cpu_supports(feature) != 0)
    #define HAS_AVX2 (HAS("avx2") && HAS("fma") && HAS("bmi2"))
    #define HAS_AVX512 (HAS_AVX2 && HAS("avx512f") && HAS("avx512dq") && HAS("avx512vl") && HAS("avx512bw"))
    #else
    #define HAS_AVX2 0
    #define HAS_AVX512 0
    #endif
    """
    bint HAS_AVX2
    bint HAS_AVX512


def instruction_sets():
    """Return the names of the supported builds, slowest first."""
    return ["baseline"] + (["avx2"] if HAS_AVX2 else []) + (["avx512"] if HAS_AVX512 else [])
