"""Recording the search graph's inputs during tracking, as calibration samples."""

from itertools import islice
from pathlib import Path
from typing import Any, Dict, Iterable, List

import numpy as np
from tqdm import tqdm

from runtime import Tracker
from runtime.backends.base import Backend
from runtime.bundle import IMAGE, Bundle, Tensor
from runtime.errors import UserError
from runtime.sources import find_pairs, open_pair
from runtime.tracking.sequence import track_frames

SAMPLE_COUNT = 128
FRAMES_PER_SAMPLE = 5

Sample = Dict[str, np.ndarray]


def read_tensors(backend: Backend, names: Iterable[str]) -> Sample:
    """Return host copies of the tensors ``names``."""
    return {
        name: backend.arrays[name].copy() if name in backend.arrays else backend.read(name) for name in names
    }


def to_graph_inputs(sample: Sample, tensors: Dict[str, Tensor]) -> Sample:
    """Convert ``sample`` to the graph's input layout: float32, with images as NCHW."""
    return {
        name: np.ascontiguousarray(
            value.transpose(2, 0, 1)[None] if tensors[name].kind == IMAGE else value, np.float32
        )
        for name, value in sample.items()
    }


def record_frames(
    backend: Backend, bundle: Bundle, frames: Iterable[Any], box: Any, rig: Any = None
) -> List[Sample]:
    """Track ``box`` through ``frames``, and sample the inputs every ``FRAMES_PER_SAMPLE`` updates."""
    tracker = Tracker.from_backend(backend, bundle.tracking, rig=rig)
    samples = []
    for index, _ in enumerate(track_frames(tracker, frames, box)):
        if index and (index - 1) % FRAMES_PER_SAMPLE == 0:
            samples.append(read_tensors(backend, bundle.graphs["search"].inputs))
    return samples


def select_pairs(directory: Path) -> List[Path]:
    """Return the pair directories below ``directory``, subsampled to at most ``SAMPLE_COUNT``."""
    pairs = find_pairs(directory)
    return pairs[:: -(-len(pairs) // SAMPLE_COUNT)]


def record_pairs(backend: Backend, bundle: Bundle, pairs: List[Path]) -> List[Sample]:
    """Track the start of each sequence, for about :data:`SAMPLE_COUNT` samples in all."""
    length = 1 + FRAMES_PER_SAMPLE * -(-SAMPLE_COUNT // len(pairs))
    samples = []
    for directory in tqdm(pairs, "recording", unit="sequence", leave=False, disable=None):
        pair = open_pair(directory)
        samples += record_frames(backend, bundle, islice(pair, length), pair.start_box(), pair.rig)
    if not samples:
        raise UserError(
            f"{pairs[0]} has one frame, so there is nothing to calibrate on: name longer sequences"
        )
    return samples
