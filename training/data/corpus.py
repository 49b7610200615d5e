"""The index of all training data. Pixels stay on disk until they are needed."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from runtime.errors import UserError
from runtime.rig import Rig


class TarMember(NamedTuple):
    """A file inside an uncompressed archive."""

    archive: Path
    name: str
    offset: int
    size: int

    def read_bytes(self) -> bytes:
        with self.archive.open("rb") as file:
            file.seek(self.offset)
            return file.read(self.size)

    def __str__(self) -> str:
        return f"{self.archive}/{self.name}"


File = Path | TarMember


def decode_image(file: File, flags: int) -> np.ndarray:
    """Read an image with OpenCV's ``flags``."""
    data = np.frombuffer(file.read_bytes(), np.uint8)
    image = cv2.imdecode(data, flags) if data.size else None
    if image is None:
        raise UserError(f"{file} is not a readable image: replace it or remove it from the training data")
    return image


@dataclass
class Track:
    """One target over frames. A boxed still is a track of one frame.

    Attributes:
        visible: The color frames, or None.
        thermal: The thermal frames, or None.
        boxes: ``(frames, 4)`` x, y, w, h; a row without area where the target cannot be seen.
        rig: How the streams align, where they differ by more than size.
        set_name: The data set, for sampling.
        cooccurring: The tracks of all targets in the same frames.
    """

    visible: Sequence[File] | None
    thermal: Sequence[File] | None
    boxes: np.ndarray
    rig: Rig | None = None
    set_name: str = ""
    cooccurring: Sequence["Track"] = field(default=(), repr=False)

    @property
    def video_key(self) -> tuple[str, int]:
        """A key that the tracks of one video or image share."""
        return self.set_name, id(self.visible or self.thermal)

    @cached_property
    def present(self) -> np.ndarray:
        """The indices of the frames that show the target."""
        return np.flatnonzero((self.boxes[:, 2:] >= 2).all(1))


class Cutout(NamedTuple):
    """A photo and the mask of one object in it."""

    photo: File
    mask: File


@dataclass
class Corpus:
    """All training data, by kind."""

    clips: list[Track] = field(default_factory=list)
    stills: list[Track] = field(default_factory=list)
    scenes: list[Track] = field(default_factory=list)
    cutouts: list[Cutout] = field(default_factory=list)

    def add(self, track: Track) -> None:
        """Add ``track`` to the clips or the stills, unless its target is never visible."""
        if len(track.present):
            (self.clips if len(track.boxes) > 1 else self.stills).append(track)

    def add_video(self, tracks: list[Track]) -> None:
        """Add the ``tracks`` of all targets in one video."""
        for track in tracks:
            track.cooccurring = tracks
            self.add(track)

    def add_still(self, visible: File | None, thermal: File | None, boxes: np.ndarray, set_name: str) -> None:
        """Add an image as a background, and each of its larger ``boxes`` as a still."""
        streams = [[file] if file else None for file in (visible, thermal)]
        self.scenes.append(Track(streams[0], streams[1], np.zeros((1, 4)), set_name=set_name))
        for box in boxes[(boxes[:, 2:] >= 6).all(1) & (boxes[:, 2:].prod(1) >= 200)]:
            self.add(Track(streams[0], streams[1], box[None], set_name=set_name))

    def select(self, data: str) -> "Corpus":
        """Return the subset ``data``: ``all``, ``colour`` (no thermal stream) or ``rgbt`` (both)."""
        if data == "all":
            return self
        clips, stills, scenes = (
            [track for track in tracks if track.visible and bool(track.thermal) == (data == "rgbt")]
            for tracks in (self.clips, self.stills, self.scenes)
        )
        return Corpus(clips, stills, scenes, self.cutouts if data == "colour" else [])

    def compute_fingerprint(self) -> str:
        """Hash every box and rig, and the name and size of every file."""
        digest = hashlib.sha256()
        streams: dict[int, Sequence[File]] = {id(cutout): cutout for cutout in self.cutouts}
        for track in (*self.clips, *self.stills, *self.scenes):
            digest.update(track.boxes.tobytes() + (track.rig.homography.tobytes() if track.rig else b""))
            streams |= {id(files): files for files in (track.visible, track.thermal) if files}
        for files in streams.values():
            sizes = [(f.name, f.size if isinstance(f, TarMember) else f.stat().st_size) for f in files]
            digest.update(ascii(sizes).encode())
        return digest.hexdigest()

    def __len__(self) -> int:
        return len(self.clips) + len(self.stills) + len(self.scenes) + len(self.cutouts)
