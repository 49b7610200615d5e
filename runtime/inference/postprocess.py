"""From the network's table of cells to one box."""

import math
from functools import lru_cache
from typing import NamedTuple, Tuple

import numpy as np

from runtime.inference.preprocess import CropRegion
from runtime.settings import Settings

# As a fraction of the crop: of two similar peaks, one beyond this from the center yields to one within.
_CENTRAL_RADIUS = 0.4
# As a fraction of a box's size: a cell whose box is centered further away predicts another object.
_SAME_OBJECT_RADIUS = 0.35


class Detection(NamedTuple):
    """The best box in one crop: its center and size, its score, and whether a second peak is similar."""

    x: float
    y: float
    width: float
    height: float
    score: float
    has_distractor: bool = False

    @property
    def box(self) -> Tuple[float, float, float, float]:
        """The left edge, top edge, width and height."""
        return self.x - self.width / 2, self.y - self.height / 2, self.width, self.height


@lru_cache(maxsize=None)
def _build_window(cell_count: int, influence: float) -> np.ndarray:
    hann = np.hanning(round(math.sqrt(cell_count)) + 2)[1:-1]
    return (influence * np.outer(hann, hann).ravel()).astype(np.float32)


def decode_prediction(
    prediction: np.ndarray,
    region: CropRegion,
    size: Tuple[float, float],
    settings: Settings,
    use_window: bool,
) -> Detection:
    """Return the target in the crop of ``region``, in frame coordinates.

    Args:
        prediction: ``(5, cells)``; with a NaN or an infinity in it, the score is 0.
        region: The crop's position in the frame.
        size: The target's previous width and height.
        settings: The tracking settings.
        use_window: Whether the target is expected near the center of the crop.
    """
    x, y, width, height = region
    if not math.isfinite(prediction.sum()):
        return Detection(x, y, size[0], size[1], 0.0)
    scores, boxes = prediction[0], prediction[1:]
    ratios = np.log((boxes[2:] + 1e-3) * np.array([[width / size[0]], [height / size[1]]], np.float32))
    change = np.abs(ratios, out=ratios)
    rank = scores * np.exp((change[0] + change[1]) * (-2 * settings.scale_penalty))
    if use_window:
        rank *= 1 - settings.window_influence
        rank += _build_window(len(scores), settings.window_influence)
    cell = int(rank.argmax())
    is_other = _find_other_objects(boxes, cell)
    other_scores = scores * is_other
    distractor = int(other_scores.argmax())
    has_distractor = bool(other_scores[distractor] > settings.distractor_ratio * scores[cell])
    if has_distractor and use_window and _is_central(boxes, distractor) and not _is_central(boxes, cell):
        cell, is_other, has_distractor = distractor, _find_other_objects(boxes, distractor), False
    # Averaging over the cells that agree on the target reduces jitter.
    votes = np.where(is_other, 0, scores * scores * scores + 1e-9)
    u, v, w, h = (boxes.dot(votes) / votes.sum()).tolist()
    center = x + (u - 0.5) * width, y + (v - 0.5) * height
    return Detection(*center, w * width, h * height, float(scores[cell]), has_distractor)


def _find_other_objects(boxes: np.ndarray, cell: int) -> np.ndarray:
    """Return a mask of the cells whose boxes are centered on another object than that of ``cell``."""
    box = boxes[:, cell : cell + 1]
    is_far = np.abs(boxes[:2] - box[:2]) > _SAME_OBJECT_RADIUS * box[2:]
    return is_far[0] | is_far[1]


def _is_central(boxes: np.ndarray, cell: int) -> bool:
    return math.hypot(boxes[0, cell] - 0.5, boxes[1, cell] - 0.5) < _CENTRAL_RADIUS
