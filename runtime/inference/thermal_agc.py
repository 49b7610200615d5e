"""Automatic gain control for raw 16-bit thermal counts."""

from typing import Optional, Tuple

import cv2
import numpy as np

_SAMPLE_GRID = 20  # The side of the sparse grid on which a crop is sampled.
_MIN_SPAN = 32.0  # In counts; a flatter scene would be all noise.
_MARGIN = 0.15  # The fraction of the span that is kept free above and below.
_MAX_RATE = 1.03  # The largest factor by which the span changes in a frame.


class ThermalAgc:
    """Maps one target's crops of raw counts to eight bits.

    The window follows each crop's median, so a drift or a recalibration of the sensor changes nothing.
    Its width is set by the target and its surroundings, and changes slowly: a fire that enters the crop
    saturates instead of flattening the target, and one elsewhere in the frame has no effect.
    """

    def __init__(self) -> None:
        self._below = self._above = 0.0
        self._measured: Optional[Tuple[float, float]] = None

    def apply(self, crop: np.ndarray, output: np.ndarray) -> None:
        """Write to ``output`` the eight-bit form of a ``crop`` that has the target near its center."""
        side = len(crop)
        step, central = side // _SAMPLE_GRID, slice(side * 3 // 8, side * 5 // 8, 4)
        samples, center = np.sort(crop[::step, ::step], axis=None), np.sort(crop[central, central], axis=None)
        median, tail = float(samples[len(samples) // 2]), len(samples) // 8
        # The surroundings count without their extremes, and the target almost entirely.
        low, high = float(min(samples[tail], center[2])), float(max(samples[-tail], center[-3]))
        margin = max(_MARGIN * (high - low), _MIN_SPAN / 2)
        self._measured = median - low + margin, high - median + margin
        if not self._above:
            self._below, self._above = self._measured
        gain = 255 / (self._below + self._above)
        cv2.addWeighted(crop, gain, crop, 0, gain * (self._below - median), output, cv2.CV_8U)

    def adapt_window(self) -> None:
        """Move the window one step toward the range of the latest crop, which must show the target."""
        if self._measured:
            self._below, self._above = (
                min(max(measured, current / _MAX_RATE), current * _MAX_RATE)
                for measured, current in zip(self._measured, (self._below, self._above))
            )
