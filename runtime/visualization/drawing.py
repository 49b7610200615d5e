"""Rendering both streams with a result, and a frame under a pixel grid."""

from pathlib import Path
from typing import Any, List, Optional, Sequence, Tuple

import cv2
import numpy as np

from runtime.rig import ALIGNED, Rig, Size, build_scaling_matrix, get_image_size, project_points
from runtime.sources import Frame
from runtime.sources.image_io import encode_image
from runtime.structures import Result
from runtime.utils.files import write_atomically

WHITE, GREEN, RED, YELLOW = (255, 255, 255), (80, 255, 80), (70, 70, 255), (0, 255, 255)
_PANEL_HEIGHTS = 360, 540
_GRID_STEPS = (5, 10, 20, 50, 100, 200, 500, 1000)


def to_uint8(image: np.ndarray) -> np.ndarray:
    """Return ``image`` as uint8; a 16-bit one is scaled between its 0.5th and 99.5th percentiles."""
    if image.dtype == np.uint8:
        return image
    low, high = np.percentile(image[::3, ::3], (0.5, 99.5))
    gain = 255 / max(high - low, 1)
    return cv2.addWeighted(image, gain, image, 0, -gain * low, dtype=cv2.CV_8U)


def to_display_image(image: np.ndarray, size: Size) -> np.ndarray:
    """Return a new 8-bit BGR copy of ``image``, resized to ``size``."""
    canvas = cv2.resize(to_uint8(image), size)
    return cv2.cvtColor(canvas, cv2.COLOR_GRAY2BGR) if canvas.ndim == 2 else canvas


def draw_label(
    canvas: np.ndarray, text: str, position: Sequence[float], color: Any = WHITE, scale: float = 0.5
) -> None:
    """Draw ``text`` on a darkened background whose top left corner is ``position``."""
    (width, height), descent = cv2.getTextSize(text, cv2.FONT_HERSHEY_SIMPLEX, scale, 1)
    x, y = int(position[0]), int(position[1])
    canvas[y : y + height + descent + 4, x : x + width + 6] //= 4
    cv2.putText(canvas, text, (x + 3, y + height + 2), cv2.FONT_HERSHEY_SIMPLEX, scale, color, 1, cv2.LINE_AA)


def get_size_at_height(image: np.ndarray, height: int) -> Size:
    """Return the size of ``image`` scaled to ``height``, with the even width that encoders need."""
    return 2 * max(min(round(image.shape[1] * height / image.shape[0] / 2), 2 * height), 1), height


class FrameRenderer:
    """Renders the streams side by side with box, score and FPS, at a size that ``first_frame`` fixes."""

    def __init__(self, first_frame: Frame, rig: Optional[Rig]) -> None:
        height = int(np.clip(len(first_frame.primary), *_PANEL_HEIGHTS)) // 2 * 2
        self._panel_sizes = [
            None if image is None else get_size_at_height(image, height) for image in first_frame[:2]
        ]
        self._rig = rig or ALIGNED
        self._box_frame_size = get_image_size(first_frame.primary)
        self.size = sum(panel[0] for panel in self._panel_sizes if panel), height

    def draw(self, frame: Frame, result: Result, fps: Optional[float]) -> np.ndarray:
        """Render ``frame`` and ``result``. The panel of an absent stream is black."""
        has_visible = self._panel_sizes[0] is not None
        if frame.visible is not None or not has_visible:
            self._box_frame_size = get_image_size(frame.primary)
        x, y, w, h = result.box
        corners = np.array([(x, y), (x + w, y), (x + w, y + h), (x, y + h)]) - 0.5
        status = ("lost" if result.lost else f"score {result.score:.2f}") + (
            f"  {fps:.0f} FPS" if fps else ""
        )
        panels: List[np.ndarray] = []
        for name, image, size in zip(("color", "thermal"), frame[:2], self._panel_sizes):
            if size is None:
                continue
            canvas = (
                np.zeros((size[1], size[0], 3), np.uint8) if image is None else to_display_image(image, size)
            )
            rig = self._rig if name == "thermal" and has_visible else ALIGNED
            outline = np.rint(project_points(rig.get_homography(self._box_frame_size, size), corners)).astype(
                np.int32
            )
            cv2.polylines(canvas, [outline], True, RED if result.lost else GREEN, 2)
            draw_label(
                canvas, f"{name}  {'no signal' if image is None else status}", (6, 6), scale=size[1] / 800
            )
            panels.append(canvas)
        return cv2.hconcat(panels)


def _draw_grid(image: np.ndarray, height: int) -> np.ndarray:
    """Return ``image`` scaled to ``height``, under a grid labeled in its original pixels."""
    size = get_size_at_height(image, height)
    canvas = to_display_image(image, size)
    zoom = build_scaling_matrix(get_image_size(image), size).diagonal()
    step = next(step for step in _GRID_STEPS if step * zoom[1] >= 48 or step == _GRID_STEPS[-1])
    ticks: List[Tuple[int, int, int]] = [
        (axis, value, int(round(value * zoom[axis])))
        for axis in (0, 1)
        for value in range(step, get_image_size(image)[axis], step)
    ]
    for axis, _, position in ticks:
        line = canvas[position : position + 1] if axis else canvas[:, position : position + 1]
        line[:] = line // 2 + np.array(YELLOW, np.uint8) // 2
    for axis, value, position in ticks:
        draw_label(canvas, str(value), (0, position + 1) if axis else (position + 1, 0), YELLOW, 0.4)
    return canvas


def render_snapshot(frame: Frame) -> np.ndarray:
    """Render each stream of ``frame`` under its own pixel grid, side by side."""
    height = int(np.clip(len(frame.primary), 720, 2160))
    return cv2.hconcat([_draw_grid(image, height) for image in frame[:2] if image is not None])


def save_image(path: Path, image: np.ndarray) -> None:
    """Write ``image`` atomically, in the format of the suffix of ``path``."""
    write_atomically(path, encode_image(image, path.suffix))
