"""The Cantor expansion of Gaussian kernels."""
