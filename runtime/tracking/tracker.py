"""The tracker that programs use."""

import math
from time import perf_counter
from typing import Any, Dict, Optional, Sequence, Tuple

import numpy as np

from runtime.backends.base import Backend
from runtime.backends.factory import open_backend
from runtime.bundle import DEFAULT_MODEL, load_bundle
from runtime.errors import UserError
from runtime.inference.frames import FrameRegistration
from runtime.inference.session import InferenceSession
from runtime.rig import Rig, Size
from runtime.settings import parse_settings
from runtime.structures import Result
from runtime.tracking.tracklet import Tracklet


class Tracker:
    """Follows one target through colour and thermal frames.

    Args:
        model: A shipped model's name, or a bundle's folder.
        backend: ``auto``, ``tensorrt`` or ``onnxruntime``.
        precision: ``fp32``, ``fp16`` or ``int8``; by default what ``make engine`` built last on TensorRT,
            and fp32 on the CPU.
        threads: CPU threads for ONNX Runtime.
        rig: How the thermal frames align with the visible ones, where they differ by more than size.
        paper: Track as the model's publication does, without the additions that make it robust.

    Attributes:
        model: The model's name.
        backend: What runs the network, with its ``name``, ``precision`` and ``device``.
        stage_seconds: The time of each stage of the latest update.
    """

    def __init__(
        self,
        model: str = DEFAULT_MODEL,
        backend: str = "auto",
        precision: Optional[str] = None,
        threads: Optional[int] = None,
        rig: Optional[Rig] = None,
        paper: bool = False,
    ) -> None:
        bundle = load_bundle(str(model))
        self._settings = parse_settings(bundle.tracking, paper)
        self._attach(open_backend(bundle, backend, precision, threads), bundle.model, rig)

    @classmethod
    def from_backend(
        cls, backend: Backend, tracking: Dict[str, Any], rig: Optional[Rig] = None, paper: bool = False
    ) -> "Tracker":
        """A tracker over a backend that is already open, with a model's tracking constants."""
        tracker = cls.__new__(cls)
        tracker._settings = parse_settings(tracking, paper)
        tracker._attach(backend, "", rig)
        return tracker

    def _attach(self, backend: Backend, model: str, rig: Optional[Rig]) -> None:
        self.backend, self.model, self.rig = backend, model, rig
        self.stage_seconds = {"crop": 0.0, "network": 0.0, "decode": 0.0}
        self._state: Optional[Tuple[FrameRegistration, Tracklet]] = None
        self._session, self._closed = InferenceSession(backend), False

    @property
    def gates(self) -> Optional[np.ndarray]:
        """DDFNet's router outputs on the latest frame, ``(layers, branches, gates)``; None for others."""
        gates = self.backend.arrays.get("gates")
        return None if gates is None else gates[0].copy()

    def init(
        self, visible: Optional[np.ndarray], thermal: Optional[np.ndarray], box: Sequence[float]
    ) -> None:
        """Mark the target with x, y, width and height. Call it again at any time to follow another."""
        if self._closed:
            raise UserError("this tracker is closed: make a new one")
        if visible is None and thermal is None:
            raise UserError("there is no frame to mark the target in: pass a visible or a thermal one")
        registration = FrameRegistration(self.rig)
        frame = registration.register(visible, thermal)[0]
        self._state = registration, Tracklet(self._session, self._settings, frame, _clip_box(box, frame.size))

    def update(self, visible: Optional[np.ndarray], thermal: Optional[np.ndarray] = None) -> Result:
        """Find the target in the next frames. Either may be None, and their sizes may change."""
        start = perf_counter()
        if self._state is None:
            raise UserError("there is no target: call init() on an open tracker before update()")
        (registration, tracklet), session = self._state, self._session
        frame, change = registration.register(visible, thermal)
        if change is not None:
            tracklet.transform(change)
        session.crop_seconds = session.network_seconds = 0.0
        tracklet.update(frame)
        stages = self.stage_seconds
        stages["crop"], stages["network"] = session.crop_seconds, session.network_seconds
        stages["decode"] = perf_counter() - start - session.crop_seconds - session.network_seconds
        return tracklet.get_result()

    def close(self) -> None:
        """Free the backend. Closing twice is harmless."""
        self._state, self._closed = None, True
        self.backend.close()

    def __enter__(self) -> "Tracker":
        return self

    def __exit__(self, *_: Any) -> None:
        self.close()


def _clip_box(box: Sequence[float], size: Size) -> Tuple[float, float, float, float]:
    try:
        x, y, width, height = map(float, box)
    except (TypeError, ValueError):
        raise UserError(f"the box {box!r} is not four numbers: give x, y, width, height") from None
    shown = f"{x:g},{y:g},{width:g},{height:g}"
    if not math.isfinite(x + y + width + height) or min(width, height) <= 0:
        raise UserError(f"the box {shown} is empty or not finite: give x, y and a width and height above 0")
    left, top, right, bottom = max(x, 0), max(y, 0), min(x + width, size[0]), min(y + height, size[1])
    if min(right - left, bottom - top) < 1:
        raise UserError(
            f"the box {shown} covers no pixel of the {size[0]}x{size[1]} frame: give it in pixels"
        )
    return left, top, right - left, bottom - top
