"""The preview image of a rig."""

import cv2
import numpy as np

from runtime.alignment.points import Fit
from runtime.rig import build_scaling_matrix, project_points
from runtime.sources import Frame
from runtime.visualization.drawing import (
    GREEN,
    WHITE,
    YELLOW,
    draw_label,
    get_size_at_height,
    to_display_image,
)

_HEIGHT = 600


def render_preview(frame: Frame, fit: Fit) -> np.ndarray:
    """Render the color image under the thermal edges, next to a blend of both with the fitted points."""
    assert frame.visible is not None and frame.thermal is not None
    size = get_size_at_height(frame.visible, _HEIGHT)
    color = to_display_image(frame.visible, size)
    to_thermal = fit.rig.get_homography(size, fit.rig.thermal_size)
    thermal = cv2.cvtColor(to_display_image(frame.thermal, fit.rig.thermal_size), cv2.COLOR_BGR2GRAY)
    thermal = cv2.addWeighted(thermal, 0.5, cv2.equalizeHist(thermal), 0.5, 0)
    flags = cv2.INTER_CUBIC | cv2.WARP_INVERSE_MAP
    warped = cv2.warpPerspective(thermal, to_thermal, size, flags=flags)
    smooth = cv2.GaussianBlur(warped, (0, 0), 2)
    gradients = [cv2.Sobel(smooth, cv2.CV_16S, *order) for order in ((1, 0), (0, 1))]
    high_threshold = float(np.percentile(np.hypot(*gradients), 93))
    outlined = color.copy()
    edges = cv2.Canny(smooth, high_threshold * 0.7, high_threshold, L2gradient=True)
    outlined[cv2.dilate(edges, np.ones((2, 2), np.uint8)) > 0] = GREEN
    blend = cv2.addWeighted(color, 0.5, cv2.applyColorMap(warped, cv2.COLORMAP_HOT), 0.5, 0)
    visible_points = project_points(build_scaling_matrix(fit.rig.visible_size, size), fit.points[:, :2])
    thermal_points = project_points(np.linalg.inv(to_thermal), fit.points[:, 2:])
    for ring, cross in zip(
        np.rint(visible_points).astype(int).tolist(), np.rint(thermal_points).astype(int).tolist()
    ):
        cv2.circle(blend, tuple(ring), 6, WHITE, 1, cv2.LINE_AA)
        cv2.drawMarker(blend, tuple(cross), YELLOW, markerSize=8)
    draw_label(outlined, "thermal edges", (6, 6))
    draw_label(blend, f"residual {fit.residual:.2f} thermal pixels", (6, 6))
    return cv2.hconcat([outlined, blend])
