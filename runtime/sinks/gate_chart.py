"""A chart of a model's ``gates`` output over a run."""

from itertools import cycle
from pathlib import Path
from typing import Any, Callable, List, Sequence

import cv2
import numpy as np

from runtime.sinks.base import Sink
from runtime.sources import Frame
from runtime.structures import Result
from runtime.visualization.drawing import draw_label, save_image

MAX_POINTS = 512
_COLORS = (0, 159, 230), (66, 228, 240), (233, 180, 86), (167, 121, 204), (115, 200, 0), (235, 235, 235)
_WIDTH, _HEIGHT, _MARGIN = 380, 110, 34


class GateChartSink(Sink):
    """Accumulates gates in constant memory, by averaging more frames per point as the run grows.

    Args:
        path: The image that :meth:`close` writes.
        labels: The names along the three axes of the gates: the chart's columns, rows and curves.
        get_gates: Returns the gates of the latest frame.
    """

    def __init__(self, path: Path, labels: Sequence[Sequence[str]], get_gates: Callable[[], Any]) -> None:
        self._path, self._labels, self._get_gates = path, labels, get_gates
        self._frame_count, self._stride = 0, 1
        self._sums: List[np.ndarray] = []

    def write(self, frame: Frame, result: Result) -> None:
        if self._frame_count == MAX_POINTS * self._stride:
            self._sums = [a + b for a, b in zip(self._sums[::2], self._sums[1::2])]
            self._stride *= 2
        if self._frame_count % self._stride:
            self._sums[-1] += self._get_gates()
        else:
            self._sums.append(self._get_gates().astype(float))
        self._frame_count += 1

    def close(self) -> None:
        if self._frame_count:
            save_image(self._path, self._render_chart())

    def compute_means(self) -> np.ndarray:
        """Return the points of the chart, ``(points, columns, rows, curves)``."""
        counts = np.minimum(self._frame_count - self._stride * np.arange(len(self._sums)), self._stride)
        return np.array(self._sums) / counts[:, None, None, None]

    def _render_chart(self) -> np.ndarray:
        means = np.clip(np.nan_to_num(self.compute_means()), 0, 1)
        _, column_count, row_count, _ = means.shape
        column_names, row_names, curve_names = self._labels
        cell = _WIDTH + _MARGIN, _HEIGHT + _MARGIN
        shape = row_count * cell[1] + 2 * _MARGIN, max(column_count, 3) * cell[0] + _MARGIN, 3
        canvas = np.zeros(shape, np.uint8)
        for index, (name, color) in enumerate(zip(curve_names, cycle(_COLORS))):
            draw_label(canvas, name, (_MARGIN + 160 * index, 8), color)
        for column, row in np.ndindex(column_count, row_count):
            left, top = _MARGIN + column * cell[0], 2 * _MARGIN + row * cell[1]
            canvas[top : top + _HEIGHT + 1, left : left + _WIDTH + 1] = 36
            draw_label(canvas, f"{row_names[row]}, {column_names[column]}", (left, top - 20), scale=0.45)
            draw_label(canvas, "1", (left - 16, top - 4), scale=0.35)
            draw_label(canvas, "0", (left - 16, top + _HEIGHT - 10), scale=0.35)
            xs = np.linspace(left, left + _WIDTH, len(means))
            for values, color in zip(means[:, column, row].T, cycle(_COLORS)):
                curve = np.stack([xs, top + _HEIGHT * (1 - values)], 1) * 16
                cv2.polylines(canvas, [curve.astype(np.int32)], False, color, 1, cv2.LINE_AA, 4)
        draw_label(canvas, f"x: frames 1 to {self._frame_count}", (_MARGIN + 160 * len(curve_names), 8))
        return canvas
