"""The implementation of ``python -m benchmarks.evaluate``."""
