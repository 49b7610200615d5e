"""One-pass evaluation of a tracker on a sequence."""

from itertools import chain
from typing import Any, Callable, Optional

import cv2
import numpy as np

from runtime.errors import UserError
from runtime.rig import ALIGNED, Rig, get_image_size
from runtime.sources import FileSequence, Frame
from runtime.tracking.sequence import track_frames

STREAM_CHOICES = ("both", "visible", "thermal")


def run_one_pass(
    tracker: Any, pair: FileSequence, streams: str = "both", on_frame: Optional[Callable[[], None]] = None
) -> np.ndarray:
    """Track from the first annotated box to the last frame, with no restart.

    Args:
        tracker: A :class:`runtime.Tracker`, made with the pair's rig if it has one.
        pair: The sequence.
        streams: ``visible`` or ``thermal`` hides the other camera from the tracker.
        on_frame: Called before each frame.

    Returns:
        ``(frames, 4)``: x, y, w, h on every frame, the first included, in the annotations' pixels.
    """
    if streams != "both" and streams not in pair.names:
        raise UserError(f"{pair.name} has no {streams} stream: use --streams both")
    start_box, frames = pair.start_box(), iter(pair)
    first, to_thermal = next(frames), None
    if streams == "thermal" and first.visible is not None and first.thermal is not None:
        to_thermal = get_box_homography(first.visible, first.thermal, pair.rig or ALIGNED)

    def select_streams(frame: Frame) -> Frame:
        if on_frame:
            on_frame()
        return Frame(
            None if streams == "thermal" else frame.visible, None if streams == "visible" else frame.thermal
        )

    box = start_box if to_thermal is None else tuple(warp_boxes(np.array([start_box]), to_thermal)[0])
    results = track_frames(tracker, map(select_streams, chain([first], frames)), box)
    boxes = np.array([result.box for result in results], np.float64)
    if to_thermal is not None:
        boxes = warp_boxes(boxes, np.linalg.inv(to_thermal))
        boxes[0] = start_box
    return boxes


def get_box_homography(visible: np.ndarray, thermal: np.ndarray, rig: Rig) -> np.ndarray:
    """Return the visible-to-thermal homography in box coordinates, where 0 is the first pixel's edge."""
    shift = np.array([[1, 0, 0.5], [0, 1, 0.5], [0, 0, 1]])
    return shift @ rig.get_homography(get_image_size(visible), get_image_size(thermal)) @ np.linalg.inv(shift)


def warp_boxes(boxes: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """Return the axis-aligned boxes around the warped midpoints of the sides of ``boxes``."""
    sides = np.array([[0, 0.5], [1, 0.5], [0.5, 0], [0.5, 1]])
    points = cv2.perspectiveTransform(boxes[:, None, :2] + boxes[:, None, 2:] * sides, matrix)
    return np.hstack([points.min(axis=1), np.ptp(points, axis=1)])
