"""Live cameras: the latest images of both, at any frame rates and across disconnections."""

import threading
import time
from typing import Any, Dict, Iterator, Optional, Tuple

import cv2
import numpy as np

from runtime.errors import UserError
from runtime.sources.base import STREAMS, Frame, FrameSource
from runtime.sources.cameras import Camera
from runtime.sources.image_io import check_frame_size
from runtime.utils.log import logger

MAX_IMAGE_AGE_SECONDS = 0.5  # An older image is left out of new frames.
RECONNECT_DELAY_SECONDS = 0.5
FIRST_FRAME_TIMEOUT_SECONDS = 20.0
_VISIBLE, _THERMAL = 0, 1


class LiveSource(FrameSource):
    """One or two cameras, each read on its own thread and reopened after a disconnection.

    Iteration ends only on :meth:`close`. A frame has the latest visible image, and the thermal image that was
    current when it arrived. While the visible camera is absent, each thermal image is a frame.
    """

    is_live = True

    def __init__(self, visible: Optional[Camera], thermal: Optional[Camera]) -> None:
        self.cameras = {index: camera for index, camera in enumerate((visible, thermal)) if camera}
        self.names = {STREAMS[index]: camera.name for index, camera in self.cameras.items()}
        self._condition = threading.Condition()
        self._closed = threading.Event()
        self._latest: Dict[int, Tuple[np.ndarray, float]] = {}
        self._pending_frame: Optional[Frame] = None
        self._has_delivered = False
        self._error: Optional[Exception] = None
        self._threads = [
            threading.Thread(target=self._read_camera, args=(index,), daemon=True) for index in self.cameras
        ]
        for thread in self._threads:
            thread.start()

    def __iter__(self) -> Iterator[Frame]:
        return iter(self._wait_for_frame, None)

    def close(self) -> None:
        """Release the cameras and end the iteration."""
        self._closed.set()
        with self._condition:
            self._condition.notify_all()
        for thread in self._threads:
            thread.join(2)

    def _wait_for_frame(self) -> Any:
        with self._condition:
            if not self._condition.wait_for(
                lambda: self._pending_frame or self._error or self._closed.is_set(),
                None if self._has_delivered else FIRST_FRAME_TIMEOUT_SECONDS,
            ):
                silent_names = [
                    camera.name for index, camera in self.cameras.items() if index not in self._latest
                ]
                raise UserError(
                    f"no frame from {' or '.join(silent_names) or 'both at once'} in "
                    f"{FIRST_FRAME_TIMEOUT_SECONDS:.0f} s: close other programs that use it, "
                    "then check the cable or the address"
                )
            if self._error:
                raise self._error
            frame, self._pending_frame, self._has_delivered = self._pending_frame, None, True
        return None if self._closed.is_set() else frame

    def _read_camera(self, index: int) -> None:
        """Read a camera until closed. Errors are fatal before its first image, and retried after it."""
        camera, has_connected, is_disconnected = self.cameras[index], False, False
        while not self._closed.is_set():
            try:
                for image in camera.connect():
                    if self._closed.is_set():
                        return
                    check_frame_size(image.shape[1], image.shape[0], "its frame")
                    if is_disconnected:
                        logger.warning(f"{camera.name} reconnected at {image.shape[1]}x{image.shape[0]}")
                    has_connected, is_disconnected = True, False
                    self._publish_image(index, image)
            except (UserError, OSError, cv2.error) as error:
                if not has_connected:
                    return self._set_error(UserError(f"{camera.name}: {error}"))
            except Exception as error:
                return self._set_error(error)
            with self._condition:
                self._latest.pop(index, None)
            if has_connected and not is_disconnected:
                logger.warning(f"{camera.name} disconnected; reconnecting")
                is_disconnected = True
            self._closed.wait(RECONNECT_DELAY_SECONDS)

    def _publish_image(self, index: int, image: np.ndarray) -> None:
        now = time.monotonic()
        with self._condition:
            self._latest[index] = image, now
            fresh = {
                key: latest
                for key, (latest, arrival) in self._latest.items()
                if now - arrival < MAX_IMAGE_AGE_SECONDS
            }
            # The first frame needs every stream, since it initializes the template.
            if index != min(fresh) or (not self._has_delivered and len(fresh) < len(self.cameras)):
                return
            self.dropped += self._has_delivered and self._pending_frame is not None
            self._pending_frame = Frame(fresh.get(_VISIBLE), fresh.get(_THERMAL), now)
            self._condition.notify_all()

    def _set_error(self, error: Exception) -> None:
        with self._condition:
            self._error = error
            self._condition.notify_all()
