"""The core, compiled for AVX2."""

include "_core.pyx"
