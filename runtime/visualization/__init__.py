"""Rendering frames and results as images."""
