"""An image with a row of crops for each track, for checking labels at a glance."""

from collections import defaultdict
from collections.abc import Iterable, Mapping

import cv2
import numpy as np

from runtime.sources import Frame

TILE_SIZE = 96
TILES_PER_TRACK = 8
COLUMN_COUNT = 2
BOX_COLOR = (0, 255, 0)


def draw_contact_sheet(frames: Iterable[Frame], tracks: Mapping[int, Mapping[int, np.ndarray]]) -> np.ndarray:
    """Draw evenly spaced boxes of ``tracks``, which holds each target ID's boxes by frame index."""
    row_count = -(-len(tracks) // COLUMN_COUNT)
    track_width = (TILES_PER_TRACK + 1) * TILE_SIZE
    sheet = np.zeros((row_count * TILE_SIZE, COLUMN_COUNT * track_width, 3), np.uint8)
    tiles_by_frame = defaultdict(list)
    for position, (target_id, boxes) in enumerate(tracks.items()):
        left, top = position % COLUMN_COUNT * track_width, position // COLUMN_COUNT * TILE_SIZE
        _draw_text(sheet, f"id {target_id}", left + 24, top + TILE_SIZE // 2)
        indices = sorted(boxes)
        for column, pick in enumerate(
            np.linspace(0, len(indices) - 1, TILES_PER_TRACK).round().astype(int), 1
        ):
            tiles_by_frame[indices[pick]].append((boxes[indices[pick]], left + column * TILE_SIZE, top))
    for index, frame in zip(range(max(tiles_by_frame) + 1), frames):
        for box, left, top in tiles_by_frame.get(index, ()):
            sheet[top : top + TILE_SIZE, left : left + TILE_SIZE] = _draw_tile(frame.primary, box)
            _draw_text(sheet, str(index), left + 2, top + 12)
    return sheet


def _draw_tile(image: np.ndarray, box: np.ndarray) -> np.ndarray:
    scale = TILE_SIZE / (1.4 * box[2:].max())
    matrix = np.hstack([scale * np.eye(2), (TILE_SIZE / 2 - scale * (box[:2] + box[2:] / 2))[:, None]])
    tile = cv2.warpAffine(image, matrix, (TILE_SIZE, TILE_SIZE), borderMode=cv2.BORDER_REPLICATE)
    tile = cv2.normalize(tile, tile, 0, 255, cv2.NORM_MINMAX).astype(np.uint8)
    tile = cv2.cvtColor(tile, cv2.COLOR_GRAY2BGR) if tile.ndim == 2 else tile
    corners = np.rint(TILE_SIZE / 2 + np.outer([-0.5, 0.5], scale * box[2:])).astype(int).tolist()
    return cv2.rectangle(tile, corners[0], corners[1], BOX_COLOR)


def _draw_text(image: np.ndarray, text: str, x: int, y: int) -> None:
    cv2.putText(image, text, (x, y), cv2.FONT_HERSHEY_SIMPLEX, 0.4, (0, 255, 255), 1, cv2.LINE_AA)
