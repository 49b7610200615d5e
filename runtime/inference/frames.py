"""Validating a visible and a thermal image, and relating their coordinates."""

from typing import Any, NamedTuple, Optional, Tuple

import numpy as np

from runtime.errors import UserError
from runtime.rig import ALIGNED, Rig, Size, build_scaling_matrix

# Aspect ratios this close count as equal: sizes are often rounded to a multiple of 8 or 16.
ASPECT_TOLERANCE = 0.03
_DTYPES = {"visible": (np.dtype(np.uint8),), "thermal": (np.dtype(np.uint8), np.dtype(np.uint16))}


class RegisteredFrame(NamedTuple):
    """The images of one moment, with their geometry.

    Attributes:
        size: The size of the image that boxes refer to: the visible one, unless there has been none.
        thermal_warp: The homography from those pixel indices to the thermal image's.
    """

    visible: Optional[np.ndarray]
    thermal: Optional[np.ndarray]
    size: Size
    thermal_warp: np.ndarray


class FrameRegistration:
    """Tracks the coordinate system of boxes while streams appear, disappear and change size."""

    def __init__(self, rig: Optional[Rig]) -> None:
        self._rig = rig
        self._image_sizes: Tuple[Optional[Size], Optional[Size]] = (None, None)
        self._has_seen_visible = False
        self._size, self._thermal_warp = (0, 0), np.eye(3)

    def register(
        self, visible: Optional[np.ndarray], thermal: Optional[np.ndarray]
    ) -> Tuple[RegisteredFrame, Optional[np.ndarray]]:
        """Return the frame and, if it changes the coordinates of boxes, the homography from old to new."""
        sizes = (_check_image(visible, "visible"), _check_image(thermal, "thermal"))
        change = None if sizes == self._image_sizes else self._update_geometry(*sizes)
        self._image_sizes = sizes
        return RegisteredFrame(visible, thermal, self._size, self._thermal_warp), change

    def _update_geometry(self, visible: Optional[Size], thermal: Optional[Size]) -> Optional[np.ndarray]:
        has_seen_visible = self._has_seen_visible or visible is not None
        size = visible or (self._size if has_seen_visible else thermal or self._size)
        warp = np.eye(3)
        if thermal and has_seen_visible:
            if not self._rig and abs(size[0] * thermal[1] / (size[1] * thermal[0]) - 1) > ASPECT_TOLERANCE:
                raise UserError(
                    f"the visible frame is {size[0]}x{size[1]} and the thermal {thermal[0]}x{thermal[1]}, so "
                    "they show different views: make a rig with `python -m runtime.align` and pass --rig"
                )
            warp = (self._rig or ALIGNED).get_homography(size, thermal)
        change = None
        if self._size[0] and has_seen_visible != self._has_seen_visible:
            change = np.linalg.inv((self._rig or ALIGNED).get_homography(size, self._size))
        elif self._size[0] and size != self._size:
            change = build_scaling_matrix(self._size, size)
        self._size, self._has_seen_visible, self._thermal_warp = size, has_seen_visible, warp / warp[2, 2]
        return change


def _check_image(image: Any, stream: str) -> Optional[Size]:
    """Return the width and height of a valid ``image``, or None for an absent one."""
    if image is None:
        return None
    is_array = isinstance(image, np.ndarray)
    if is_array and image.dtype in _DTYPES[stream] and image.size:
        shape = image.shape
        if len(shape) == 2 or (len(shape) == 3 and shape[2] in (1, 3, 4)):
            return shape[1], shape[0]
    actual = f"{image.dtype} {image.shape}" if is_array else type(image).__name__
    expected = " or ".join(map(str, _DTYPES[stream]))
    raise UserError(
        f"the {stream} frame is {actual}: pass a {expected} array with 1, 3 or 4 channels, or None"
    )
