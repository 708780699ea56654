"""Numba compilation, SIMD vectors and Fourier transforms."""
