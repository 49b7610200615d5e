import numpy as np
import pytest

from runtime.sources import open_pair
from runtime.synthetic import PERIOD_FRAMES, render_sequence
from tests.runtime.clips import assert_one_line_error, run_module


def measure_contrast(image, box):
    """Return the difference between the car in ``box`` and the road ahead of it."""
    x, y, w, h = box
    row, half = int(y + h / 2), 2
    car, road = (
        image[row - half : row + half, int(column) - half : int(column) + half]
        for column in (x + 0.85 * w, x + 1.1 * w)
    )
    return np.abs(car.mean((0, 1)) - road.mean((0, 1))).max()


def test_each_stream_has_contrast_where_the_other_has_none():
    frames = list(render_sequence(160, (320, 240)))
    (start, dark, warm) = (
        [measure_contrast(image, frames[i][2]) for image in frames[i][:2]] for i in (0, 72, 155)
    )
    assert min(start) > 40
    assert dark[0] < 8 and dark[1] > 40
    assert warm[0] > 40 and warm[1] < 8


@pytest.mark.parametrize("size", [(64, 48), (200, 301), (480, 200)])
def test_car_stays_in_a_frame_of_any_size(size):
    for visible, thermal, (x, y, w, h) in render_sequence(PERIOD_FRAMES + 5, size):
        assert visible.shape == (size[1], size[0], 3) and thermal.shape == size[::-1]
        assert x > 0 and y > 0 and x + w < size[0] and y + h < size[1]


def test_seed_determines_the_scene():
    first, again, other = (next(render_sequence(1, (160, 120), seed))[0] for seed in (1, 1, 2))
    assert np.array_equal(first, again) and not np.array_equal(first, other)


def test_demo_directory_contains_the_sequence(pair_directory):
    pair = open_pair(pair_directory)
    _, thermal, box = next(render_sequence(1, (320, 240)))
    assert len(pair) == len(pair.truths()[0]) == 24
    assert pair.start_box() == pytest.approx(box, abs=0.01)
    assert np.array_equal(next(iter(pair)).thermal, thermal)


def test_demo_overwrites_nothing(pair_directory, tmp_path):
    assert run_module("runtime.demo", pair_directory).returncode == 0 and len(open_pair(pair_directory)) == 24
    (tmp_path / "notes.txt").touch()
    assert_one_line_error(run_module("runtime.demo", tmp_path), "not empty")
