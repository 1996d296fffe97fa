"""The footing of every compiled kernel: SIMD numbers, packed tables and C entry points."""
