import numpy as np
import pytest

from runtime.inference.postprocess import decode_prediction
from runtime.inference.preprocess import CropRegion
from runtime.settings import Settings

REGION = CropRegion(300, 200, 100, 200)


def decode(peaks, **settings):
    """Decode a 10 x 10 table that has a score and a box a quarter of the crop wide at each (row, column)."""
    table = np.full((1, 5, 100), 0.01, np.float32)
    for (row, column), score in peaks.items():
        table[0, :, row * 10 + column] = score, (column + 0.5) / 10, (row + 0.5) / 10, 0.25, 0.25
    return decode_prediction(table[0], REGION, (25, 50), Settings(**settings), use_window=True)


def test_a_cell_maps_back_into_the_frame():
    assert decode({(2, 7): 0.9})[:5] == pytest.approx((325, 150, 25, 50, 0.9), abs=0.01)


def test_the_window_prefers_the_nearer_of_two_like_peaks():
    detection = decode({(0, 0): 0.8, (5, 4): 0.75})
    assert (detection.x, detection.has_distractor) == (pytest.approx(295), True)


@pytest.mark.parametrize(
    ("peaks", "x", "has_distractor"),
    [
        ({(0, 0): 0.9, (5, 4): 0.8}, 295, False),
        ({(4, 7): 0.9, (5, 2): 0.8}, 325, True),
        ({(0, 0): 0.9, (5, 4): 0.6}, 255, False),
    ],
)
def test_without_a_window_peaks_are_told_apart_by_distance_and_strength(peaks, x, has_distractor):
    detection = decode(peaks, window_influence=0, scale_penalty=0)
    assert (detection.x, detection.has_distractor) == (pytest.approx(x, abs=0.01), has_distractor)
