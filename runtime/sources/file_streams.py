"""One recorded stream: a directory of images or a video file."""

import os
import struct
from pathlib import Path
from typing import Any, Iterator, List, Optional, Union

import cv2
import numpy as np

from runtime.errors import UserError
from runtime.sources.capture import encode_fourcc, open_ffmpeg, open_gstreamer
from runtime.sources.image_io import IMAGE_SUFFIXES, check_frame_size, list_images, read_image

VIDEO_SUFFIXES = (
    *(".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm", ".wmv", ".mpg", ".mpeg", ".ts", ".mts", ".flv"),
    *(".h264", ".h265", ".mjpeg", ".mjpg"),
)
_PIXEL_FORMAT = 46  # cv2.CAP_PROP_CODEC_PIXEL_FORMAT, which OpenCV 4.1 lacks.
_GRAY_16 = encode_fourcc("Y1\0\x10")
_MAX_CORRUPT_FRAMES = 300  # The longest run of corrupt frames that is distinguished from the end of a video.


class ImageStream:
    """A directory of images, or a single one."""

    fps: Optional[float] = None

    def __init__(self, path: Path) -> None:
        self.path = path
        self.files: List[Path] = list_images(path) if path.is_dir() else [path]
        self.count = len(self.files)
        if not self.files:
            raise UserError(f"{path} contains no images: put the frames there as .jpg, .png, .bmp or .tif")

    def __iter__(self) -> Iterator[np.ndarray]:
        return map(read_image, self.files)

    def recount(self) -> None:
        """Do nothing: the number of files is exact."""


class VideoStream:
    """A video file. Until ``recount``, its ``count`` is the container's, which can be an estimate."""

    files = None

    def __init__(self, path: Path) -> None:
        self.path = path
        capture = self._open_capture()
        check_frame_size(capture.get(cv2.CAP_PROP_FRAME_WIDTH), capture.get(cv2.CAP_PROP_FRAME_HEIGHT), path)
        fps = capture.get(cv2.CAP_PROP_FPS)
        self.fps: Optional[float] = fps if 0 < fps < 1000 else None
        self.count = int(capture.get(cv2.CAP_PROP_FRAME_COUNT))
        capture.release()
        if self.count <= 0 or self.fps is None:
            self.count = 0
            self.recount()

    def recount(self) -> None:
        """Count the frames by decoding them."""
        self.count = sum(1 for _ in self)

    def __iter__(self) -> Iterator[np.ndarray]:
        capture, decoded_count = self._open_capture(), 0
        try:
            while True:
                ok, image = capture.read()
                if not ok:
                    break
                decoded_count += 1
                yield image
            missing_count = self.count - decoded_count
            has_later_frames = any(
                capture.grab() for _ in range(min(max(missing_count, 1), _MAX_CORRUPT_FRAMES))
            )
            is_truncated = missing_count > max(2, self.count // 20) and not _is_complete_mp4(self.path)
            if not decoded_count or has_later_frames or is_truncated:
                raise UserError(
                    f"{self.path}: frame {decoded_count + 1} of {max(self.count, decoded_count + 1)} "
                    "cannot be decoded; copy the file again, or re-encode it"
                )
        finally:
            capture.release()

    def _open_capture(self) -> Any:
        # Given the file's name, OpenCV would read "%d" in it as a pattern and "!" as a pipeline, and
        # OpenCV 4.1 fails on a name that the locale cannot encode. A descriptor's path avoids both.
        with self.path.open("rb") as file:
            descriptor = f"/proc/self/fd/{file.fileno()}"
            name = descriptor if os.path.exists(descriptor) else str(self.path.resolve())
            capture = open_ffmpeg(name)
            if not capture.isOpened() and name == descriptor:
                capture = open_gstreamer(f"filesrc location={name} ! decodebin", live=False)
        if not capture.isOpened():
            raise UserError(
                f"{self.path} cannot be opened as a video: copy it again, or encode it as H.264 MP4"
            )
        if capture.get(_PIXEL_FORMAT) == _GRAY_16:
            capture.set(cv2.CAP_PROP_CONVERT_RGB, 0)
        return capture


def _is_complete_mp4(path: Path) -> bool:
    """Return whether an MP4's boxes fill the file exactly. A trimmed MP4 still counts its hidden frames."""
    offset, end = 0, path.stat().st_size
    with path.open("rb") as file:
        while offset + 8 <= end:
            file.seek(offset)
            size, kind, long_size = struct.unpack(">I4sQ", file.read(16).ljust(16))
            size = long_size if size == 1 else size
            if size < 8 or (offset == 0 and kind != b"ftyp"):
                return False
            offset += size
    return offset == end


Stream = Union[ImageStream, VideoStream]


def open_stream(path: Path) -> Stream:
    """Open a directory of images, an image or a video."""
    if not path.exists():
        raise UserError(f"{path} does not exist: name a video, a directory of images or a camera")
    is_images = path.is_dir() or path.suffix.lower() in IMAGE_SUFFIXES
    return ImageStream(path) if is_images else VideoStream(path)
