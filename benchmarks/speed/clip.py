"""The input frames of the speed benchmark."""

from itertools import islice
from pathlib import Path
from typing import List, Tuple

import cv2
import numpy as np

from runtime.sinks.recorder import PairWriter
from runtime.sources import FileSequence, Frame
from runtime.synthetic import render_sequence

# Decoded frames are held in memory up to this size, which a Nano can spare.
MAX_CLIP_BYTES = 300 << 20
# A radiometric Lepton counts hundredths of a kelvin: this is 15 to 46 degrees Celsius.
_MIN_COUNTS, _COUNTS_PER_LEVEL = 28815, 12


def write_clip(directory: Path, frames: int, size: Tuple[int, int], thermal_bits: int) -> None:
    """Write the synthetic sequence as a pair directory."""
    writer = PairWriter(directory)
    for visible, thermal, box in render_sequence(frames, size):
        if thermal_bits == 16:
            thermal = thermal.astype(np.uint16) * _COUNTS_PER_LEVEL + _MIN_COUNTS
        writer.write(Frame(visible, thermal), box)


def load_frames(pair: FileSequence, count: int) -> List[Frame]:
    """Decode the first ``count`` frames of ``pair``, or as many as fit in ``MAX_CLIP_BYTES``."""
    frames = iter(pair)
    first = next(frames)
    size = sum(image.nbytes for image in (first.visible, first.thermal) if image is not None)
    return [first, *islice(frames, min(count, max(MAX_CLIP_BYTES // size, 2)) - 1)]


def generate_background_frames(example: Frame, count: int = 4) -> List[Frame]:
    """Return textured frames without a target, the worst case for re-detection."""
    random = np.random.RandomState(0)

    def generate_texture(image: np.ndarray) -> np.ndarray:
        cells = random.randint(image.min(), int(image.max()) + 1, (48, 64, *image.shape[2:]))
        return cv2.resize(cells.astype(image.dtype), image.shape[1::-1])

    return [
        Frame(
            None if example.visible is None else generate_texture(example.visible),
            None if example.thermal is None else generate_texture(example.thermal),
        )
        for _ in range(count)
    ]
