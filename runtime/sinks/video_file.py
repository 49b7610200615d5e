"""The rendered video."""

import shutil
import tempfile
from contextlib import ExitStack
from pathlib import Path
from typing import Callable, Optional

import cv2

from runtime.errors import UserError
from runtime.sinks.base import Sink
from runtime.sources import Frame
from runtime.sources.capture import encode_fourcc
from runtime.sources.file_streams import VideoStream
from runtime.structures import Result
from runtime.utils.files import atomic_path
from runtime.visualization.drawing import FrameRenderer

CODECS = {".mp4": "mp4v", ".mov": "mp4v", ".mkv": "mp4v", ".avi": "MJPG"}


class VideoFileSink(Sink):
    """Renders and encodes every frame. :meth:`close` moves the file to ``path`` if it is complete."""

    def __init__(
        self, path: Path, renderer: FrameRenderer, playback_fps: float, get_fps: Callable[[], Optional[float]]
    ) -> None:
        self._path, self._renderer, self._get_fps = path, renderer, get_fps
        self._frame_count = 0
        with ExitStack() as stack:
            self._temporary_path = stack.enter_context(atomic_path(path))
            self._temporary_path.touch()
            # OpenCV 4.1 fails on a name that the locale cannot encode, so it gets an ASCII symlink.
            with tempfile.TemporaryDirectory() as directory:
                link = Path(directory, f"video{path.suffix.lower()}")
                link.symlink_to(self._temporary_path.resolve())
                self._writer = cv2.VideoWriter(
                    str(link), encode_fourcc(CODECS[link.suffix]), round(playback_fps, 2), renderer.size
                )
            if not self._writer.isOpened():
                raise UserError(f"OpenCV cannot write {path}: check the free space, or try the suffix .avi")
            self._exit_stack = stack.pop_all()

    def write(self, frame: Frame, result: Result) -> None:
        """Add a frame."""
        self._writer.write(self._renderer.draw(frame, result, self._get_fps()))
        self._frame_count += 1
        if not shutil.disk_usage(str(self._temporary_path)).free:
            raise self._make_incomplete_error()

    def close(self) -> None:
        """Finalize the file. OpenCV reports no write errors, so the frame count is verified."""
        with self._exit_stack:
            self._writer.release()
            try:
                saved_count = VideoStream(self._temporary_path).count
            except UserError:
                saved_count = 0
            if saved_count < self._frame_count:
                raise self._make_incomplete_error()

    def _make_incomplete_error(self) -> UserError:
        return UserError(f"{self._path} could not be written in full: free some space on its disk")
