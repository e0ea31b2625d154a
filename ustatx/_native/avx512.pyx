"""The core, compiled for AVX512."""

include "_core.pyx"
