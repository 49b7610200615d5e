"""Training data: readers, patch pools and synthesized examples."""
