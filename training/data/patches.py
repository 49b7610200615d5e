"""Fixed-size patches cut from the training data, and the pools that hold them on the training device."""

import string
from collections import Counter, defaultdict
from collections.abc import Iterator
from fnmatch import fnmatchcase
from typing import NamedTuple

import cv2
import numpy as np
import torch
from torch import Tensor

from runtime.errors import UserError
from runtime.inference.preprocess import compute_crop_extent
from runtime.rig import ALIGNED, get_image_size
from training.data.corpus import Corpus, Cutout, Track, decode_image
from training.data.sampling import VIEW_COUNT
from training.recipe import Mix

PATCH_SIZE = 288  # The side in pixels of a patch around a target, or of a background.
PATCH_AREA_FACTOR = 6.4  # A patch has the area of a square this many targets wide.
PATCH_ASPECT_ADAPTATION = 0.5
SPRITE_SIZE = 128  # The side in pixels of a cut-out object with its surroundings.
SPRITE_EXTENT = 1.4  # A sprite's width and height, relative to its object's.
MAX_FRAME_GAPS = (100, 8, 0)  # From each view to the last.
TEXT_PROBABILITY = 0.08


class Patch(NamedTuple):
    """Pixels and their metadata; with a leading axis when there are several patches.

    Attributes:
        pixels: uint8 ``(views, 4, side, side)``: B, G, R, then thermal, or the mask of a sprite.
        size: ``(views, 2)`` the width and height of the centered target, scaled to an area of 1.
        real: ``(2,)`` whether the visible and the thermal channels came from a camera.
        identity: The index of the source object. Objects of one data set have consecutive indices.
        absent: Whether the last view shows another part of the frame, without the target.
    """

    pixels: Tensor
    size: Tensor
    real: Tensor
    identity: Tensor = torch.tensor(0)
    absent: Tensor = torch.tensor(False)


def _read_frame(track: Track, index: int) -> list[np.ndarray | None]:
    visible = decode_image(track.visible[index], cv2.IMREAD_COLOR) if track.visible else None
    thermal = decode_image(track.thermal[index], cv2.IMREAD_ANYDEPTH) if track.thermal else None
    return [visible, thermal]


def _get_frame_size(frame: list[np.ndarray | None]) -> np.ndarray:
    return np.array(get_image_size(next(image for image in frame if image is not None)))


def _crop_frame(
    track: Track, frame: list[np.ndarray | None], center: np.ndarray, extent: np.ndarray
) -> np.ndarray:
    """Cut a four-channel patch; a stream that ``track`` lacks is copied from the other."""
    step = extent / PATCH_SIZE
    warp = np.diag([*step, 1.0])
    warp[:2, 2] = center - 0.5 + (0.5 - PATCH_SIZE / 2) * step
    visible, thermal = frame
    warps = [warp, warp]
    if visible is not None and thermal is not None:
        warps[1] = (track.rig or ALIGNED).get_homography(
            get_image_size(visible), get_image_size(thermal)
        ) @ warp
    flags, size = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP, (PATCH_SIZE, PATCH_SIZE)
    crops = [
        cv2.warpPerspective(image, matrix, size, flags=flags, borderMode=cv2.BORDER_REPLICATE)
        for image, matrix in zip(frame, warps)
        if image is not None
    ]
    if crops[-1].dtype != np.uint8:
        low, high = np.percentile(crops[-1], (0.5, 99.5))
        crops[-1] = ((crops[-1] - low) * 255 / max(high - low, 1e-6)).clip(0, 255).astype(np.uint8)
    if visible is None:
        return np.stack(crops * 4)
    gray = crops[1] if thermal is not None else cv2.cvtColor(crops[0], cv2.COLOR_BGR2GRAY)
    return np.stack([*cv2.split(crops[0]), gray])


def _build_patch(track: Track, crops: list[np.ndarray], sizes: list[np.ndarray]) -> Patch:
    real = torch.tensor([track.visible is not None, track.thermal is not None])
    return Patch(torch.from_numpy(np.stack(crops)), torch.tensor(np.stack(sizes)).float(), real)


def extract_track_patch(
    track: Track, view_count: int, rng: np.random.Generator, absent: bool = False
) -> Patch:
    """Cut views around the target in a distant frame and in two that are close together.

    With ``absent``, the last view is centered on another target of the same frame, or on a random point, if
    either is far enough away to leave the target out.
    """
    present = track.present
    now = rng.integers(len(present))
    crops, sizes = [], []
    for max_gap in MAX_FRAME_GAPS[-view_count:]:
        pick = now + rng.integers(-max_gap, max_gap + 1)
        index = present[pick if 0 <= pick < len(present) else np.clip(2 * now - pick, 0, len(present) - 1)]
        frame, (corner, size) = _read_frame(track, index), track.boxes[index].reshape(2, 2)
        center = corner + size / 2
        extent = np.array(compute_crop_extent(size[0], size[1], PATCH_AREA_FACTOR, PATCH_ASPECT_ADAPTATION))
        if absent and not max_gap:
            others = np.array([other.boxes[index] for other in track.cooccurring]).reshape(-1, 4)
            others = rng.permutation(others[others[:, 2] > 0])
            points = np.vstack(
                [others[:, :2] + others[:, 2:] / 2, rng.random((4, 2)) * _get_frame_size(frame)]
            )
            points = points[(np.abs(points - center) > (extent + size) / 2).any(1)]
            center, absent = (points[0], True) if len(points) else (center, False)
        crops.append(_crop_frame(track, frame, center, extent))
        sizes.append(size / size.prod() ** 0.5)
    return _build_patch(track, crops, sizes)._replace(absent=torch.tensor(absent))


def extract_scene_patch(track: Track, rng: np.random.Generator) -> Patch:
    """Cut a square from anywhere in an image, with an arbitrary box at its center."""
    frame = _read_frame(track, int(rng.integers(len(track.boxes))))
    extent = _get_frame_size(frame)
    side = extent.min() * rng.uniform(0.4, 1.1)
    center = extent / 2 + (extent - side) * rng.uniform(-0.5, 0.5, 2)
    size = np.exp(rng.normal(0, 0.35) * np.array([1, -1]))
    crop = _crop_frame(track, frame, center, np.array([side, side]))
    if rng.random() < TEXT_PROBABILITY:
        _draw_overlay_text(crop, rng)
    return _build_patch(track, [crop], [size])


def _draw_overlay_text(crop: np.ndarray, rng: np.random.Generator) -> None:
    """Draw random text on ``crop``, like a camera's on-screen display."""
    text = "".join(rng.choice(list(string.ascii_uppercase + 3 * string.digits + ":.-     "), 14))
    origin = int(rng.integers(-20, PATCH_SIZE // 2)), int(rng.integers(PATCH_SIZE // 4, 3 * PATCH_SIZE // 4))
    scale, level, thickness = rng.uniform(0.6, 1.8), int(rng.choice([0, 255, 255])), int(rng.integers(1, 5))
    for plane in crop:
        cv2.putText(plane, text, origin, cv2.FONT_HERSHEY_SIMPLEX, scale, level, thickness, cv2.LINE_AA)


def extract_cutout_patch(cutout: Cutout) -> Patch:
    """Resize an object and its surroundings to a square, with its mask as the fourth channel."""
    photo, mask = (
        decode_image(cutout.photo, cv2.IMREAD_COLOR),
        decode_image(cutout.mask, cv2.IMREAD_GRAYSCALE),
    )
    if photo.shape[:2] != mask.shape or not mask.any():
        raise UserError(f"{cutout.mask} is empty or not the size of its photo: replace or remove the two")
    mask = cv2.threshold(mask, int(mask.max()) // 2, 255, cv2.THRESH_BINARY)[1]
    x, y, w, h = cv2.boundingRect(mask)
    pad_x, pad_y = (round(length * (SPRITE_EXTENT - 1) / 2) for length in (w, h))
    photo = cv2.copyMakeBorder(photo, pad_y, pad_y, pad_x, pad_x, cv2.BORDER_REPLICATE)
    mask = cv2.copyMakeBorder(mask, pad_y, pad_y, pad_x, pad_x, cv2.BORDER_CONSTANT)
    both = np.dstack([photo, mask])[y : y + h + 2 * pad_y, x : x + w + 2 * pad_x]
    pixels = torch.from_numpy(cv2.resize(both, (SPRITE_SIZE, SPRITE_SIZE), interpolation=cv2.INTER_AREA))
    size = torch.tensor([[w, h]]) / (w * h) ** 0.5
    return Patch(pixels.permute(2, 0, 1)[None], size, torch.tensor([True, False]))


def compute_sampling_weights(tracks: list[Track], set_factors: dict[str, float]) -> np.ndarray:
    """Return the weights that sample a data set, then a video, then a track.

    A set's weight is the square root of its video count, times the first of ``set_factors`` whose glob
    matches its name. Within a video, a track's weight is the square root of its length.
    """
    lengths = np.sqrt([len(track.present) or 1 for track in tracks])
    video_totals: dict[tuple[str, int], float] = defaultdict(float)
    for track, length in zip(tracks, lengths):
        video_totals[track.video_key] += length
    video_weights = {
        name: next((factor for glob, factor in set_factors.items() if fnmatchcase(name, glob)), 1)
        / count**0.5
        for name, count in Counter(name for name, _ in video_totals).items()
    }
    return lengths * [video_weights[track.set_name] / video_totals[track.video_key] for track in tracks]


class PatchStream(torch.utils.data.IterableDataset):
    """An endless stream whose items stack ``counts[kind]`` new patches of every kind in ``corpus``."""

    def __init__(self, corpus: Corpus, counts: dict[str, int], mix: Mix, seed: list[int]) -> None:
        self.corpus, self.counts, self.mix, self.seed = corpus, counts, mix, seed
        self.scenes = corpus.scenes + corpus.clips
        tracks = {"clips": corpus.clips, "stills": corpus.stills, "scenes": self.scenes}
        weights = {kind: compute_sampling_weights(tracks[kind], mix.sets) for kind in tracks}
        weights["cutouts"] = np.ones(len(corpus.cutouts))
        self.cumulative_weights = {kind: values.cumsum() for kind, values in weights.items() if values.any()}

    def __iter__(self) -> Iterator[dict[str, Patch]]:
        worker = torch.utils.data.get_worker_info()
        rng = np.random.default_rng([*self.seed, worker.id if worker else 0])
        while True:
            yield {
                kind: Patch(
                    *map(torch.stack, zip(*(self._sample(kind, rng) for _ in range(self.counts[kind]))))
                )
                for kind in self.cumulative_weights
            }

    def _sample(self, kind: str, rng: np.random.Generator) -> Patch:
        cumulative = self.cumulative_weights[kind]
        index = int(cumulative.searchsorted(rng.random() * cumulative[-1], "right"))
        match kind:
            case "clips":
                absent = rng.random() < self.mix.absent
                patch = extract_track_patch(self.corpus.clips[index], VIEW_COUNT, rng, absent)
            case "stills":
                patch = extract_track_patch(self.corpus.stills[index], 1, rng)
            case "scenes":
                patch = extract_scene_patch(self.scenes[index], rng)
            case _:
                patch = extract_cutout_patch(self.corpus.cutouts[index])
        return patch._replace(identity=torch.tensor(index))


class Pool:
    """A ring buffer of the latest ``capacity`` patches of one kind."""

    def __init__(self, like: Patch, capacity: int, device: torch.device) -> None:
        self.storage = Patch(*(t.new_empty(capacity, *t.shape[1:], device=device) for t in like))
        self.capacity = capacity
        self.added_count = 0

    def add(self, patches: Patch) -> None:
        """Overwrite the oldest entries with ``patches``."""
        count = len(patches.pixels)
        indices = torch.arange(self.added_count, self.added_count + count, device=self.storage.size.device)
        for column, values in zip(self.storage, patches):
            column[indices % self.capacity] = values.to(column.device, non_blocking=True)
        self.added_count += count

    def sample(self, count: int, aspect_bias: float = 0.0) -> Patch:
        """Sample ``count`` patches with float pixels. ``aspect_bias`` above 0 favors tall targets."""
        width, height = self.storage.size[: min(self.added_count, self.capacity), 0].unbind(1)
        indices = torch.multinomial((height / width).clamp(1, 3) ** aspect_bias, count, replacement=True)
        pixels, *metadata = (column[indices] for column in self.storage)
        return Patch(pixels.float(), *metadata)
