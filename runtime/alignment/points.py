"""Fitting a homography to point correspondences."""

from pathlib import Path
from typing import List, NamedTuple

import cv2
import numpy as np

from runtime.errors import UserError
from runtime.rig import Rig, Size, project_points
from runtime.utils.tables import parse_table, read_text

_MIN_POINTS = 4
_SUFFICIENT_RESIDUAL = 0.25  # Thermal pixels. A simpler model that fits this well is kept,
_MIN_IMPROVEMENT = 0.7  # and so is one whose error a more general model does not reduce by this factor.
_MAX_RESIDUAL = 0.02  # Of the thermal frame's width.
_MIN_SPREAD = 0.02  # Of the thermal frame's width, across the points' main direction.
_MAX_DEPTH_RATIO = 1.35  # Cameras side by side magnify the view's corners nearly alike.
_CLICK_ERROR = 1 / 320  # Of the thermal frame's width: the error assumed for a fit without redundancy.
_COLUMNS = tuple(
    f"({camera}){axis}|{axis}({camera})"
    for camera in ("v|vis|visible|rgb|colou?r", "t|i|ir|thermal|infrared")
    for axis in "xy"
)
_ROW = "visible_x,visible_y,thermal_x,thermal_y"


class Fit(NamedTuple):
    """A rig, the (N, 4) points that it came from, and their root-mean-square error in thermal pixels."""

    rig: Rig
    points: np.ndarray
    residual: float


def read_points(path: Path) -> np.ndarray:
    """Read rows of a visible point and its thermal match."""
    table = parse_table(read_text(path), str(path), _ROW)
    named_columns = table.select_columns(_COLUMNS)
    if named_columns is None and table.values.shape[1] != 4:
        raise UserError(f"{path} has {table.values.shape[1]} numbers on a row: give {_ROW}")
    return table.values if named_columns is None else named_columns


def fit_points(points: np.ndarray, visible_size: Size, thermal_size: Size) -> Fit:
    """Fit the simplest of a similarity, an affine map and a homography that explains ``points``.

    Extra parameters overfit the click error, which grows toward the frame's edges.
    """
    _check_points(points, visible_size, thermal_size)
    visible, thermal = points[:, :2], points[:, 2:]
    best_matrix, best_error = np.eye(3), np.inf
    for parameter_count, matrix in zip((4, 6, 8), _fit_models(visible, thermal)):
        # Any four points fit a homography exactly, so their residual is no evidence.
        redundancy = points.size / 2 - parameter_count
        squared_error = np.sum((project_points(matrix, visible) - thermal) ** 2)
        error = np.sqrt(squared_error / redundancy) if redundancy else _CLICK_ERROR * thermal_size[0]
        if best_error > _SUFFICIENT_RESIDUAL and error < _MIN_IMPROVEMENT * best_error:
            best_matrix, best_error = matrix, error
    errors = np.linalg.norm(project_points(best_matrix, visible) - thermal, axis=1)
    residual = float(np.sqrt(np.mean(errors**2)))
    if residual > _MAX_RESIDUAL * thermal_size[0]:
        raise UserError(
            f"the points disagree by {residual:.1f} thermal pixels, most of all pair {errors.argmax() + 1}: "
            "correct it, and pick points at about one distance from the cameras"
        )
    return Fit(Rig(best_matrix, visible_size, thermal_size), points, residual)


def _check_points(points: np.ndarray, visible_size: Size, thermal_size: Size) -> None:
    if len(points) < _MIN_POINTS:
        raise UserError(f"{len(points)} pairs of points are too few: give {_MIN_POINTS} or more")
    limits = np.array([*visible_size, *thermal_size])
    inside = (np.abs(np.nan_to_num(points) - limits / 2) <= limits / 2 + 1) & np.isfinite(points)
    if not inside.all():
        raise UserError(
            "pair {} lies outside the {}x{} visible or the {}x{} thermal frame: give {} in pixels".format(
                inside.all(1).argmin() + 1, *limits, _ROW
            )
        )
    for half in np.hsplit(points, 2):
        if np.linalg.eigvalsh(np.cov(half.T))[0] < (_MIN_SPREAD * thermal_size[0]) ** 2:
            raise UserError("the points are collinear or coincident: spread them over the whole view")


def _fit_models(visible: np.ndarray, thermal: np.ndarray) -> List[np.ndarray]:
    ones = np.ones(len(visible))
    (rotation, shift), *_ = np.linalg.lstsq(np.c_[visible @ (1, 1j), ones], thermal @ (1, 1j), rcond=-1)
    similarity = np.array(
        [[rotation.real, -rotation.imag, shift.real], [rotation.imag, rotation.real, shift.imag], [0, 0, 1]]
    )
    affine = np.vstack([np.linalg.lstsq(np.c_[visible, ones], thermal, rcond=-1)[0].T, (0, 0, 1)])
    homography = cv2.findHomography(visible, thermal)[0]
    if homography is not None:
        depths = np.c_[visible, ones] @ homography[2]
        if depths.max() < _MAX_DEPTH_RATIO * depths.min():
            return [similarity, affine, homography]
    return [similarity, affine]
