"""Saving frames as a pair directory."""

from contextlib import suppress
from pathlib import Path
from typing import Dict, Optional, Tuple

import numpy as np

from runtime.boxes import Box, format_box_row
from runtime.errors import UserError
from runtime.rig import Rig, save_rig
from runtime.sinks.base import Sink
from runtime.sources.base import Frame
from runtime.sources.image_io import encode_image, list_directory
from runtime.structures import Result


class PairWriter:
    """Writes JPEG color and PNG thermal images to a new pair directory, which is valid after every frame."""

    def __init__(self, directory: Path, rig: Optional[Rig] = None) -> None:
        if directory.exists() and list_directory(directory):
            raise UserError(f"{directory} is not empty: name a new directory")
        self._directory, self._rig = directory, rig
        self._frame_count = 0
        self._encoded: Dict[str, Tuple[np.ndarray, bytes]] = {}

    def write(self, frame: Frame, box: Box) -> None:
        """Append ``frame`` and ``box``. A frame that lacks a stream of the first frame is skipped."""
        streams = {"visible/{:06d}.jpg": frame.visible, "infrared/{:06d}.png": frame.thermal}
        images = {name: image for name, image in streams.items() if image is not None}
        if self._frame_count and images.keys() != self._encoded.keys():
            return
        paths = {name: self._directory / name.format(self._frame_count) for name in images}
        if not self._frame_count:
            for path in paths.values():
                path.parent.mkdir(parents=True, exist_ok=True)
            if self._rig:
                save_rig(self._rig, self._directory / "rig.json")
        try:
            for name, image in images.items():
                if name not in self._encoded or self._encoded[name][0] is not image:
                    self._encoded[name] = image, encode_image(image, paths[name].suffix)
                paths[name].write_bytes(self._encoded[name][1])
            with (self._directory / "groundtruth.txt").open("a") as file:
                file.write(format_box_row(box))
        except BaseException:
            for path in paths.values():
                with suppress(OSError):
                    path.unlink()
            raise
        self._frame_count += 1


class RecorderSink(Sink):
    """Saves a run as a pair directory, with the tracker's boxes as annotations and zeros while lost."""

    def __init__(self, directory: Path, rig: Optional[Rig]) -> None:
        self._writer = PairWriter(directory, rig)

    def write(self, frame: Frame, result: Result) -> None:
        self._writer.write(frame, (0.0, 0.0, 0.0, 0.0) if result.lost else result.box)
