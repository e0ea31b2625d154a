"""The tile function, compiled for AVX2."""

include "_tile_baseline.pyx"
