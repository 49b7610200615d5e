"""Selecting point correspondences with the mouse."""

from typing import Any, List, Tuple

import cv2
import numpy as np

from runtime.errors import UserError
from runtime.rig import build_scaling_matrix, get_image_size, project_points
from runtime.sinks.display import ESCAPE_KEY, WINDOW_TITLE, open_window
from runtime.sources import Frame
from runtime.visualization.drawing import YELLOW, draw_label, get_size_at_height, to_display_image

_HEIGHT = 540
_ENTER, _BACKSPACE = (10, 13), 8
_HINT = "Click a point in color, then the same in thermal. Backspace undoes, Enter ends, Escape cancels."


def collect_clicked_points(frame: Frame) -> np.ndarray:
    """Show both streams and return the (N, 4) pairs that the user clicks."""
    open_window("read the points from --snapshot and pass them with --points FILE")
    images = [image for image in frame[:2] if image is not None]
    panels = [to_display_image(image, get_size_at_height(image, _HEIGHT)) for image in images]
    divider_x = panels[0].shape[1]
    clicks: List[Tuple[int, int]] = []

    def on_mouse(event: int, x: int, y: int, *_: Any) -> None:
        if event == cv2.EVENT_LBUTTONDOWN and (x >= divider_x) == len(clicks) % 2:
            clicks.append((x, y))

    cv2.setMouseCallback(WINDOW_TITLE, on_mouse)
    key = -1
    while key not in _ENTER:
        canvas = cv2.hconcat(panels)
        draw_label(canvas, _HINT, (6, 6))
        for index, (x, y) in enumerate(clicks):
            cv2.drawMarker(canvas, (x, y), YELLOW)
            draw_label(canvas, str(index // 2 + 1), (x + 6, y + 6), YELLOW)
        cv2.imshow(WINDOW_TITLE, canvas)
        key = cv2.waitKey(30) & 0xFF
        if key == _BACKSPACE:
            del clicks[-1:]
        if key == ESCAPE_KEY or cv2.getWindowProperty(WINDOW_TITLE, cv2.WND_PROP_AUTOSIZE) < 0:
            raise UserError("cancelled, so nothing was written: press Enter to keep the points")
    cv2.destroyAllWindows()
    pairs = np.reshape(clicks[: len(clicks) // 2 * 2], (-1, 4)) - (0, 0, divider_x, 0)
    halves = zip(panels, images, np.hsplit(pairs, 2))
    return np.hstack(
        [
            project_points(build_scaling_matrix(get_image_size(panel), get_image_size(image)), half)
            for panel, image, half in halves
        ]
    )
