"""The entry point of ``python -m engines``."""

from runtime.bootstrap import launch_command

if __name__ == "__main__":
    launch_command("engines.cli")
