"""Write the synthetic sequence as a pair folder: ``python -m runtime.demo pair/``."""

import argparse
from pathlib import Path
from typing import Tuple

from runtime.errors import run_command, say
from runtime.sources import Frame
from runtime.sources.writer import PairWriter
from runtime.synthetic import LAP, render_sequence


def write_demo(folder: Path, frames: int = LAP, size: Tuple[int, int] = (640, 480), seed: int = 0) -> None:
    """Render the sequence into a new or empty folder."""
    writer = PairWriter(folder)
    for visible, thermal, box in render_sequence(frames, size, seed):
        writer.write(Frame(visible, thermal), box)


def main() -> None:
    """Run the command."""
    parser = argparse.ArgumentParser(prog="python -m runtime.demo", description=__doc__)
    parser.add_argument("folder", type=Path, help="where to write; a pair that is already there is kept")
    folder = parser.parse_args().folder
    if (folder / "groundtruth.txt").exists():
        say(f"{folder} already holds a pair; keeping it")
        return
    write_demo(folder)
    say(f"wrote {LAP} frames to {folder}")


if __name__ == "__main__":
    run_command(main)
