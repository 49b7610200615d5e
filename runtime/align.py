"""Measure how a colour and a thermal camera align, and write it as a rig file."""

import argparse
import shlex
import time
from itertools import islice
from pathlib import Path
from typing import Iterator, List, Union

from runtime.alignment.automatic import fit_frames
from runtime.alignment.clicks import click_points
from runtime.alignment.points import fit_points, read_points
from runtime.alignment.preview import preview
from runtime.console import SourceParser, input_flags, library_messages, open_input
from runtime.errors import UserError, run_command, say
from runtime.outputs.drawing import save_picture, snapshot
from runtime.outputs.guard import check_outputs, check_suffix
from runtime.rig import save_rig, size_of
from runtime.sources import Frame, LivePair, Pair
from runtime.sources.images import IMAGE_SUFFIXES

_SAMPLES = 6
_LONGEST_STEP = 60  # Frames between the samples of a recording.
_LIVE_STEP_SECONDS = 0.5


def parser() -> argparse.ArgumentParser:
    """The command's flags."""
    flags = SourceParser("python -m runtime.align", __doc__)
    add = flags.add_argument_group("method (default: automatic)").add_mutually_exclusive_group().add_argument
    add("--click", action="store_true", help="click matching points in a window")
    add("--points", type=Path, metavar="FILE", help="rows of visible_x,visible_y,thermal_x,thermal_y")
    add(
        "--snapshot",
        type=Path,
        metavar="FILE",
        help="only save both streams under a grid, to read points from",
    )
    add = flags.add_argument_group("output").add_argument
    add("--output", type=Path, default=Path("rig.json"), metavar="FILE", help="default: rig.json")
    add("--preview", type=Path, metavar="FILE", help="default: the rig's name with -preview.png")
    return flags


def align(args: argparse.Namespace) -> None:
    """Run what the flags ask for."""
    picture = args.preview or args.output.parent / f"{args.output.stem}-preview.png"
    check_suffix("--preview", picture, IMAGE_SUFFIXES)
    check_suffix("--snapshot", args.snapshot, IMAGE_SUFFIXES)
    points = read_points(args.points) if args.points else None
    with open_input(args) as source:
        if len(source.names) < 2:
            raise UserError("a rig joins two streams: name a visible and a thermal one")
        written = (
            {"--snapshot": args.snapshot}
            if args.snapshot
            else {"--output": args.output, "--preview": picture}
        )
        check_outputs(written, source, [args.points])
        automatic = not (args.click or args.points or args.snapshot)
        frames = _samples(source, _SAMPLES if automatic else 1)
    if args.snapshot:
        save_picture(args.snapshot, snapshot(frames[0]))
        return say(
            f"wrote {args.snapshot}: read matching points from its two grids, and pass them with --points"
        )
    if automatic:
        fit = fit_frames(frames)
    else:
        sizes = [size_of(image) for image in frames[0][:2] if image is not None]
        fit = fit_points(click_points(frames[0]) if points is None else points, sizes[0], sizes[1])
    save_picture(picture, preview(frames[0], fit))
    save_rig(fit.rig, args.output)
    say(f"wrote {args.output}: residual {fit.residual:.2f} thermal pixels over {len(fit.points)} points")
    say(f"check that the outlines meet in {picture}")
    say(f"next: python -m runtime.track {input_flags(args)} --rig {shlex.quote(str(args.output))}")


def _samples(source: Union[Pair, LivePair], count: int) -> List[Frame]:
    """Frames from different moments, the first first, that have both streams at the first one's sizes."""
    if isinstance(source, Pair):
        step = min(max(len(source) // count, 1), _LONGEST_STEP)
        frames = list(islice(source, 0, step * (count - 1) + 1, step))
    else:
        frames = list(islice(_paced(source), count))
    shapes = [[getattr(image, "shape", None) for image in frame[:2]] for frame in frames]
    return [frame for frame, shape in zip(frames, shapes) if shape == shapes[0]]


def _paced(source: LivePair) -> Iterator[Frame]:
    for frame in source:
        yield frame
        time.sleep(_LIVE_STEP_SECONDS)


def main() -> None:
    """Run the command."""
    args = parser().parse_args()
    with library_messages(args.verbose):
        align(args)


if __name__ == "__main__":
    run_command(main)
