"""Detecting a thermal stream that repeats its frames."""

from typing import Optional

import numpy as np

from runtime.inference.frames import RegisteredFrame
from runtime.inference.postprocess import Detection
from runtime.inference.preprocess import Point

_TARGET_GRID = 20  # The side of the sparse grid on which the target is sampled,
_FRAME_GRID = 8  # and of the one for the whole frame.


class DuplicateFrameDetector:
    """Detects a thermal image that repeats the previous one: a slow camera, or one whose shutter is closed.

    It compares samples of the whole image and of the target, because callers may refill one array.
    """

    def __init__(self) -> None:
        self._region = (slice(0), slice(0))
        self._samples = (b"", b"")
        self._position: Optional[Point] = None

    def is_duplicate(self, thermal: np.ndarray) -> bool:
        """Return whether ``thermal`` is the image that was last recorded."""
        plane = _get_plane(thermal)
        return _sample_frame(plane) == self._samples[0] and plane[self._region].tobytes() == self._samples[1]

    def record(self, frame: RegisteredFrame, estimate: Detection, is_detected: bool) -> None:
        """Sample the new thermal image of ``frame``, whose target is at ``estimate`` if ``is_detected``."""
        assert frame.thermal is not None
        x, y, width, height = estimate[:4]
        self._position = (x, y) if is_detected else None
        a, b, c = frame.thermal_warp.tolist()
        depth = max(c[0] * x + c[1] * y + c[2], 1e-6)
        x, y = (a[0] * x + a[1] * y + a[2]) / depth, (b[0] * x + b[1] * y + b[2]) / depth
        radius = max(width, height) * (a[0] ** 2 + a[1] ** 2) ** 0.5 / depth
        step = int(2 * radius) // _TARGET_GRID + 1
        self._region = (
            slice(max(int(y - radius), 0), max(int(y + radius) + 1, 0), step),
            slice(max(int(x - radius), 0), max(int(x + radius) + 1, 0), step),
        )
        plane = _get_plane(frame.thermal)
        self._samples = _sample_frame(plane), plane[self._region].tobytes()

    def get_lag(self, x: float, y: float, estimate: Detection) -> Optional[Point]:
        """Return how far the recorded image lags behind a target at ``x``, ``y``; None once it is too stale.

        Shifting the thermal crop by the lag shows the target where it is expected, not where it was.
        """
        if self._position is None:
            return 0.0, 0.0
        lag = x - self._position[0], y - self._position[1]
        return lag if abs(lag[0]) < estimate.width / 2 and abs(lag[1]) < estimate.height / 2 else None


def _get_plane(image: np.ndarray) -> np.ndarray:
    return image[:, :, 0] if image.ndim == 3 else image


def _sample_frame(plane: np.ndarray) -> bytes:
    return plane[:: len(plane) // _FRAME_GRID + 1, :: plane.shape[1] // _FRAME_GRID + 1].tobytes()
