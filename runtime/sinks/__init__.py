"""Consumers of tracked frames: box files, videos, a window, recordings and charts."""
