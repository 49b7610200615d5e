"""Per-target tracking logic, above an inference session."""
