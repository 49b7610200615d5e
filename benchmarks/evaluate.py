"""Score our tracker, or another's result files, by a benchmark's own rules."""

import argparse
import json
import os
from pathlib import Path
from typing import Any, Dict, List, Tuple

import numpy as np

from benchmarks import annotations, metrics, plots
from benchmarks.annotations import Annotated
from benchmarks.results import read_results
from benchmarks.run import STREAMS
from benchmarks.tables import text_table
from runtime.backends import BACKENDS
from runtime.engine_cache import PRECISIONS
from runtime.errors import UserError, run_command, say
from runtime.files import write_atomically
from runtime.sources import Pair

MOST_JOBS = 8


def make_parser() -> argparse.ArgumentParser:
    """The command's flags."""
    parser = argparse.ArgumentParser(prog="python -m benchmarks.evaluate", description=__doc__)
    add = parser.add_argument
    add("--dataset", type=str.lower, choices=list(metrics.RULES), default="folder", help="whose rules apply")
    add("--data", type=Path, help="a pair folder, or a folder of them")
    add("--results", type=Path, help="a folder or zip of result files to score instead of tracking")
    add("--attributes", type=Path, help="a file with lines of `attribute: sequence, sequence`")
    add("--output", type=Path, help="a folder for what is written (default when tracking: in results/)")
    add("--json", type=Path, help="write the scores to this .json file")
    add("--plot", type=Path, help="draw the curves in this .png, .pdf or .svg file")
    add = parser.add_argument_group("the tracker").add_argument
    add("--model", default="dusiamie", help="a shipped model's name, or a bundle folder")
    add("--backend", choices=BACKENDS, default="auto")
    add("--precision", choices=PRECISIONS)
    add("--paper", action="store_true", help="track as the publication does, with none of our additions")
    add("--streams", choices=STREAMS, default="both", help="hide one camera from the tracker")
    jobs = min(len(os.sched_getaffinity(0)), MOST_JOBS)
    add("--jobs", type=int, default=jobs, help="sequences to track at once (default: %(default)s)")
    return parser


def evaluate(args: argparse.Namespace) -> None:
    """Track if there are no results yet, then score, print and save."""
    _check(args)
    dataset, results, output = args.dataset, args.results, args.output
    if args.data:
        pairs = annotations.open_sequences(dataset, args.data)
        annotated = {name: annotations.pair_annotations(pair, dataset) for name, pair in pairs.items()}
    else:
        annotated = annotations.packaged_annotations(dataset)
    names = list(annotated)
    if args.attributes:
        attributes = annotations.read_attributes(args.attributes, names)
    else:
        attributes = annotations.packaged_attributes(dataset)
    if results:
        about, title = {"results": str(results)}, results.name
    else:
        about, output = _track(args, pairs)
        results, title = output, "{model}, {backend} {precision}, streams: {streams}".format(**about)
    boxes = read_results(results, names, metrics.RULES[dataset].rounds)
    curves = {name: _compare(name, boxes[name], annotated[name], dataset) for name in names}
    groups = {label: [n for n in members if n in curves] for label, members in attributes.items()}

    def scores(members: List[str]) -> Dict[str, Any]:
        chosen = [curves[name] for name in members]
        return dict(metrics.summarise(chosen, dataset), frames=sum(one.frames for one in chosen))

    report: Dict[str, Any] = dict(scores(names), dataset=dataset, **about)
    report["missing"] = [name for name in annotations.official_names(dataset) if name not in curves]
    report["attributes"] = {label: scores(members) for label, members in groups.items() if members}
    report["sequences"] = {name: scores([name]) for name in names}
    _print(report, title)
    for path in filter(None, (args.json, output and output / "scores.json")):
        write_atomically(path, json.dumps(report, indent=1).encode() + b"\n")
    for path in filter(None, (args.plot, output and output / "curves.png")):
        mean = metrics.mean_curves(list(curves.values()), dataset)
        plots.plot_curves(path, f"{title} on {dataset}", metrics.thresholds(dataset), mean, report)
    if output:
        say(f"wrote {output}")


def _check(args: argparse.Namespace) -> None:
    if not args.data and not args.results:
        raise UserError("nothing to evaluate: name sequences with --data (DATA=) or results with --results")
    if args.jobs < 1:
        raise UserError(f"--jobs {args.jobs} would track nothing: give 1 or more")
    for path, suffixes in ((args.json, (".json",)), (args.plot, plots.SUFFIXES)):
        if path and path.suffix.lower() not in suffixes:
            raise UserError(f"cannot write {path}: end its name in {' or '.join(suffixes)}")
        if path and path.name in ("rig.json", "manifest.json"):
            raise UserError(f"{path} is the name of an input: choose another")


def _track(args: argparse.Namespace, pairs: Dict[str, Pair]) -> Tuple[Dict[str, Any], Path]:
    from benchmarks.batch import Setup, identify, track_all

    setup = Setup(args.model, args.backend, args.precision, args.paper, args.streams)
    about = identify(setup)
    key = about.pop("key")
    words = [args.data.resolve().name, about["model"], about["precision"]]
    words += ["paper"] * setup.paper + [setup.streams] * (setup.streams != "both")
    folder = args.output or Path("results", "-".join(words))
    track_all(setup, key, pairs, folder, args.jobs)
    return about, folder


def _compare(name: str, boxes: np.ndarray, annotated: Annotated, dataset: str) -> metrics.Curves:
    if annotated.step > 1 and len(boxes) != annotated.frames:
        raise UserError(
            f"{name} has {len(boxes)} result rows for {annotated.frames} frames: give one row per frame"
        )
    truths = annotations.without_stray_row(name, annotated.truths, len(boxes))
    return metrics.sequence_curves(boxes[:: annotated.step], truths, dataset, name)


def _print(report: Dict[str, Any], title: str) -> None:
    shown = list(metrics.thresholds(report["dataset"]))
    parts = list(report["sequences"].items()) if report["dataset"] == "folder" else []
    parts += [*report["attributes"].items(), (f"all {len(report['sequences'])} sequences", report)]
    rows = [[name, str(row["frames"]), *(f"{row[metric]:.2f}" for metric in shown)] for name, row in parts]
    print(title)
    print(text_table([[report["dataset"], "frames", *map(str.upper, shown)], *rows]))
    if report["missing"]:
        print(
            f"Not comparable with published scores: {len(report['missing'])} of the benchmark's sequences "
            f"are missing, such as {report['missing'][0]}."
        )


if __name__ == "__main__":
    run_command(lambda: evaluate(make_parser().parse_args()))
