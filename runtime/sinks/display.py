"""The desktop window, for displaying a run and selecting a box."""

import os
import sys
from typing import Callable, Optional

import cv2
import numpy as np

from runtime.boxes import Box
from runtime.errors import UserError
from runtime.sinks.base import Sink
from runtime.sources import Frame
from runtime.structures import Result
from runtime.visualization.drawing import FrameRenderer, draw_label, get_size_at_height, to_display_image

WINDOW_TITLE = "tracker"
ESCAPE_KEY = 27


def open_window(alternative: str) -> None:
    """Open the window, or raise ``UserError`` with the cause and ``alternative``."""
    # Without a display, Qt aborts the process where GTK raises.
    if sys.platform == "linux" and not (os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")):
        raise UserError(f"there is no display for a window: {alternative}")
    try:
        cv2.namedWindow(WINDOW_TITLE, cv2.WINDOW_AUTOSIZE | cv2.WINDOW_GUI_NORMAL)
    except cv2.error:
        raise UserError(
            f"this OpenCV has no GUI: install opencv-python in place of the headless one, or {alternative}"
        ) from None


def select_box(image: np.ndarray) -> Box:
    """Return the box that the user drags over ``image``."""
    canvas = to_display_image(image, get_size_at_height(image, 720))
    draw_label(canvas, "Drag a box around the target, then press Enter", (6, 6))
    x, y, w, h = np.multiply(cv2.selectROI(WINDOW_TITLE, canvas, False), len(image) / len(canvas)).tolist()
    if not w * h:
        raise UserError("no box was drawn: drag one and press Enter, or pass --box X,Y,W,H")
    return x, y, w, h


class DisplaySink(Sink):
    """Shows every frame in the open window. Q or Escape ends the run as Ctrl-C does."""

    def __init__(self, renderer: FrameRenderer, get_fps: Callable[[], Optional[float]]) -> None:
        self._renderer, self._get_fps = renderer, get_fps

    def write(self, frame: Frame, result: Result) -> None:
        """Show a frame."""
        cv2.imshow(WINDOW_TITLE, self._renderer.draw(frame, result, self._get_fps()))
        if cv2.waitKey(1) & 0xFF in (ord("q"), ESCAPE_KEY):
            raise KeyboardInterrupt

    def close(self) -> None:
        """Close the window."""
        cv2.destroyAllWindows()
