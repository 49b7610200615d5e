"""Frames from pair directories, files and live cameras."""

import os
from pathlib import Path
from typing import Optional, Union

from runtime.errors import UserError
from runtime.sources.base import Frame, FrameSource
from runtime.sources.cameras import Camera, find_camera
from runtime.sources.image_io import read_image
from runtime.sources.live import LiveSource
from runtime.sources.sequence import FileSequence, find_pairs, open_pair

__all__ = [
    "Camera",
    "Frame",
    "FrameSource",
    "FileSequence",
    "find_pairs",
    "open_pair",
    "open_sources",
    "read_image",
]

SourceSpec = Union[str, Path, Camera]


def open_sources(visible: Optional[SourceSpec] = None, thermal: Optional[SourceSpec] = None) -> FrameSource:
    """Open one or two streams, both files or both cameras, as a context manager that iterates over ``Frame``.

    Args:
        visible: A video, an image directory, a camera's name (docs/cameras.md), or a ``Camera``.
        thermal: The same.
    """
    resolved = [
        source if isinstance(source, Camera) or not source else find_camera(os.fspath(source)) or Path(source)
        for source in (visible, thermal)
    ]
    cameras = [source if isinstance(source, Camera) else None for source in resolved]
    files = [source if isinstance(source, Path) else None for source in resolved]
    if any(cameras) and any(files):
        raise UserError(
            f"{files[0] or files[1]} is a file, which cannot be paired with a camera: give two of a kind"
        )
    if not any(resolved):
        raise UserError("no source: name a visible stream, a thermal one, or both")
    return LiveSource(cameras[0], cameras[1]) if any(cameras) else FileSequence(files[0], files[1])
