"""Helpers for files, logging, signals, text tables, URLs and system information."""
