"""Listing, decoding and encoding image files, and the frame size limit."""

import os
import re
import struct
from pathlib import Path
from typing import List, Tuple

import cv2
import numpy as np

from runtime.errors import UserError

MAX_SIDE = 8192
IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".tif", ".tiff", ".webp", ".pgm", ".ppm")
_JPEG = b"\xff\xd8"
_JPEG_FRAME_MARKERS = (0xC0, 0xC1, 0xC2)


def check_frame_size(width: float, height: float, name: object) -> None:
    """Raise if ``width`` or ``height`` exceeds ``MAX_SIDE``."""
    if max(width, height) > MAX_SIDE:
        raise UserError(
            f"{name} is {width:.0f}x{height:.0f} and the limit is {MAX_SIDE} pixels a side: scale it down"
        )


def list_directory(directory: Path) -> List[str]:
    """Return the names in ``directory`` in natural order, without hidden files and ``__MACOSX``."""
    names = sorted(name for name in os.listdir(directory) if not name.startswith((".", "__MACOSX")))
    return sorted(names, key=_get_natural_sort_key)


def list_images(directory: Path) -> List[Path]:
    """Return the image files of ``directory`` in frame order."""
    return [directory / name for name in list_directory(directory) if name.lower().endswith(IMAGE_SUFFIXES)]


def read_image(path: Path) -> np.ndarray:
    """Decode an image as gray or BGR, 8 or 16 bits deep, without alpha."""
    data = Path(path).read_bytes()
    width, height = _read_header_size(data)
    check_frame_size(width, height, path)
    # Older decoders pad a truncated JPEG with gray, and report success.
    is_truncated = data.startswith(_JPEG) and data.rfind(b"\xff\xd9") < max(data.find(b"\xff\xda"), 0)
    try:
        image = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_ANYCOLOR | cv2.IMREAD_ANYDEPTH)
    except cv2.error:
        image = None
    if image is None or is_truncated:
        raise UserError(f"{path} cannot be decoded: replace it, or remove that frame from both streams")
    if image.dtype not in (np.uint8, np.uint16):
        raise UserError(f"{path} has {image.dtype} pixels: save the frames as 8-bit or 16-bit unsigned")
    check_frame_size(image.shape[1], image.shape[0], path)
    return image


def encode_image(image: np.ndarray, suffix: str) -> bytes:
    """Encode ``image`` in the format of ``suffix``. ``cv2.imwrite`` would not report a full disk."""
    return cv2.imencode(suffix, image)[1].tobytes()


def _get_natural_sort_key(name: str) -> list:
    parts: list = re.split(r"(\d+)", os.path.splitext(name)[0].lower())
    parts[1::2] = map(int, parts[1::2])
    return parts


def _read_header_size(data: bytes) -> Tuple[int, ...]:
    """Return the size in a PNG or JPEG header; a small file can decode to more than the board's memory."""
    if data.startswith(b"\x89PNG") and len(data) >= 24:
        return struct.unpack_from(">II", data, 16)
    offset = 2
    while data.startswith(_JPEG) and offset + 9 <= len(data) and data[offset] == 0xFF:
        marker, length, _, height, width = struct.unpack_from(">BHBHH", data, offset + 1)
        if marker in _JPEG_FRAME_MARKERS:
            return width, height
        offset += 2 + length
    return 0, 0
