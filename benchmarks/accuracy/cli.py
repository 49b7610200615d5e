"""Score a model, or another tracker's result files, by a benchmark's protocol."""

import argparse
import json
import os
import sys
from pathlib import Path
from typing import Any, Dict, List, Tuple

import numpy as np

from benchmarks import plots
from benchmarks.accuracy import annotations, metrics
from benchmarks.accuracy.annotations import SequenceAnnotations
from benchmarks.accuracy.one_pass import STREAM_CHOICES
from benchmarks.accuracy.results import read_results
from benchmarks.tables import format_table
from runtime.backends.engine_cache import PRECISIONS
from runtime.backends.factory import BACKENDS
from runtime.bundle import DEFAULT_MODEL
from runtime.errors import UserError
from runtime.sources import FileSequence
from runtime.utils.files import write_atomically
from runtime.utils.log import logger

MAX_JOBS = 8


def build_parser() -> argparse.ArgumentParser:
    """Build the command's argument parser."""
    parser = argparse.ArgumentParser(prog=sys.argv[0], description=__doc__)
    add = parser.add_argument
    add("--dataset", type=str.lower, choices=list(metrics.PROTOCOLS), default="folder", help="the protocol")
    add("--data", type=Path, help="a pair directory, or a directory of them")
    add("--results", type=Path, help="a directory or zip of result files to score instead of tracking")
    add("--attributes", type=Path, help="a file with lines of `attribute: sequence, sequence`")
    add("--output", type=Path, help="the output directory (default when tracking: in results/)")
    add("--json", type=Path, help="write the scores to this .json file")
    add("--plot", type=Path, help="draw the curves in this .png, .pdf or .svg file")
    add = parser.add_argument_group("the tracker").add_argument
    add("--model", default=DEFAULT_MODEL, help="a shipped model's name, or a bundle directory")
    add("--backend", choices=BACKENDS, default="auto")
    add("--precision", choices=PRECISIONS)
    add("--paper", action="store_true", help="track as the publication does, without our additions")
    add("--streams", choices=STREAM_CHOICES, default="both", help="hide one camera from the tracker")
    jobs = min(len(os.sched_getaffinity(0)), MAX_JOBS)
    add("--jobs", type=int, default=jobs, help="sequences to track at once (default: %(default)s)")
    return parser


def run_evaluation(args: argparse.Namespace) -> None:
    """Track if there are no results yet, then score, print and save."""
    _check_arguments(args)
    dataset, results, output = args.dataset, args.results, args.output
    if args.data:
        pairs = annotations.open_sequences(dataset, args.data)
        ground_truth = {
            name: annotations.load_pair_annotations(pair, dataset) for name, pair in pairs.items()
        }
    else:
        ground_truth = annotations.load_packaged_annotations(dataset)
    names = list(ground_truth)
    if args.attributes:
        attributes = annotations.read_attributes(args.attributes, names)
    else:
        attributes = annotations.load_packaged_attributes(dataset)
    if results:
        metadata, title = {"results": str(results)}, results.name
    else:
        metadata, output = _run_tracker(args, pairs)
        results, title = output, "{model}, {backend} {precision}, streams: {streams}".format(**metadata)
    boxes = read_results(results, names, metrics.PROTOCOLS[dataset].rounds_results)
    curves = {
        name: _compute_sequence_curves(name, boxes[name], ground_truth[name], dataset) for name in names
    }
    groups = {label: [n for n in members if n in curves] for label, members in attributes.items()}

    def score_group(members: List[str]) -> Dict[str, Any]:
        selected = [curves[name] for name in members]
        return dict(
            metrics.compute_scores(selected, dataset), frames=sum(sequence.frames for sequence in selected)
        )

    report: Dict[str, Any] = dict(score_group(names), dataset=dataset, **metadata)
    report["missing"] = [name for name in annotations.list_official_sequences(dataset) if name not in curves]
    report["attributes"] = {label: score_group(members) for label, members in groups.items() if members}
    report["sequences"] = {name: score_group([name]) for name in names}
    _print_report(report, title)
    for path in filter(None, (args.json, output and output / "scores.json")):
        write_atomically(path, json.dumps(report, indent=1).encode() + b"\n")
    for path in filter(None, (args.plot, output and output / "curves.png")):
        mean = metrics.average_curves(list(curves.values()), dataset)
        plots.plot_curves(path, f"{title} on {dataset}", metrics.get_thresholds(dataset), mean, report)
    if output:
        logger.info(f"wrote {output}")


def _check_arguments(args: argparse.Namespace) -> None:
    if not args.data and not args.results:
        raise UserError("nothing to evaluate: name sequences with --data (DATA=) or results with --results")
    if args.jobs < 1:
        raise UserError(f"--jobs {args.jobs} would track nothing: give 1 or more")
    for path, suffixes in ((args.json, (".json",)), (args.plot, plots.SUFFIXES)):
        if path and path.suffix.lower() not in suffixes:
            raise UserError(f"cannot write {path}: end its name in {' or '.join(suffixes)}")
        if path and path.name in ("rig.json", "manifest.json"):
            raise UserError(f"{path} is the name of an input: choose another")


def _run_tracker(args: argparse.Namespace, pairs: Dict[str, FileSequence]) -> Tuple[Dict[str, Any], Path]:
    from benchmarks.accuracy.batch import TrackerConfig, compute_fingerprint, track_dataset

    config = TrackerConfig(args.model, args.backend, args.precision, args.paper, args.streams)
    metadata = compute_fingerprint(config)
    key = metadata.pop("key")
    name_parts = [args.data.resolve().name, metadata["model"], metadata["precision"]]
    name_parts += ["paper"] * config.paper + [config.streams] * (config.streams != "both")
    directory = args.output or Path("results", "-".join(name_parts))
    track_dataset(config, key, pairs, directory, args.jobs)
    return metadata, directory


def _compute_sequence_curves(
    name: str, boxes: np.ndarray, ground_truth: SequenceAnnotations, dataset: str
) -> metrics.Curves:
    if ground_truth.step > 1 and len(boxes) != ground_truth.frames:
        raise UserError(
            f"{name} has {len(boxes)} result rows for {ground_truth.frames} frames: give one row per frame"
        )
    truths = annotations.drop_surplus_row(name, ground_truth.truths, len(boxes))
    return metrics.compute_curves(boxes[:: ground_truth.step], truths, dataset, name)


def _print_report(report: Dict[str, Any], title: str) -> None:
    metric_names = list(metrics.get_thresholds(report["dataset"]))
    parts = list(report["sequences"].items()) if report["dataset"] == "folder" else []
    parts += [*report["attributes"].items(), (f"all {len(report['sequences'])} sequences", report)]
    rows = [
        [name, str(row["frames"]), *(f"{row[metric]:.2f}" for metric in metric_names)] for name, row in parts
    ]
    print(title)
    print(format_table([[report["dataset"], "frames", *map(str.upper, metric_names)], *rows]))
    if report["missing"]:
        print(
            f"Not comparable with published scores: {len(report['missing'])} of the benchmark's sequences "
            f"are missing, such as {report['missing'][0]}."
        )


def main() -> None:
    """Run the command."""
    run_evaluation(build_parser().parse_args())
