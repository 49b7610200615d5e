"""Recorded sequences: two synchronized streams, and the pair directories that contain them."""

import os
from pathlib import Path
from typing import Callable, Dict, Iterator, List, Optional, Sequence, Tuple

import cv2
import numpy as np

from runtime.boxes import Box, read_boxes
from runtime.errors import UserError
from runtime.rig import Rig, load_rig
from runtime.sources.base import STREAMS, Frame, FrameSource
from runtime.sources.file_streams import VIDEO_SUFFIXES, Stream, open_stream
from runtime.sources.image_io import IMAGE_SUFFIXES, list_directory
from runtime.sources.prefetch import prefetch_images

VISIBLE_NAMES = ("visible", "rgb", "v", "color", "colour")
THERMAL_NAMES = ("infrared", "thermal", "ir", "i")
# Annotation files by precedence. A group of two holds each camera's own boxes.
_ANNOTATION_GROUPS = (
    ("groundtruth.txt",),
    ("groundtruth.csv",),
    ("groundtruth_rect.txt",),
    ("groundtruth_v.txt", "groundtruth_i.txt"),
    ("visible.txt", "infrared.txt"),
    ("rgb.txt", "ir.txt"),
    ("init.txt",),
)
ANNOTATION_NAMES = tuple(name for group in _ANNOTATION_GROUPS for name in group)
_CORNER_FILES = ("groundtruth_v.txt", "groundtruth_i.txt")
_SPARSE_FILES, _SPARSE_STEP = ("rgb.txt", "ir.txt"), 10
# Videos of different frame rates are paired if their durations differ by at most this.
_LENGTH_TOLERANCE_SECONDS = 0.5
_MAX_COUNT_ERROR_SECONDS = 10  # The error of a container's frame count: one key-frame interval.


class FileSequence(FrameSource):
    """A recorded sequence, with a ``Frame`` for every visible image. It can be iterated repeatedly.

    Attributes:
        name: The directory's name, or the first stream's.
        streams: The one or two streams.
        annotation_files: The directory's box files by lower-case name.
    """

    def __init__(
        self, visible: Optional[Path], thermal: Optional[Path], directory: Optional[Path] = None
    ) -> None:
        self.visible = open_stream(visible) if visible else None
        self.thermal = open_stream(thermal) if thermal else None
        self.streams = [stream for stream in (self.visible, self.thermal) if stream]
        self.names = {key: str(path) for key, path in zip(STREAMS, (visible, thermal)) if path}
        self.directory = directory
        self.name = os.path.basename(os.path.abspath(directory or self.streams[0].path))
        self.fps = self.streams[0].fps
        self._thermal_rate = _compute_rate_ratio(self.streams[0], self.streams[-1])
        self.frame_count = len(self)
        entries = {name.lower(): directory / name for name in list_directory(directory)} if directory else {}
        self.rig_file = entries.get("rig.json")
        self.annotation_files: Dict[str, Path] = {
            name: entries[name] for name in ANNOTATION_NAMES if name in entries
        }

    def __len__(self) -> int:
        return self.streams[0].count

    def __iter__(self) -> Iterator[Frame]:
        return self._iterate_frames(iter)

    def ahead(self) -> Iterator[Frame]:
        """Iterate while one thread per stream prefetches images."""
        return self._iterate_frames(prefetch_images)

    @property
    def rig(self) -> Optional[Rig]:
        """The directory's ``rig.json``, or None."""
        return load_rig(self.rig_file) if self.rig_file else None

    def get_default_box(self) -> Optional[Box]:
        return self.start_box() if self.annotation_files else None

    def start_box(self) -> Box:
        """Return the first row of ``init.txt``, or else of the annotations."""
        name = "init.txt" if "init.txt" in self.annotation_files else self._get_annotation_names()[0]
        x, y, w, h = self._read_annotations(name)[0].tolist()
        return x, y, w, h

    def truths(self) -> List[np.ndarray]:
        """Return the annotations as (N, 4) arrays: one, or the visible stream's and then the thermal's."""
        return [self._read_annotations(name) for name in self._get_annotation_names()]

    @property
    def truth_step(self) -> int:
        """Frames from one row of the annotations to the next: 1, or 10 in VTUAV's layout."""
        name = self._get_annotation_names()[0]
        return _SPARSE_STEP if name in _SPARSE_FILES and len(self._read_annotations(name)) < len(self) else 1

    def _get_annotation_names(self) -> List[str]:
        for group in _ANNOTATION_GROUPS:
            names = [name for name in group if name in self.annotation_files]
            if names:
                return names
        raise UserError(
            f"{self.directory or self.name} has no boxes: add groundtruth.txt with rows of x,y,w,h"
        )

    def _read_annotations(self, name: str) -> np.ndarray:
        return read_boxes(self.annotation_files[name], corners=name in _CORNER_FILES)

    def _iterate_frames(self, read: Callable[[Stream], Iterator[np.ndarray]]) -> Iterator[Frame]:
        """Pair each visible image with the thermal image that is nearest in time."""
        thermal_images = read(self.thermal) if self.thermal else iter(())
        if not self.visible:
            yield from (Frame(None, thermal) for thermal in thermal_images)
            return
        thermal, thermal_count = None, 0
        for index, visible in enumerate(read(self.visible)):
            while thermal_count <= index * self._thermal_rate + 0.5:
                thermal = next(thermal_images, thermal)
                thermal_count += 1
            yield Frame(_reduce_to_uint8(visible), thermal)


def open_pair(folder: Path) -> FileSequence:
    """Open a pair directory: a visible and a thermal stream, or one of them, each images or a video."""
    directory = Path(folder)
    if not directory.is_dir():
        cause = "is a file" if directory.exists() else "does not exist"
        raise UserError(
            f"{directory} {cause}: name a pair directory, or single streams with --visible and --thermal"
        )
    visible, thermal = _find_streams(directory)
    if not visible and not thermal:
        nested_pairs = _search_pairs(directory, 1)
        fix = f"name one sequence, such as {nested_pairs[0]}" if nested_pairs else _LAYOUT_HINT
        raise UserError(f"{directory} is not a pair directory: {fix}")
    for paths in (visible, thermal):
        if len(paths) > 1:
            raise UserError(
                f"{directory} has both {paths[0].name} and {paths[1].name}: keep one of them there"
            )
    return FileSequence(visible[0] if visible else None, thermal[0] if thermal else None, directory)


def is_pair_directory(directory: Path) -> bool:
    """Return whether ``directory`` contains a visible or a thermal stream."""
    return any(_find_streams(directory))


def find_pairs(root: Path) -> List[Path]:
    """Return ``root`` if it is a pair directory, or else those up to four levels below it."""
    root = Path(root)
    if not root.is_dir():
        raise UserError(f"{root} is not a directory: name a pair directory, or a directory of them")
    paths = _search_pairs(root, 4)
    if not paths:
        raise UserError(f"no pair directory in {root}: {_LAYOUT_HINT}")
    return paths


_LAYOUT_HINT = (
    "a sequence needs visible/ and infrared/, as directories of images or as videos such as visible.mp4"
)


def _search_pairs(directory: Path, depth: int) -> List[Path]:
    if not os.access(directory, os.R_OK | os.X_OK):
        return []
    if is_pair_directory(directory):
        return [directory]
    children = [directory / name for name in list_directory(directory)] if depth else []
    return [pair for child in children if child.is_dir() for pair in _search_pairs(child, depth - 1)]


def _find_streams(directory: Path) -> Tuple[List[Path], List[Path]]:
    names = list_directory(directory)

    def filter_by_stem(stems: Sequence[str]) -> List[Path]:
        paths = [directory / name for name in names if os.path.splitext(name)[0].lower() in stems]
        return [path for path in paths if path.suffix.lower() in VIDEO_SUFFIXES or _is_image_stream(path)]

    return filter_by_stem(VISIBLE_NAMES), filter_by_stem(THERMAL_NAMES)


def _is_image_stream(path: Path) -> bool:
    """Return whether ``path`` is an image stream, and not a directory of sequences named like one."""
    if not path.is_dir():
        return False
    with os.scandir(path) as entries:
        has_directories = False
        for entry in entries:
            if entry.name.lower().endswith(IMAGE_SUFFIXES):
                return True
            has_directories |= entry.is_dir() or entry.name.lower().endswith(VIDEO_SUFFIXES)
    return not has_directories


def _compute_rate_ratio(visible: Stream, thermal: Stream, exact: bool = False) -> float:
    """Return thermal frames per visible frame. Nearly equal counts are recounted before an error."""
    if visible.count == thermal.count:
        return 1.0
    gap_seconds = abs(visible.count - thermal.count) / (visible.fps or thermal.fps or 1)
    message = (
        f"{visible.path} has {visible.count} frames and {thermal.path} has {thermal.count}: "
        "make the counts equal, or give two videos, each at its own frame rate"
    )
    if visible.fps and thermal.fps and abs(visible.fps / thermal.fps - 1) > 0.01:
        seconds = visible.count / visible.fps, thermal.count / thermal.fps
        gap_seconds = abs(seconds[0] - seconds[1])
        if gap_seconds <= _LENGTH_TOLERANCE_SECONDS:
            return thermal.fps / visible.fps
        message = (
            f"{visible.path} lasts {seconds[0]:.1f} s and {thermal.path} {seconds[1]:.1f} s: "
            "cut them to the same start and end"
        )
    if exact or gap_seconds > _MAX_COUNT_ERROR_SECONDS:
        raise UserError(message)
    visible.recount()
    thermal.recount()
    return _compute_rate_ratio(visible, thermal, exact=True)


def _reduce_to_uint8(image: np.ndarray) -> np.ndarray:
    return image if image.dtype == np.uint8 else cv2.convertScaleAbs(image, alpha=1 / 257)
