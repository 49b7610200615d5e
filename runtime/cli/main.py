"""The ``rgbt-tracker`` command, which dispatches to the module of a subcommand."""

import argparse
import sys

from runtime.bootstrap import launch_command
from runtime.version import VERSION

SUBCOMMANDS = {
    "track": ("runtime.cli.track", "track a target in recordings or cameras"),
    "align": ("runtime.cli.align", "measure the rig of two cameras"),
    "demo": ("runtime.cli.demo", "write a synthetic pair directory"),
    "doctor": ("runtime.cli.doctor", "check this machine"),
    "engine": ("engines.cli", "build and verify a bundle's engines"),
    "bench": ("benchmarks.speed.cli", "measure speed"),
    "eval": ("benchmarks.accuracy.cli", "measure accuracy"),
    "export": ("export.__main__", "export weights as a bundle"),
    "train": ("training.__main__", "train or fine-tune a model"),
}


def main() -> None:
    """Run the subcommand that the first argument names, with the other arguments."""
    parser = argparse.ArgumentParser(prog="rgbt-tracker", description="Color + thermal target tracking.")
    parser.add_argument("--version", action="version", version=f"%(prog)s {VERSION}")
    subparsers = parser.add_subparsers(dest="subcommand", metavar="COMMAND")
    subparsers.required = True  # Python 3.6 has no such keyword argument.
    for name, (_, description) in SUBCOMMANDS.items():
        subparsers.add_parser(name, help=description)
    name = parser.parse_args(sys.argv[1:2]).subcommand
    sys.argv[:2] = [f"{parser.prog} {name}"]
    launch_command(SUBCOMMANDS[name][0])
