"""Boxes as ``x, y, w, h``: parsing, formatting and intersection over union."""

from pathlib import Path
from typing import Any, Tuple

import numpy as np

from runtime.errors import UserError
from runtime.utils.tables import Table, parse_table, read_text

Box = Tuple[float, float, float, float]

_LEFT_TOP = (r"(b?box|bb)?(x|x1|xmin|left)", r"(b?box|bb)?(y|y1|ymin|top)")
_SIZE = (r"(b?box|bb)?(w|width)", r"(b?box|bb)?(h|height)")
_RIGHT_BOTTOM = (r"x2|xmax|right", r"y2|ymax|bottom")
_CENTER = (r"cx|xc|xcent(er|re)|cent(er|re)x", r"cy|yc|ycent(er|re)|cent(er|re)y")


def read_boxes(path: Path, corners: bool = False) -> np.ndarray:
    """Read a box file as an (N, 4) array of ``x, y, w, h``; see ``parse_boxes``."""
    return parse_boxes(read_text(path), str(path), corners)


def parse_boxes(text: str, name: str, corners: bool = False) -> np.ndarray:
    """Parse boxes into an (N, 4) array of ``x, y, w, h``.

    Args:
        text: One box per row: four numbers, or eight for a polygon, which gives its axis-aligned box.
            A header that names the columns decides their order and meaning.
        name: The name of the input in error messages.
        corners: Whether four unnamed numbers are ``x1, y1, x2, y2``.
    """
    return extract_boxes(parse_table(text, name, "x,y,w,h"), name, corners)


def extract_boxes(table: Table, name: str, corners: bool = False) -> np.ndarray:
    """Return the (N, 4) boxes of ``table``; see :func:`parse_boxes`."""
    values = table.values
    start, center, size, end = map(table.select_columns, (_LEFT_TOP, _CENTER, _SIZE, _RIGHT_BOTTOM))
    if size is not None and start is not None:
        return np.hstack([start, size])
    if size is not None and center is not None:
        return np.hstack([center - size / 2, size])
    if values.shape[1] == 8:
        points = np.array(np.hsplit(values, 4))
        return np.hstack([points.min(0), np.ptp(points, 0)])
    if start is not None and end is not None:
        return np.hstack([start, end - start])
    if values.shape[1] != 4:
        raise UserError(
            f"{name} has {values.shape[1]} numbers on a row: give x,y,w,h, or name the columns in a header"
        )
    if corners:
        values[:, 2:] -= values[:, :2]
    return values


def parse_box(text: str, name: str) -> Box:
    """Parse ``text``, which must contain exactly one box."""
    boxes = parse_boxes(text, name)
    if len(boxes) != 1:
        raise UserError(f"{name} contains {len(boxes)} boxes: give one, as x,y,w,h")
    x, y, w, h = boxes[0].tolist()
    return x, y, w, h


def format_box_row(box: Any) -> str:
    """Format ``box`` as a line of a box file."""
    return "{:.2f},{:.2f},{:.2f},{:.2f}\n".format(*box)


def compute_iou(a: Any, b: Any) -> np.ndarray:
    """Return the IoU of the boxes along the last axis; 0 where either is empty or NaN."""
    a, b = np.asarray(a, float), np.asarray(b, float)
    with np.errstate(invalid="ignore", divide="ignore"):
        bottom_right = np.minimum(a[..., :2] + a[..., 2:], b[..., :2] + b[..., 2:])
        sides = np.maximum(bottom_right - np.maximum(a[..., :2], b[..., :2]), 0)
        intersection = sides[..., 0] * sides[..., 1]
        union = a[..., 2] * a[..., 3] + b[..., 2] * b[..., 3] - intersection
        return np.where(intersection > 0, intersection / union, 0.0)
