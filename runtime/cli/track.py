"""Track one target through a color + thermal recording, or live cameras."""

import argparse
import json
import os
import signal
import sys
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Callable, Iterator, Optional

from runtime.backends.engine_cache import PRECISIONS
from runtime.backends.factory import BACKENDS
from runtime.backends.onnxruntime import choose_thread_count
from runtime.boxes import Box, parse_box
from runtime.bundle import DEFAULT_MODEL, Bundle, load_bundle
from runtime.cli.arguments import SourceParser, format_source_flags, open_input
from runtime.cli.output_validation import check_outputs, check_suffix
from runtime.cli.stdin_commands import StdinBoxReader
from runtime.errors import UserError
from runtime.inference.frames import ASPECT_TOLERANCE
from runtime.pipeline.commands import SetTarget
from runtime.pipeline.runner import Pipeline
from runtime.pipeline.statistics import format_summary
from runtime.rig import ALIGNED, Rig, get_image_size, load_rig
from runtime.sinks.base import Sink
from runtime.sinks.box_file import STDOUT, BoxFileSink
from runtime.sinks.display import DisplaySink, open_window, select_box
from runtime.sinks.gate_chart import GateChartSink
from runtime.sinks.recorder import RecorderSink
from runtime.sinks.threaded import ThreadedSink
from runtime.sinks.video_file import CODECS, VideoFileSink
from runtime.sources import FileSequence, Frame, FrameSource
from runtime.sources.image_io import IMAGE_SUFFIXES
from runtime.tracking.tracker import Tracker
from runtime.utils.files import write_atomically
from runtime.utils.interrupts import defer_interrupts
from runtime.utils.log import logger, redirect_native_logs
from runtime.visualization.drawing import FrameRenderer, render_snapshot, save_image

_FROM_STDIN = ["-"]
_DEFAULT_FPS = 30.0


def build_parser() -> argparse.ArgumentParser:
    """Build the command's argument parser."""
    parser = SourceParser(__doc__)
    add = parser.add_argument_group("target and alignment").add_argument
    add(
        "--box",
        nargs="+",
        metavar="X,Y,W,H",
        help="in the first frame's pixels, or - to wait for it on stdin",
    )
    add("--rig", type=Path, metavar="FILE", help="how the cameras align, from `python -m runtime.align`")
    add("--aligned", action="store_true", help="both streams already show the same view")
    add("--frames", type=int, metavar="N", help="stop after this many frames")
    add = parser.add_argument_group("output").add_argument
    add("--output", type=Path, metavar="FILE", help="boxes as .txt or .jsonl, or - for JSON lines on stdout")
    add("--render", type=Path, metavar="FILE", help="a video of both streams with box, score and FPS")
    add("--show", action="store_true", help="the same in a window, where the box can also be drawn")
    add("--report", type=Path, metavar="FILE", help="speed and latency as JSON")
    add("--record", type=Path, metavar="DIR", help="save frames and boxes as a pair directory")
    add(
        "--snapshot", type=Path, metavar="FILE", help="the first frame under a pixel grid, to read a box from"
    )
    add = parser.add_argument_group("tracker").add_argument
    add("--model", default=DEFAULT_MODEL, help="a shipped model or a bundle (default: %(default)s)")
    add("--backend", default="auto", choices=BACKENDS)
    add("--precision", type=str.lower, choices=PRECISIONS, help="default: the last built")
    add("--threads", type=int, metavar="N", help="CPU threads for ONNX Runtime")
    add("--paper", action="store_true", help="track as the publication does, without our additions")
    return parser


def run_track(args: argparse.Namespace) -> None:
    """Run the command with the parsed ``args``."""
    with open_input(args) as source:
        bundle = load_bundle(args.model)
        _check_flags(args, source, bundle)
        box = _get_initial_box(args, source)
        if box is None and args.box != _FROM_STDIN and not args.show:
            if not args.snapshot:
                raise UserError(
                    "no target: pass --box X,Y,W,H, which you can read from --snapshot first.png, or draw it "
                    "with --show"
                )
            return _save_snapshot(args, next(iter(source)))
        if args.show:
            open_window("use --render, and --snapshot to find the box")
        rig = _resolve_rig(args, source)
        threads = args.threads or choose_thread_count(reserved_cores=2)  # For the streams' decoders.
        with Tracker(args.model, args.backend, args.precision, threads, rig, args.paper) as tracker:
            pipeline, stdin = Pipeline(source, tracker), StdinBoxReader()
            _set_initial_target(args, pipeline, stdin, box)
            _run_pipeline(args, pipeline, stdin, bundle)


def _set_initial_target(
    args: argparse.Namespace, pipeline: Pipeline, stdin: StdinBoxReader, box: Optional[Box]
) -> None:
    """Validate and set the target before any sink is opened, so that an error truncates no output."""
    if args.box == _FROM_STDIN and not args.snapshot:
        box = stdin.wait_for_box()
    frame = pipeline.peek_frame()
    assert frame, "a source without frames raises UserError"
    _save_snapshot(args, frame)
    if not pipeline.tracker.rig:
        _check_aspect_ratios(args, frame)
    box = box or (stdin.wait_for_box() if args.box == _FROM_STDIN else select_box(frame.primary))
    future = pipeline.submit(SetTarget(box))
    pipeline.apply_commands()
    future.result()


def _run_pipeline(
    args: argparse.Namespace, pipeline: Pipeline, stdin: StdinBoxReader, bundle: Bundle
) -> None:
    is_live = pipeline.source.is_live
    # Other runs may be inside a shell loop that reads the same stdin.
    reads_stdin = is_live or args.box == _FROM_STDIN or args.output == STDOUT or os.isatty(0)

    def on_frame() -> None:
        advance_progress()
        if reads_stdin and pipeline.statistics.frame_count:
            stdin.poll_command(pipeline)

    try:
        with defer_interrupts(pipeline.stop), ExitStack() as stack:
            sinks = [stack.enter_context(closing(sink)) for sink in _open_sinks(args, pipeline, bundle)]
            advance_progress = _open_progress_bar(args, pipeline.source, stack)
            pipeline.run(sinks, args.frames, on_frame)
    except BrokenPipeError:
        _save_report(args, pipeline)
    except KeyboardInterrupt:
        logger.info(_save_report(args, pipeline))
        if not is_live:  # An interrupt is the normal end of a live run.
            raise
    else:
        logger.info(_save_report(args, pipeline))


def _check_flags(args: argparse.Namespace, source: FrameSource, bundle: Bundle) -> None:
    for flag in ("frames", "threads"):
        if getattr(args, flag) is not None and getattr(args, flag) < 1:
            raise UserError(f"--{flag} must be 1 or more")
    if args.rig and args.aligned:
        raise UserError("--rig and --aligned are mutually exclusive: pass one")
    check_suffix("--render", args.render, CODECS)
    check_suffix("--snapshot", args.snapshot, IMAGE_SUFFIXES)
    outputs = {f"--{flag}": getattr(args, flag) for flag in ("render", "report", "record", "snapshot")}
    outputs["--output"] = None if args.output == STDOUT else args.output
    outputs["the gate chart"] = _get_gate_chart_path(args, bundle)
    stored_rig = source.rig_file if isinstance(source, FileSequence) else None
    check_outputs(outputs, source, [args.rig, stored_rig, *bundle.directory.iterdir()])


def _get_initial_box(args: argparse.Namespace, source: FrameSource) -> Optional[Box]:
    if args.box:
        return None if args.box == _FROM_STDIN else parse_box(" ".join(args.box), "--box")
    return source.get_default_box()


def _resolve_rig(args: argparse.Namespace, source: FrameSource) -> Optional[Rig]:
    if args.rig or args.aligned:
        return load_rig(args.rig) if args.rig else ALIGNED
    if source.is_live and len(source.names) == 2:
        raise _make_rig_error(args, "two cameras need a rig")
    return source.rig


def _check_aspect_ratios(args: argparse.Namespace, frame: Frame) -> None:
    if frame.visible is not None and frame.thermal is not None:
        (a, b), (c, d) = get_image_size(frame.visible), get_image_size(frame.thermal)
        if abs(a * d / (b * c) - 1) > ASPECT_TOLERANCE:
            cause = f"the visible stream is {a}x{b} and the thermal {c}x{d}, so their views differ"
            raise _make_rig_error(args, cause)


def _make_rig_error(args: argparse.Namespace, cause: str) -> UserError:
    return UserError(
        f"{cause}: run `python -m runtime.align {format_source_flags(args)}` and pass --rig rig.json, "
        "or pass --aligned if they show the same view"
    )


def _save_snapshot(args: argparse.Namespace, frame: Frame) -> None:
    if args.snapshot:
        save_image(args.snapshot, render_snapshot(frame))
        logger.info(f"wrote {args.snapshot}: read the target's X,Y,W,H from the first image's grid")


def _open_sinks(args: argparse.Namespace, pipeline: Pipeline, bundle: Bundle) -> Iterator[Sink]:
    tracker, first_frame, get_fps = pipeline.tracker, pipeline.peek_frame(), pipeline.statistics.get_fps
    assert first_frame
    if args.output:
        yield BoxFileSink(args.output)
    if args.record:
        yield ThreadedSink(RecorderSink(args.record, tracker.rig))
    if args.render:
        renderer, playback_fps = FrameRenderer(first_frame, tracker.rig), pipeline.source.fps or _DEFAULT_FPS
        yield ThreadedSink(VideoFileSink(args.render, renderer, playback_fps, get_fps))
    chart_path = _get_gate_chart_path(args, bundle)
    if chart_path:
        yield GateChartSink(chart_path, bundle.diagnostic_labels["gates"], lambda: tracker.gates)
    if args.show:
        yield DisplaySink(FrameRenderer(first_frame, tracker.rig), get_fps)


def _open_progress_bar(
    args: argparse.Namespace, source: FrameSource, stack: ExitStack
) -> Callable[[], object]:
    """Return the function that advances a progress bar; it does nothing unless stderr is a terminal."""
    if not sys.stderr.isatty() or args.output == STDOUT:
        return lambda: None
    from tqdm import tqdm

    total = min(filter(None, (source.frame_count, args.frames)), default=None)
    return stack.enter_context(tqdm(total=total, unit="frame", leave=False)).update


def _get_gate_chart_path(args: argparse.Namespace, bundle: Bundle) -> Optional[Path]:
    has_chart = args.report and "gates" in bundle.diagnostic_labels
    return args.report.parent / f"{args.report.stem}-gates.png" if has_chart else None


def _save_report(args: argparse.Namespace, pipeline: Pipeline) -> str:
    """Write the report file, if one was requested, and return the summary for the terminal."""
    report = pipeline.statistics.build_report()
    if args.report:
        write_atomically(args.report, json.dumps(report, indent=2).encode() + b"\n")
    return format_summary(report)


def main() -> None:
    """Run the command. SIGTERM ends it as SIGINT does, with every output finalized."""
    args = build_parser().parse_args()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with ExitStack() as stack:
        for stream in ("stderr", "stdout") if args.output == STDOUT else ("stderr",):
            stack.enter_context(redirect_native_logs(args.verbose, stream))
        run_track(args)
