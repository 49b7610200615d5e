"""The entry point of ``python -m runtime.track``."""

from runtime.bootstrap import launch_command

if __name__ == "__main__":
    launch_command("runtime.cli.track")
