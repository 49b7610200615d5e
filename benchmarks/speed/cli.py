"""Measure the speed of each model, backend and precision on this machine."""

import argparse
import re
import sys
import tempfile
from contextlib import closing
from pathlib import Path
from typing import Any, Dict, List, Tuple

from benchmarks import plots
from benchmarks.speed import report
from benchmarks.speed.cases import BACKEND_NAMES, generate_baseline_cases, generate_model_cases, measure_cases
from benchmarks.speed.clip import load_frames, write_clip
from benchmarks.speed.measure import MIN_FRAMES
from benchmarks.speed.prepare import MODELS, prepare_model
from benchmarks.speed.soak import run_soak_test
from runtime import Tracker
from runtime.backends.engine_cache import PRECISIONS
from runtime.bundle import load_bundle
from runtime.errors import UserError
from runtime.rig import get_image_size
from runtime.sources import FileSequence, open_pair
from runtime.sources.image_io import check_frame_size
from runtime.synthetic import PERIOD_FRAMES
from runtime.utils.log import logger
from runtime.utils.system import is_jetson

DEFAULT_SIZE = (640, 480)
MIN_SIZE = (160, 120)


def build_parser() -> argparse.ArgumentParser:
    """Build the command's argument parser."""
    parser = argparse.ArgumentParser(prog=sys.argv[0], description=__doc__)
    add = parser.add_argument_group("rows").add_argument
    add("--models", type=_parse_list, default=list(MODELS), help="names, bundles or weight files: a,b")
    add("--backends", type=_parse_list, default=list(BACKEND_NAMES), help="of " + ",".join(BACKEND_NAMES))
    add("--precision", choices=PRECISIONS, help="only this one")
    add("--nanotrack", type=Path, help="the directory with the two ONNX files of OpenCV's TrackerNano")
    add("--vittrack", type=Path, help="the ONNX file of OpenCV's TrackerVit")
    add = parser.add_argument_group("frames").add_argument
    add("--video", type=Path, help="an annotated pair directory (default: a synthetic one)")
    add("--frames", type=int, default=PERIOD_FRAMES, help="use at most this many (default: %(default)s)")
    add("--size", type=_parse_size, metavar="WxH", help="of the synthetic frames (default: 640x480)")
    add("--thermal-bits", type=int, choices=(8, 16), help="of the synthetic frames (default: 8)")
    add = parser.add_argument_group("method").add_argument
    add("--rounds", type=int, default=3, help="runs of each row (default: %(default)s)")
    add("--seconds", type=float, default=2, help="the time budget of each pass (default: %(default)s)")
    add("--output", type=Path, default=Path("results"), help="the directory to write (default: %(default)s)")
    add = (
        parser.add_argument_group("instead of the table, for the first model")
        .add_mutually_exclusive_group()
        .add_argument
    )
    add("--soak", type=int, nargs="?", const=100000, metavar="FRAMES", help="run a soak test")
    add("--profile", action="store_true", help="the time of each layer, and their number")
    return parser


def run_benchmark(args: argparse.Namespace) -> None:
    """Run the command."""
    _check_arguments(args)
    baselines = list(generate_baseline_cases(vars(args)))
    args.output.mkdir(parents=True, exist_ok=True)
    results: Dict[str, Any] = {"machine": report.describe_machine()}
    if args.profile:
        _report_profile(args, results)
    else:
        with tempfile.TemporaryDirectory(prefix="bench-") as temporary_directory:
            if not args.video:
                write_clip(
                    Path(temporary_directory), args.frames, args.size or DEFAULT_SIZE, args.thermal_bits or 8
                )
            pair = open_pair(args.video or Path(temporary_directory))
            results["clip"] = _describe_clip(pair, args)
            if args.soak:
                _report_soak(args, pair, results)
            else:
                _report_comparison(args, pair, baselines, results)
    logger.info(f"wrote {args.output}")


def _report_comparison(
    args: argparse.Namespace, pair: FileSequence, baselines: List[Dict[str, Any]], results: Dict[str, Any]
) -> None:
    cases = [
        case for model in args.models for case in generate_model_cases(model, args.backends, args.precision)
    ]
    cases = measure_cases(cases + baselines, pair, args.frames, args.rounds, args.seconds)
    measured, notes = [case for case in cases if "fps" in case], report.list_case_notes(cases)
    if not measured:
        raise UserError(f"no row can run. {notes[0]}")
    paper = report.PUBLISHED_RESULTS if is_jetson() else []
    results.update(rounds=args.rounds, seconds=args.seconds, rows=cases, paper=paper)
    notes.insert(
        0, f"FPS: the tracker alone, the median of {args.rounds} rounds. Spread: the slowest and fastest."
    )
    table = report.build_table(measured + paper, ("tracker", "runs_on"), synthetic=not args.video)
    report.write_report(args.output / "bench", results, table, 2, notes)
    plots.plot_speeds(args.output / "bench.png", results["machine"]["board"], measured)


def _report_soak(args: argparse.Namespace, pair: FileSequence, results: Dict[str, Any]) -> None:
    model = prepare_model(args.models[0])
    clip = load_frames(pair, args.frames)
    with closing(
        Tracker(model["bundle"], precision=args.precision, rig=pair.rig, paper=model["random"])
    ) as tracker:
        title = (
            f"{model['name']} on {tracker.backend.name} {tracker.backend.precision}, {tracker.backend.device}"
        )
        windows = run_soak_test(tracker, clip, pair.start_box(), args.soak)
    growth = windows[-1]["memory_mb"] - windows[0]["memory_mb"]
    results.update(tracker=title, windows=windows, memory_growth_mb=growth)
    span = f"from frame {windows[0]['frames']} to {windows[-1]['frames']}"
    notes = [title, f"Memory, which includes the decoded clip, changed by {growth:+.1f} MB {span}."]
    report.write_report(args.output / "soak", results, report.build_table(windows), 0, notes)
    plot_labels: Dict[str, str] = {
        key: report.COLUMNS[key][0] for key in ("fps", "memory_mb", "celsius", "watts") if key in windows[-1]
    }
    plots.plot_soak(args.output / "soak.png", title, windows, plot_labels)


def _report_profile(args: argparse.Namespace, results: Dict[str, Any]) -> None:
    from engines.profile import profile_layers

    model = prepare_model(args.models[0])
    with Tracker(model["bundle"], precision=args.precision) as tracker:
        backend, precision = tracker.backend.name, tracker.backend.precision
    layers = sorted(profile_layers(load_bundle(model["bundle"]), precision), key=lambda layer: -layer[1])
    total = sum(ms for _, ms in layers)
    results.update(
        model=model["name"], backend=backend, precision=precision, kernels=len(layers), total_ms=total
    )
    results["layers"] = [{"name": name, "ms": ms} for name, ms in layers]
    table = [
        ["layer", "ms", "share"],
        *([name[-90:], f"{ms:.4f}", f"{ms / total:.1%}"] for name, ms in layers),
    ]
    notes = [
        f"{model['name']} on {backend} {precision}: {len(layers)} kernels per frame, "
        f"{total:.3f} ms with profiling on.",
        "A kernel here is a layer after fusion; TensorRT launches more than one for a few of them.",
    ]
    report.write_report(args.output / "profile", results, table, 1, notes)


def _describe_clip(pair: FileSequence, args: argparse.Namespace) -> Dict[str, Any]:
    if len(pair) <= MIN_FRAMES:
        raise UserError(f"{pair.directory} has {len(pair)} frames: name a longer sequence")
    pair.start_box()
    first = next(iter(pair))
    return {
        "name": pair.name if args.video else "synthetic",
        "frames": min(len(pair), args.frames),
        "size": "{}x{}".format(*get_image_size(first.primary)),
        "thermal": "none" if first.thermal is None else f"{8 * first.thermal.itemsize}-bit",
    }


def _check_arguments(args: argparse.Namespace) -> None:
    for flag, minimum in (("frames", MIN_FRAMES + 1), ("rounds", 1), ("seconds", 0.01), ("soak", 1)):
        value = getattr(args, flag)
        if value is not None and not minimum <= value < float("inf"):
            raise UserError(f"--{flag} {value} measures nothing: give {minimum} or more")
    for backend in args.backends:
        if backend not in BACKEND_NAMES:
            raise UserError(f"no backend {backend!r}: choose from {', '.join(BACKEND_NAMES)}")
    if args.video and (args.size or args.thermal_bits):
        raise UserError("--size and --thermal-bits apply to the synthetic clip: drop them, or drop --video")
    if args.size:
        check_frame_size(args.size[0], args.size[1], "--size")
        if args.size[0] < MIN_SIZE[0] or args.size[1] < MIN_SIZE[1]:
            raise UserError("--size is too small to draw the scene: give {}x{} or more".format(*MIN_SIZE))


def _parse_list(text: str) -> List[str]:
    return [text] if Path(text).exists() else list(dict.fromkeys(part.strip() for part in text.split(",")))


def _parse_size(text: str) -> Tuple[int, int]:
    match = re.fullmatch(r"(\d+)[xX](\d+)", text)
    if not match:
        raise argparse.ArgumentTypeError("write it as 1920x1080")
    return int(match.group(1)), int(match.group(2))


def main() -> None:
    """Run the command."""
    run_benchmark(build_parser().parse_args())
