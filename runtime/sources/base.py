"""The interface of a frame source."""

from abc import ABC, abstractmethod
from typing import Any, Dict, Iterator, NamedTuple, Optional, TypeVar

import numpy as np

from runtime.boxes import Box
from runtime.rig import Rig

STREAMS = ("visible", "thermal")
SourceT = TypeVar("SourceT", bound="FrameSource")


class Frame(NamedTuple):
    """The two cameras' images of one instant. Either is None while its camera is absent.

    Attributes:
        visible: BGR or gray, uint8.
        thermal: Gray or 3-channel, uint8 or uint16. A slower camera's array repeats in several frames.
        captured: For live cameras, ``time.monotonic()`` when the primary image arrived.
    """

    visible: Optional[np.ndarray]
    thermal: Optional[np.ndarray]
    captured: Optional[float] = None

    @property
    def primary(self) -> np.ndarray:
        """The visible image, or the thermal one if there is none."""
        image = self.thermal if self.visible is None else self.visible
        assert image is not None
        return image


class FrameSource(ABC):
    """An iterable of frames, and a context manager that closes it.

    Attributes:
        names: Each stream's path or camera name, without credentials, under "visible" and "thermal".
        is_live: Whether frames arrive in real time and without end.
        fps: The frame rate, if it is known.
        frame_count: The number of frames, if it is known.
        dropped: The number of frames that were overwritten before they were read.
    """

    names: Dict[str, str]
    is_live = False
    fps: Optional[float] = None
    frame_count: Optional[int] = None
    dropped = 0

    @abstractmethod
    def __iter__(self) -> Iterator[Frame]:
        """Iterate over the frames."""

    def ahead(self) -> Iterator[Frame]:
        """Iterate over the frames with prefetching, if the source supports it."""
        return iter(self)

    @property
    def rig(self) -> Optional[Rig]:
        """The rig that is stored with the source, if any."""
        return None

    def get_default_box(self) -> Optional[Box]:
        """Return the target's annotated box in the first frame, if there is one."""
        return None

    def close(self) -> None:  # noqa: B027
        """Release the source and unblock a pending read. It is thread-safe and idempotent."""

    def __enter__(self: SourceT) -> SourceT:
        return self

    def __exit__(self, *_: Any) -> None:
        self.close()
