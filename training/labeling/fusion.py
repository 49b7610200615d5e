"""Merging the detections of a frame's two streams into one list of boxes."""

from collections.abc import Collection

import cv2
import numpy as np

from benchmarks.accuracy.one_pass import get_box_homography, warp_boxes
from runtime.boxes import compute_iou
from runtime.rig import ALIGNED, Rig
from runtime.sources import Frame
from training.labeling.detector import Detector

MIN_SCORE = 0.9
MIN_BOX_SIDE = 6
SAME_OBJECT_IOU = 0.55


def detect_objects(
    detector: Detector, frame: Frame, rig: Rig | None, class_names: Collection[str]
) -> np.ndarray:
    """Return the ``(N, 4)`` confident boxes of ``class_names`` in ``frame``, in its main image's pixels."""
    boxes, scores, stream_indices = np.zeros((0, 4)), np.zeros(0), np.zeros(0)
    for index, image in enumerate((frame.visible, frame.thermal)):
        if image is None:
            continue
        detections = detector.detect(_to_uint8(image))
        keep = np.isin(detections.class_names, list(class_names)) & (
            detections.boxes[:, 2:] >= MIN_BOX_SIDE
        ).all(1)
        found = detections.boxes[keep]
        if index and frame.visible is not None and len(found):
            found = warp_boxes(found, np.linalg.inv(get_box_homography(frame.visible, image, rig or ALIGNED)))
        boxes, scores = np.vstack([boxes, found]), np.append(scores, detections.scores[keep])
        stream_indices = np.append(stream_indices, np.full(len(found), index))
    merged = []
    remaining = np.argsort(-scores)
    while len(remaining):
        is_same = compute_iou(boxes[remaining], boxes[remaining[0]]) > SAME_OBJECT_IOU
        group, remaining = remaining[is_same], remaining[~is_same]
        # Each stream's best box counts as independent evidence, weighted by its odds.
        group = group[np.unique(stream_indices[group], return_index=True)[1]]
        if 1 - (1 - scores[group]).prod() >= MIN_SCORE:
            merged.append(np.average(boxes[group], 0, scores[group] / (1.01 - scores[group])))
    return np.array(merged).reshape(-1, 4)


def _to_uint8(image: np.ndarray) -> np.ndarray:
    if image.dtype == np.uint8:
        return image
    low, high = np.percentile(image, (0.5, 99.9))
    return cv2.convertScaleAbs(image.clip(low, high) - low, alpha=255 / max(high - low, 1))
