"""Estimate the alignment of a color and a thermal camera, and write it as a rig file."""

import argparse
import shlex
import time
from itertools import islice
from pathlib import Path
from typing import Iterator, List

from runtime.alignment.automatic import fit_frames
from runtime.alignment.clicks import collect_clicked_points
from runtime.alignment.points import fit_points, read_points
from runtime.alignment.preview import render_preview
from runtime.cli.arguments import SourceParser, format_source_flags, open_input
from runtime.cli.output_validation import check_outputs, check_suffix
from runtime.errors import UserError
from runtime.rig import get_image_size, save_rig
from runtime.sources import Frame, FrameSource
from runtime.sources.image_io import IMAGE_SUFFIXES
from runtime.utils.log import logger, redirect_native_logs
from runtime.visualization.drawing import render_snapshot, save_image

_SAMPLE_COUNT = 6
_MAX_STEP_FRAMES = 60  # Frames between the samples of a recording.
_LIVE_STEP_SECONDS = 0.5


def build_parser() -> argparse.ArgumentParser:
    """Build the command's argument parser."""
    parser = SourceParser(__doc__)
    add = parser.add_argument_group("method (default: automatic)").add_mutually_exclusive_group().add_argument
    add("--click", action="store_true", help="click matching points in a window")
    add("--points", type=Path, metavar="FILE", help="rows of visible_x,visible_y,thermal_x,thermal_y")
    add(
        "--snapshot",
        type=Path,
        metavar="FILE",
        help="only save both streams under a grid, to read points from",
    )
    add = parser.add_argument_group("output").add_argument
    add("--output", type=Path, default=Path("rig.json"), metavar="FILE", help="default: rig.json")
    add("--preview", type=Path, metavar="FILE", help="default: the rig's name with -preview.png")
    return parser


def run_align(args: argparse.Namespace) -> None:
    """Run the command with the parsed ``args``."""
    preview_path = args.preview or args.output.parent / f"{args.output.stem}-preview.png"
    check_suffix("--preview", preview_path, IMAGE_SUFFIXES)
    check_suffix("--snapshot", args.snapshot, IMAGE_SUFFIXES)
    points = read_points(args.points) if args.points else None
    with open_input(args) as source:
        if len(source.names) < 2:
            raise UserError("a rig needs two streams: name a visible and a thermal one")
        outputs = (
            {"--snapshot": args.snapshot}
            if args.snapshot
            else {"--output": args.output, "--preview": preview_path}
        )
        check_outputs(outputs, source, [args.points])
        is_automatic = not (args.click or args.points or args.snapshot)
        frames = _sample_frames(source, _SAMPLE_COUNT if is_automatic else 1)
    if args.snapshot:
        save_image(args.snapshot, render_snapshot(frames[0]))
        return logger.info(
            f"wrote {args.snapshot}: read matching points from its two grids, and pass them with --points"
        )
    if is_automatic:
        fit = fit_frames(frames)
    else:
        sizes = [get_image_size(image) for image in frames[0][:2] if image is not None]
        fit = fit_points(collect_clicked_points(frames[0]) if points is None else points, sizes[0], sizes[1])
    save_image(preview_path, render_preview(frames[0], fit))
    save_rig(fit.rig, args.output)
    logger.info(
        f"wrote {args.output}: residual {fit.residual:.2f} thermal pixels over {len(fit.points)} points"
    )
    logger.info(f"check that the edges coincide in {preview_path}")
    logger.info(
        f"next: python -m runtime.track {format_source_flags(args)} --rig {shlex.quote(str(args.output))}"
    )


def _sample_frames(source: FrameSource, count: int) -> List[Frame]:
    """Return up to ``count`` spaced frames, from the first, whose images have the first one's shapes."""
    if source.frame_count:
        step = min(max(source.frame_count // count, 1), _MAX_STEP_FRAMES)
        frames = list(islice(source, 0, step * (count - 1) + 1, step))
    else:
        frames = list(islice(_throttle_frames(source), count))
    shapes = [[getattr(image, "shape", None) for image in frame[:2]] for frame in frames]
    return [frame for frame, shape in zip(frames, shapes) if shape == shapes[0]]


def _throttle_frames(source: FrameSource) -> Iterator[Frame]:
    for frame in source:
        yield frame
        time.sleep(_LIVE_STEP_SECONDS)


def main() -> None:
    """Run the command."""
    args = build_parser().parse_args()
    with redirect_native_logs(args.verbose):
        run_align(args)
