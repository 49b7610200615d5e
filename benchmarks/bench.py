"""The entry point of ``python -m benchmarks.bench``."""

from runtime.bootstrap import launch_command

if __name__ == "__main__":
    launch_command("benchmarks.speed.cli")
