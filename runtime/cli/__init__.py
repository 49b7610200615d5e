"""The commands: argument parsing, stdin, signals and diagnostics."""
