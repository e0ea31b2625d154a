"""The tile function, compiled for AVX-512."""

include "_tile_baseline.pyx"
