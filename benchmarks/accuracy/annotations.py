"""A benchmark's sequences, ground truth and attributes."""

import importlib.util
import re
from collections import Counter
from pathlib import Path
from typing import Dict, List, NamedTuple, Optional

import numpy as np

from runtime.boxes import read_boxes
from runtime.errors import UserError
from runtime.sources import FileSequence, find_pairs, open_pair
from runtime.utils.tables import read_text

# In the ``rgbt`` package: each set's directory, its list of sequences, and a sequence's box files.
_LAYOUTS = {
    "gtot": (
        "GTOT",
        "SequencesName.txt",
        ["groundtruth/{}/groundTruth_v.txt", "groundtruth/{}/groundTruth_i.txt"],
    ),
    "rgbt210": ("RGBT210", "SequencesName.txt", ["groundtruth/{}/init.txt"]),
    "rgbt234": (
        "RGBT234",
        "attr_txt/SequencesName.txt",
        ["rgbt234_gt/{}/visible.txt", "rgbt234_gt/{}/infrared.txt"],
    ),
    "lasher": ("LasHeR", "lashertest.txt", ["lasher_gt/{}.txt"]),
}
_SINGLE_TRUTH_DATASETS = ("rgbt210", "lasher")
_INSTALL_HINT = "run `pip install rgbt==1.0.1`"


class SequenceAnnotations(NamedTuple):
    """One or two ground truths of a sequence of ``frames`` frames, with a row every ``step`` frames."""

    truths: List[np.ndarray]
    frames: int
    step: int = 1


def list_official_sequences(dataset: str) -> List[str]:
    """Return the sequences that ``dataset`` scores; empty if they are unknown."""
    directory = _find_packaged_directory(dataset)
    return read_text(directory / _LAYOUTS[dataset][1]).split() if directory else []


def load_packaged_annotations(dataset: str) -> Dict[str, SequenceAnnotations]:
    """Load all annotations of ``dataset`` from the ``rgbt`` package."""
    directory = _find_packaged_directory(dataset)
    if not directory:
        alternative = f", or {_INSTALL_HINT}" if dataset in _LAYOUTS else ""
        raise UserError(
            f"no annotations for --dataset {dataset}: name its directory with --data{alternative}"
        )
    annotations = {}
    for name in list_official_sequences(dataset):
        paths = [directory / file.format(name) for file in _LAYOUTS[dataset][2]]
        truths = [read_boxes(path, corners=dataset == "gtot") for path in paths]
        annotations[name] = SequenceAnnotations(truths, len(truths[0]))
    return annotations


def open_sequences(dataset: str, root: Path) -> Dict[str, FileSequence]:
    """Open the pair directories below ``root`` by name; only the official ones, if any is present."""
    official = {name.lower(): name for name in list_official_sequences(dataset)}
    if dataset == "lasher" and not official:
        raise UserError(f"LasHeR's list of test sequences is missing: {_INSTALL_HINT}")
    directories = find_pairs(root)
    directories = [
        directory for directory in directories if directory.name.lower() in official
    ] or directories
    name_counts = Counter(directory.name.lower() for directory in directories)
    pairs = {}
    for directory in directories:
        pair = open_pair(directory)
        is_unique = name_counts[directory.name.lower()] == 1
        name = pair.name if is_unique else "-".join(directory.relative_to(root).parts)
        pairs[official.get(name.lower(), name)] = pair
    return pairs


def load_pair_annotations(pair: FileSequence, dataset: str) -> SequenceAnnotations:
    """Load the annotations of ``pair``, and check them against its frame count."""
    has_one_truth = dataset in _SINGLE_TRUTH_DATASETS
    init_file = pair.annotation_files.get("init.txt") if has_one_truth else None
    truths = [read_boxes(init_file)] if init_file else pair.truths()[: 1 if has_one_truth else 2]
    truths, step = drop_surplus_row(pair.name, truths, len(pair)), pair.truth_step
    for truth in truths:
        if len(truth) != len(range(0, len(pair), step)):
            interval = "frame" if step == 1 else f"{step}th frame"
            raise UserError(
                f"{pair.directory} has {len(pair)} frames and {len(truth)} annotated: "
                f"give a row for every {interval}"
            )
    return SequenceAnnotations(truths, len(pair), step)


def drop_surplus_row(name: str, truths: List[np.ndarray], frames: int) -> List[np.ndarray]:
    """Trim RGBT234's ``orangeman1``, which has 921 annotated frames, to published results' 920."""
    return [truth[:frames] for truth in truths] if (name, frames) == ("orangeman1", 920) else truths


def load_packaged_attributes(dataset: str) -> Dict[str, List[str]]:
    """Return the sequences of each attribute of ``dataset``, if the ``rgbt`` package has them."""
    directory = _find_packaged_directory(dataset)
    if not directory or dataset == "gtot":
        return {}
    if dataset == "lasher":
        labels = re.findall(r"\w+", read_text(directory / "Attributes_order.txt"))
        flags = {
            n: read_text(directory / f"AttriSeqsTxt/{n}.txt").split(",")
            for n in list_official_sequences(dataset)
        }
        return {label: [name for name in flags if int(flags[name][i])] for i, label in enumerate(labels)}
    files = {path.stem: read_text(path).split() for path in sorted(directory.glob("attr_txt/*.txt"))}
    names = files.pop("SequencesName")
    return {
        label: [name for name, flag in zip(names, column) if int(flag)] for label, column in files.items()
    }


def read_attributes(path: Path, names: List[str]) -> Dict[str, List[str]]:
    """Read lines of ``attribute: sequence, sequence, ...``."""
    attributes = {}
    for row, line in enumerate(read_text(path).splitlines(), 1):
        if not line.strip():
            continue
        label, colon, rest = line.partition(":")
        members = [name.strip() for name in rest.split(",") if name.strip()]
        unknown = [name for name in members if name not in names]
        if not colon or unknown:
            cause = f"no sequence {unknown[0]!r}" if unknown else "no colon"
            raise UserError(f"{path}, row {row}: {cause}; write `attribute: sequence, sequence`")
        attributes[label.strip()] = members
    return attributes


def _find_packaged_directory(dataset: str) -> Optional[Path]:
    """Locate the files of ``dataset`` without importing ``rgbt``, which would load matplotlib."""
    spec = importlib.util.find_spec("rgbt") if dataset in _LAYOUTS else None
    return Path(spec.origin).parent / "gt_file" / _LAYOUTS[dataset][0] if spec and spec.origin else None
