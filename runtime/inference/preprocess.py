"""From camera frames to the network's crops. The cost does not depend on the size of the frames."""

from typing import Any, NamedTuple, Optional, Tuple

import cv2
import numpy as np

from runtime.inference.frames import RegisteredFrame
from runtime.inference.thermal_agc import ThermalAgc

NORMALIZED_MEAN = 128
VISIBLE_STD = 46.0
THERMAL_STD = 32.0  # Lower than the visible, because a few warm objects would saturate.
MAX_CONTRAST_GAIN = 6.0  # Limits the amplification of noise.
THUMBNAIL_SIZE = 40

_CACHE_LINE_BYTES = 64
_WARP_FLAGS = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
_TO_BGR = {2: cv2.COLOR_GRAY2BGR, 3: cv2.COLOR_BGRA2BGR}  # By the crop's rank.

Point = Tuple[float, float]


class CropRegion(NamedTuple):
    """The center and size of the part of a frame that a crop shows."""

    x: float
    y: float
    width: float
    height: float


class CropStatistics(NamedTuple):
    """The visible crop's mean and each crop's standard deviation before normalization; 0 if it is absent."""

    brightness: float
    visible_std: float
    thermal_std: float


def compute_crop_extent(
    width: Any, height: Any, area_factor: float, aspect_adaptation: float
) -> Tuple[Any, Any]:
    """Return the width and height that a crop covers around a target of ``width`` and ``height``.

    Aspect adaptation gives a slim target, such as a person, more cells across, which separates it from a
    distractor at its side.
    """
    side, shape = area_factor * (width * height) ** 0.5, (width / height) ** (aspect_adaptation / 2)
    return side * shape, side / shape


class Preprocessor:
    """Writes normalized crops into the buffers ``visible`` and ``thermal``, with one warp for each stream.

    Attributes:
        thumbnail: The latest visible crop, subsampled, before its contrast was normalized.
    """

    def __init__(self, visible: np.ndarray, thermal: np.ndarray) -> None:
        self.visible, self.thermal = visible, thermal[:, :, 0]
        self.thumbnail = np.zeros((THUMBNAIL_SIZE, THUMBNAIL_SIZE, 3), np.uint8)
        self._thermal_thumbnail = np.zeros((THUMBNAIL_SIZE, THUMBNAIL_SIZE), np.uint8)
        self._matrix = np.eye(3)

    def extract_crops(
        self,
        frame: RegisteredFrame,
        region: CropRegion,
        agc: ThermalAgc,
        thermal_lag: Optional[Point] = (0, 0),
    ) -> CropStatistics:
        """Fill the buffers with ``region`` of ``frame``.

        Args:
            frame: The images.
            region: The part to crop, in box coordinates.
            agc: Maps 16-bit thermal values to 8 bits.
            thermal_lag: How far the thermal image lags behind the target's motion; None omits that stream.
        """
        brightness = visible_std = thermal_std = 0.0
        side, matrix = len(self.visible), self._matrix
        matrix[0, 0], matrix[1, 1] = region.width / side, region.height / side
        matrix[0, 2] = left = region.x - 0.5 + region.width * (0.5 / side - 0.5)
        matrix[1, 2] = top = region.y - 0.5 + region.height * (0.5 / side - 0.5)
        if frame.visible is None:
            self.visible.fill(NORMALIZED_MEAN)
            self.thumbnail.fill(0)
        else:
            crop = _warp_image(frame.visible, matrix, self.visible)
            if crop is not self.visible:
                cv2.cvtColor(crop, _TO_BGR[crop.ndim], self.visible)
            brightness, visible_std = normalize_contrast(self.visible, self.thumbnail, VISIBLE_STD)
        if frame.thermal is None or thermal_lag is None:
            self.thermal.fill(NORMALIZED_MEAN)
        else:
            matrix[0, 2], matrix[1, 2] = left - thermal_lag[0], top - thermal_lag[1]
            crop = _warp_image(frame.thermal, frame.thermal_warp @ matrix, self.thermal)
            if crop.ndim == 3:
                crop = cv2.cvtColor(crop, cv2.COLOR_BGR2GRAY, self.thermal)
            if crop is not self.thermal:
                agc.apply(crop, self.thermal)
            thermal_std = normalize_contrast(self.thermal, self._thermal_thumbnail, THERMAL_STD)[1]
        return CropStatistics(brightness, visible_std, thermal_std)


def _warp_image(image: np.ndarray, matrix: np.ndarray, buffer: np.ndarray) -> np.ndarray:
    """Warp ``image`` into ``buffer``, or into a new array if their types or channel counts differ."""
    rows = matrix.tolist()
    if rows[2][0] or rows[2][1]:
        return cv2.warpPerspective(image, matrix, buffer.shape[:2], buffer, _WARP_FLAGS, cv2.BORDER_REPLICATE)
    _prefetch_cache_lines(image, rows, len(buffer))
    return cv2.warpAffine(image, matrix[:2], buffer.shape[:2], buffer, _WARP_FLAGS, cv2.BORDER_REPLICATE)


def _prefetch_cache_lines(image: np.ndarray, matrix: Any, side: int) -> None:
    """Read one value from each cache line of ``image`` that a nearly axis-aligned warp will need.

    The warp stalls on such lines one by one, which on a newly decoded frame takes longer than both passes.
    """
    (x_step, _, left), (_, y_step, top), _ = matrix
    if x_step <= 0 or y_step <= 0:
        return
    step = max(_CACHE_LINE_BYTES // (abs(image.strides[1]) or 1), int(x_step), 1)
    columns = slice(max(int(left), 0), max(int(left + x_step * side) + step, 0), step)
    lines = image[:, columns, 0] if image.ndim == 3 else image[:, columns]
    if y_step < 3:
        lines[max(int(top), 0) : max(int(top + y_step * side) + 1, 0)].copy()
    else:
        rows = (np.arange(side) * y_step + top).astype(np.intp)
        rows = rows[(rows >= 0) & (rows < len(image) - 1)]
        lines[rows], lines[rows + 1]


def normalize_contrast(crop: np.ndarray, thumbnail: np.ndarray, target_std: float) -> Tuple[float, float]:
    """Normalize ``crop`` in place and fill ``thumbnail``; return its previous mean and standard deviation."""
    cv2.resize(crop, (THUMBNAIL_SIZE, THUMBNAIL_SIZE), thumbnail, interpolation=cv2.INTER_NEAREST)
    means, stds = cv2.meanStdDev(thumbnail.reshape(THUMBNAIL_SIZE, -1))
    mean, std = means.item(), stds.item()
    gain = target_std / max(std, target_std / MAX_CONTRAST_GAIN)
    cv2.addWeighted(crop, gain, crop, 0, NORMALIZED_MEAN - gain * mean, crop)
    return mean, std
