"""The implementation of ``python -m benchmarks.bench``."""
