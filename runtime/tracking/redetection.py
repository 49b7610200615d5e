"""Proposing positions for a target that is not at its last one."""

import math
from collections import deque
from typing import Deque, List, Optional

import cv2
import numpy as np

from runtime.inference.postprocess import Detection
from runtime.inference.preprocess import CropRegion, Point
from runtime.inference.session import Crops
from runtime.rig import Size

_TILE_OVERLAP = 0.2  # As a fraction of a tile's side.
_WIDE_VIEW_TARGET_SIZE = 7.5  # In pixels. With more, OpenCV filters by a slower DFT.
_CONTEXT = 1.4  # The size of the matched patch, relative to the target's.
_NOISE_STD = 4.0  # In gray levels of a normalized crop; a flatter area matches nothing.
_MIN_CHROMA = 25.0  # A weaker chroma, as in darkness or smoke, does not identify an object.
_MIN_HUE_COSINE = 0.3  # Between two chromas of one object.


def get_tile_center(index: int, tile_size: Point, frame_size: Size, start: Point) -> Point:
    """Return the center of tile ``index`` in a cyclic sweep over the frame that begins at ``start``."""
    counts = [
        max(1, math.ceil((extent / side - _TILE_OVERLAP) / (1 - _TILE_OVERLAP)))
        for extent, side in zip(frame_size, tile_size)
    ]
    column, row = (
        min(int(position / extent * count), count - 1)
        for position, extent, count in zip(start, frame_size, counts)
    )
    # Alternate between the tiles before and after the start, in row-major order.
    offset = (index + 1) // 2 * (1 if index % 2 else -1)
    row, column = divmod((row * counts[0] + column + offset) % (counts[0] * counts[1]), counts[0])
    x, y = (
        extent / 2 if count == 1 else side / 2 + (extent - side) * position / (count - 1)
        for position, extent, side, count in zip((column, row), frame_size, tile_size, counts)
    )
    return x, y


def correlate_normalized(image: np.ndarray, patch: np.ndarray) -> np.ndarray:
    """Return the normalized cross-correlation at each top-left corner, with a floor on the variance."""
    height, width = patch.shape
    kernel = patch.astype(np.float32) - np.float32(patch.mean())
    kernel /= np.linalg.norm(kernel) * math.sqrt(patch.size)
    product = cv2.filter2D(image.astype(np.float32), -1, kernel, anchor=(0, 0))
    mean = cv2.boxFilter(image, cv2.CV_32F, (width, height), anchor=(0, 0))
    square = cv2.sqrBoxFilter(image, cv2.CV_32F, (width, height), anchor=(0, 0))
    return (product / np.sqrt(square - mean * mean + _NOISE_STD**2))[: 1 - height, : 1 - width]


def _cut_patch(crop: np.ndarray, box: np.ndarray, scale: float) -> np.ndarray:
    """Return ``box``, a center and size as fractions of ``crop``, enlarged by ``scale``."""
    u, v, w, h = (box * len(crop)).tolist()
    return cv2.getRectSubPix(crop, (round(scale * w) + 1, round(scale * h) + 1), (u - 0.5, v - 0.5))


def _compute_mean_chroma(crop: np.ndarray, box: np.ndarray) -> np.ndarray:
    """Return the mean color of the central part of ``box``, less its gray level."""
    color = np.array(cv2.mean(_cut_patch(crop, box, 0.6))[:3])
    return color - color.mean()


class Redetector:
    """Proposes positions for the network to check, by template matching in a view 20 targets wide.

    A crop is less than four targets wide, so the network alone would take hundreds of frames to sweep a
    large frame for a small target.
    """

    def __init__(self) -> None:
        self._patches: List[np.ndarray] = []
        self._chroma = np.zeros(3)
        self._recent_proposals: Deque[Point] = deque(maxlen=6)
        self._tile_index = 0

    def store_appearance(self, crops: Crops, box: np.ndarray) -> None:
        """Store the target's pixels; ``box`` is its center and size as fractions of ``crops``."""
        self._patches = [_cut_patch(crop, box, _CONTEXT) for crop in crops]
        self._chroma = _compute_mean_chroma(crops[0], box)

    def has_other_hue(self, crops: Crops, box: np.ndarray) -> bool:
        """Return whether ``box`` in ``crops`` clearly differs in hue from the target.

        The networks tolerate a change of color, which is unsafe for an object that was not tracked there.
        """
        chroma = _compute_mean_chroma(crops[0], box)
        norms = np.linalg.norm([self._chroma, chroma], axis=1)
        return bool(norms.min() > _MIN_CHROMA and self._chroma @ chroma < _MIN_HUE_COSINE * norms.prod())

    def select_view(self, last: Detection, crop_size: int, frame_size: Size, is_global: bool) -> CropRegion:
        """Return the wide view around ``last``, or with ``is_global`` the next one of a sweep."""
        side = min(math.sqrt(last.width * last.height) * crop_size / _WIDE_VIEW_TARGET_SIZE, max(frame_size))
        if not is_global:
            return CropRegion(last.x, last.y, side, side)
        self._tile_index += 1
        return CropRegion(
            *get_tile_center(self._tile_index - 1, (side, side), frame_size, last[:2]), side, side
        )

    def propose_center(self, crops: Crops, view: CropRegion, last: Detection) -> Optional[Point]:
        """Return the best match in the ``crops`` of ``view`` that was not proposed recently."""
        crop_size = len(crops[0])
        step = view.width / crop_size
        width, height = (min(max(round(_CONTEXT * n / step), 5), crop_size // 2) for n in last[2:4])
        similarity = None
        for patch, crop in zip(self._patches, crops):
            patch = cv2.resize(patch, (width, height), interpolation=cv2.INTER_AREA)
            if crop.ndim == 3:
                crop, patch = (cv2.cvtColor(image, cv2.COLOR_BGR2GRAY) for image in (crop, patch))
            if patch.max() - patch.min() > 8:
                correlation = correlate_normalized(crop, patch)
                similarity = correlation if similarity is None else similarity + correlation
        if similarity is None:
            return None
        left, top = view.x + (width - crop_size) / 2 * step, view.y + (height - crop_size) / 2 * step
        for x, y in self._recent_proposals:
            center = (round((x - left) / step), round((y - top) / step))
            cv2.circle(similarity, center, max(width, height) // 2, -2, cv2.FILLED)
        column, row = cv2.minMaxLoc(similarity)[3]
        self._recent_proposals.append((left + column * step, top + row * step))
        return self._recent_proposals[-1]
