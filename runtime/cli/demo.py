"""Write the synthetic sequence as a pair directory."""

import argparse
import sys
from pathlib import Path
from typing import Tuple

from runtime.sinks.recorder import PairWriter
from runtime.sources import Frame
from runtime.synthetic import PERIOD_FRAMES, render_sequence
from runtime.utils.log import logger


def write_demo(
    directory: Path, frames: int = PERIOD_FRAMES, size: Tuple[int, int] = (640, 480), seed: int = 0
) -> None:
    """Render the sequence into a new or empty directory."""
    writer = PairWriter(directory)
    for visible, thermal, box in render_sequence(frames, size, seed):
        writer.write(Frame(visible, thermal), box)


def main() -> None:
    """Run the command."""
    parser = argparse.ArgumentParser(prog=sys.argv[0], description=__doc__)
    parser.add_argument("directory", type=Path, help="the output directory; an existing pair is kept")
    directory = parser.parse_args().directory
    if (directory / "groundtruth.txt").exists():
        logger.info(f"{directory} already contains a pair; keeping it")
        return
    write_demo(directory)
    logger.info(f"wrote {PERIOD_FRAMES} frames to {directory}")
