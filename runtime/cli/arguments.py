"""The command-line flags that select a frame source."""

import argparse
import shlex
import sys
from pathlib import Path
from typing import Any

from runtime.errors import UserError
from runtime.sources import FrameSource, open_pair, open_sources
from runtime.utils.urls import redact_credentials


class SourceParser(argparse.ArgumentParser):
    """A parser with the source flags."""

    def __init__(self, description: str) -> None:
        super().__init__(prog=sys.argv[0], description=description)
        add = self.add_argument_group("input").add_argument
        add("--video", metavar="DIR", help="a pair directory")
        add(
            "--visible",
            metavar="SOURCE",
            help="a video, an image directory, /dev/videoN, csi://N or rtsp://...",
        )
        add(
            "--thermal",
            metavar="SOURCE",
            help="the same, or lepton:, boson:, p2pro: or tc001: before /dev/videoN",
        )
        add("--verbose", action="store_true", help="show the messages of native libraries")

    def error(self, message: str) -> Any:
        """Exit with ``message`` on one line, without credentials."""
        self.exit(2, f"error: {redact_credentials(message)}; see `{self.prog} --help`\n")


def open_input(args: argparse.Namespace) -> FrameSource:
    """Open the source that the flags in ``args`` select."""
    if bool(args.video) == bool(args.visible or args.thermal):
        raise UserError("name the input once: --video DIR, or --visible SOURCE and --thermal SOURCE")
    if args.video and ("://" in args.video or args.video.startswith("/dev/video")):
        raise UserError("--video takes a pair directory: name a camera with --visible or --thermal")
    return open_pair(Path(args.video)) if args.video else open_sources(args.visible, args.thermal)


def format_source_flags(args: argparse.Namespace) -> str:
    """Return the source flags of ``args``, shell-quoted and without credentials."""
    flags = [(flag, getattr(args, flag)) for flag in ("video", "visible", "thermal")]
    return " ".join(f"--{flag} {shlex.quote(redact_credentials(value))}" for flag, value in flags if value)
