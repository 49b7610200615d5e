"""Estimating the rig from images alone.

Color and thermal images share little but their edge orientations. A grid search over zoom, roll and shift
maximizes the correlation of those orientations; block matching then gives local shifts, and the rig is
fitted to their RANSAC inliers.
"""

from typing import Iterator, List, NamedTuple, Sequence, Tuple

import cv2
import numpy as np

from runtime.alignment.points import Fit, fit_points
from runtime.errors import UserError
from runtime.rig import Size, build_scaling_matrix, get_image_size, project_points
from runtime.sources import Frame
from runtime.visualization.drawing import to_uint8

_COARSE_WIDTH, _FINE_WIDTH = 80, 240
_ZOOMS = np.geomspace(0.55, 3.0, 36)  # The visible view's width over the thermal's.
_ROLLS = (-8, -4, 0, 4, 8)  # Degrees.
_MIN_OVERLAP = 0.55  # Of the smaller view.
_DISTINCT_DISTANCE = 0.08  # Of the thermal width: the displacement that makes two hypotheses distinct.
_BLOCK_GRID = 9, 7  # Each overlaps its neighbors by half.
_SEARCH_RADIUS = 0.05  # Of the thermal width, for block matching.
_INLIER_THRESHOLD = 0.008  # Of the thermal width.
_MIN_PEAK_RATIO = 1.2  # Of the best hypothesis's score to the best distinct one's.
_MIN_INLIERS = 20

ImagePairs = Sequence[Tuple[np.ndarray, np.ndarray]]


class _Hypothesis(NamedTuple):
    score: float
    matrix: np.ndarray


def fit_frames(frames: Sequence[Frame]) -> Fit:
    """Estimate the rig from ``frames``. Raise ``UserError`` if the result is ambiguous."""
    image_pairs = [
        (_to_gray_float(v), _to_gray_float(t)) for v, t, _ in frames if v is not None and t is not None
    ]
    sizes = get_image_size(image_pairs[0][0]), get_image_size(image_pairs[0][1])
    matrix, peak_ratio = _search_coarse_grid(image_pairs)
    if peak_ratio < _MIN_PEAK_RATIO:
        raise _make_ambiguity_error("several transforms have similar scores")
    for _ in range(3):
        points = _match_blocks(image_pairs, matrix)
        if len(points) < _MIN_INLIERS // 2:
            break
        fit = fit_points(points, *sizes)
        matrix = fit.rig.homography
    if len(points) < _MIN_INLIERS:
        raise _make_ambiguity_error("too little of the view shows the same edges in both cameras")
    return fit


def _make_ambiguity_error(cause: str) -> UserError:
    return UserError(
        f"the alignment is ambiguous, so nothing was written: {cause}; record a lit scene with edges in "
        "both views, or use --click or --points FILE"
    )


def _to_gray_float(image: np.ndarray) -> np.ndarray:
    image = to_uint8(image)
    return (cv2.cvtColor(image, cv2.COLOR_BGR2GRAY) if image.ndim == 3 else image).astype(np.float32)


def _scale_to_width(size: Size, width: float) -> Size:
    return max(round(width), 8), max(round(width * size[1] / size[0]), 8)


def _resize_image(image: np.ndarray, size: Size) -> np.ndarray:
    return cv2.resize(
        image, size, interpolation=cv2.INTER_AREA if size[0] < image.shape[1] else cv2.INTER_CUBIC
    )


def _compute_orientations(image: np.ndarray) -> np.ndarray:
    """Return each pixel's gradient at twice its angle, which is invariant to the edge's polarity."""
    smooth = cv2.GaussianBlur(image, (0, 0), 0.6)
    dx, dy = cv2.Sobel(smooth, -1, 1, 0), cv2.Sobel(smooth, -1, 0, 1)
    energy = dx * dx + dy * dy
    weight = 1 / (energy + 0.5 * cv2.GaussianBlur(energy, (0, 0), 4) + 0.02 * energy.mean() + 4)
    field = cv2.merge([(dx * dx - dy * dy) * weight, 2 * dx * dy * weight])
    field -= cv2.GaussianBlur(field, (0, 0), 3)
    field[:2] = field[-2:] = field[:, :2] = field[:, -2:] = 0  # Frames often have a border of their own.
    return field


def _warp_orientations(image: np.ndarray, matrix: np.ndarray, size: Size) -> np.ndarray:
    """Return the orientations of ``image`` warped by ``matrix``, with zeros outside it."""
    field = _compute_orientations(cv2.warpPerspective(image, matrix, size, borderMode=cv2.BORDER_REPLICATE))
    inner = np.pad(np.ones_like(image[2:-2, 2:-2]), 2, "constant")
    return field * cv2.warpPerspective(inner, matrix, size)[..., None]


def _search_coarse_grid(image_pairs: ImagePairs) -> Tuple[np.ndarray, float]:
    """Return the best visible-to-thermal matrix, and its score over that of the best distinct one."""
    hypotheses = sorted(_generate_hypotheses(image_pairs), key=lambda hypothesis: -hypothesis.score)
    if not hypotheses or hypotheses[0].score <= 0:
        return np.eye(3), 0.0
    best = hypotheses[0]
    width, height = get_image_size(image_pairs[0][1])
    probes = np.array([(0.2, 0.2), (0.8, 0.2), (0.8, 0.8), (0.2, 0.8)]) * (width, height)
    visible_probes = project_points(np.linalg.inv(best.matrix), probes)
    for other in hypotheses:
        if (
            np.linalg.norm(project_points(other.matrix, visible_probes) - probes, axis=1).min()
            > _DISTINCT_DISTANCE * width
        ):
            return best.matrix, best.score / max(other.score, 1e-6)
    return best.matrix, 0.0


def _generate_hypotheses(image_pairs: ImagePairs) -> Iterator[_Hypothesis]:
    """Yield the two best shifts for each zoom and roll."""
    visible_size, thermal_size = get_image_size(image_pairs[0][0]), get_image_size(image_pairs[0][1])
    coarse_size = _scale_to_width(thermal_size, _COARSE_WIDTH)
    center = (coarse_size[0] - 1) / 2, (coarse_size[1] - 1) / 2
    rolls = [np.vstack([cv2.getRotationMatrix2D(center, roll, 1), (0, 0, 1)]) for roll in _ROLLS]
    thermals = [
        [_warp_orientations(_resize_image(t, coarse_size), roll, coarse_size) for _, t in image_pairs]
        for roll in rolls
    ]
    visibles = [
        _resize_image(v, _scale_to_width(visible_size, _COARSE_WIDTH * _ZOOMS[-1])) for v, _ in image_pairs
    ]
    margin = _COARSE_WIDTH // 2
    for zoom in _ZOOMS:
        size = _scale_to_width(visible_size, _COARSE_WIDTH * zoom)
        fields = [
            _pad_field(_compute_orientations(_resize_image(visible, size)), margin) for visible in visibles
        ]
        # Random correlation grows with the square root of the overlap area.
        overlap_areas = np.outer(
            *(_compute_overlap_lengths(size[axis], coarse_size[axis], margin) for axis in (1, 0))
        )
        has_overlap = overlap_areas >= _MIN_OVERLAP * min(size[0], coarse_size[0]) * min(
            size[1], coarse_size[1]
        )
        weight = has_overlap / np.sqrt(np.maximum(overlap_areas, 1))
        for roll, patches in zip(rolls, thermals):
            scores = _sum_correlations(fields, patches) * weight
            for _ in range(2):
                _, score, _, (x, y) = cv2.minMaxLoc(scores)
                shift = np.array([[1, 0, margin - x], [0, 1, margin - y], [0, 0, 1]])
                to_thermal = build_scaling_matrix(coarse_size, thermal_size) @ np.linalg.inv(roll)
                yield _Hypothesis(score, to_thermal @ shift @ build_scaling_matrix(visible_size, size))
                cv2.circle(scores, (x, y), round(_DISTINCT_DISTANCE * _COARSE_WIDTH), (0,), -1)


def _pad_field(field: np.ndarray, margin: int) -> np.ndarray:
    return cv2.copyMakeBorder(field, margin, margin, margin, margin, cv2.BORDER_CONSTANT)


def _compute_overlap_lengths(length: int, patch: int, margin: int) -> np.ndarray:
    starts = np.arange(-margin, length + margin - patch + 1)
    return np.maximum(np.minimum(starts + patch, length) - np.maximum(starts, 0), 0)


def _sum_correlations(fields: Sequence[np.ndarray], patches: Sequence[np.ndarray]) -> np.ndarray:
    return np.sum([cv2.matchTemplate(f, p, cv2.TM_CCORR) for f, p in zip(fields, patches)], 0)


def _match_blocks(image_pairs: ImagePairs, matrix: np.ndarray) -> np.ndarray:
    """Return (N, 4) point pairs from the blocks whose best shifts are inliers of one affine map."""
    visible_size, thermal_size = get_image_size(image_pairs[0][0]), get_image_size(image_pairs[0][1])
    size = _scale_to_width(thermal_size, min(max(thermal_size[0], 2 * _COARSE_WIDTH), _FINE_WIDTH))
    to_grid = build_scaling_matrix(thermal_size, size) @ matrix
    matched_size = _scale_to_width(
        visible_size, visible_size[0] * np.sqrt(abs(np.linalg.det(to_grid[:2, :2])))
    )
    radius = round(_SEARCH_RADIUS * size[0])
    warp = to_grid @ build_scaling_matrix(matched_size, visible_size)
    visibles = [
        _pad_field(_warp_orientations(_resize_image(v, matched_size), warp, size), radius)
        for v, _ in image_pairs
    ]
    thermals = [_compute_orientations(_resize_image(t, size)) for _, t in image_pairs]
    step = np.array(size) // (np.array(_BLOCK_GRID) + 1)
    matches: List[Tuple[float, ...]] = []
    for block_index in np.ndindex(*_BLOCK_GRID):
        (left, top), (right, bottom) = step * block_index, step * block_index + 2 * step
        scores = _sum_correlations(
            [field[top : bottom + 2 * radius, left : right + 2 * radius] for field in visibles],
            [field[top:bottom, left:right] for field in thermals],
        )
        _, score, _, (x, y) = cv2.minMaxLoc(scores)
        if score > 0 and 0 < x < 2 * radius and 0 < y < 2 * radius:
            center = (left + right - 1) / 2, (top + bottom - 1) / 2
            dx, dy = (
                x + _interpolate_peak(scores[y, x - 1 : x + 2]),
                y + _interpolate_peak(scores[y - 1 : y + 2, x]),
            )
            matches.append((center[0] + dx - radius, center[1] + dy - radius, *center))
    if len(matches) < _MIN_INLIERS // 2:
        return np.zeros((0, 4))
    source_points, target_points = np.hsplit(np.array(matches), 2)
    _, inliers = cv2.estimateAffine2D(
        source_points.copy(), target_points.copy(), ransacReprojThreshold=_INLIER_THRESHOLD * size[0]
    )
    points = np.c_[
        project_points(np.linalg.inv(to_grid), source_points),
        project_points(build_scaling_matrix(size, thermal_size), target_points),
    ]
    inside = ((points[:, :2] >= 0) & (points[:, :2] < visible_size)).all(1)
    return points[inside & (inliers.ravel() > 0)]


def _interpolate_peak(scores: np.ndarray) -> float:
    """Return the offset of the parabola's vertex from the middle one of three ``scores``."""
    return float((scores[2] - scores[0]) / max(4 * scores[1] - 2 * (scores[0] + scores[2]), 1e-6))
