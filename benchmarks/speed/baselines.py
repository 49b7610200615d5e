"""OpenCV's trackers, with their default settings, behind the interface of :class:`runtime.Tracker`."""

from pathlib import Path
from typing import Any, List, NamedTuple

import cv2
import numpy as np

from runtime.errors import UserError
from runtime.utils.system import get_cpu_name

# For each baseline: the flag that locates its model, and the file name of each of its parameters.
BASELINES = {
    "TrackerNano": (
        "nanotrack",
        {"backbone": "nanotrack_backbone_sim.onnx", "neckhead": "nanotrack_head_sim.onnx"},
    ),
    "TrackerVit": ("vittrack", {"net": "object_tracking_vittrack_2023sep.onnx"}),
}


class BaselineResult(NamedTuple):
    """A baseline's result on one frame."""

    box: Any
    lost: bool


def find_model_files(name: str, path: Path) -> List[str]:
    """Return the model files of baseline ``name``, which are ``path`` or are in that directory."""
    flag, file_names = BASELINES[name]
    files = (
        [path] if path.is_file() and len(file_names) == 1 else [path / file for file in file_names.values()]
    )
    if not all(file.is_file() for file in files):
        raise UserError(
            f"--{flag} {path} has no model: name a directory with {' and '.join(file_names.values())}"
        )
    return list(map(str, files))


class OpenCvBaseline:
    """``cv2.TrackerNano`` or ``cv2.TrackerVit``. It sees one stream: the visible, if there is one."""

    def __init__(self, name: str, files: List[str]) -> None:
        if not hasattr(cv2, f"{name}_create"):
            raise UserError(f"OpenCV {cv2.__version__} has no {name}: it needs 4.9 or newer")
        settings = getattr(cv2, f"{name}_Params")()
        for parameter, file in zip(BASELINES[name][1], files):
            setattr(settings, parameter, file)
        try:
            self._tracker = getattr(cv2, f"{name}_create")(settings)
        except cv2.error as error:
            raise UserError(f"OpenCV cannot load {' or '.join(files)}: download it again") from error
        self.device = get_cpu_name()

    def init(self, visible: Any, thermal: Any, box: Any) -> None:
        """Initialize the tracker with ``box``."""
        self._tracker.init(_select_image(visible, thermal), tuple(round(value) for value in box))

    def update(self, visible: Any, thermal: Any) -> BaselineResult:
        """Track into the next frame."""
        is_found, box = self._tracker.update(_select_image(visible, thermal))
        return BaselineResult(box, not is_found)

    def close(self) -> None:
        """Free the model."""
        del self._tracker


def _select_image(visible: Any, thermal: Any) -> np.ndarray:
    image = thermal if visible is None else visible
    if image.dtype != np.uint8:
        raise UserError("OpenCV's trackers take 8-bit frames only: name a pair with a visible stream")
    return image if image.ndim == 3 else cv2.cvtColor(image, cv2.COLOR_GRAY2BGR)
