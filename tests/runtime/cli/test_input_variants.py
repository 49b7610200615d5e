"""The same clip must give similar success in each file layout and pixel format."""

import os
from itertools import islice

import cv2
import numpy as np
import pytest

from runtime.boxes import read_boxes
from runtime.cli import align, track
from runtime.rig import get_image_size, load_rig
from runtime.sources import open_pair
from tests.runtime.clips import (
    LEPTON_SIZE,
    build_lepton_homography,
    compute_rig_error,
    compute_success,
    to_gray,
    write_image,
    write_lepton_clip,
)


def identity(image):
    return image


# Each variant's conversions of the visible and the thermal images.
VARIANTS = {
    "alpha": (
        lambda v: cv2.cvtColor(v, cv2.COLOR_BGR2BGRA),
        lambda t: cv2.cvtColor(to_gray(t), cv2.COLOR_GRAY2BGRA),
    ),
    "gray thermal": (identity, to_gray),
    "16-bit color": (lambda v: v.astype(np.uint16) * 257, identity),
    "narrow 16-bit thermal": (identity, lambda t: to_gray(t).astype(np.uint16) * 2 + 29000),
    "Lepton-sized thermal": (identity, lambda t: cv2.resize(t, LEPTON_SIZE, interpolation=cv2.INTER_AREA)),
}


class Clip:
    def __init__(self, directory, frames, output_directory):
        pair = open_pair(directory)
        self.frames, self.truths, self.box = list(islice(pair, frames)), pair.truths(), pair.start_box()
        self._boxes = output_directory / "boxes.txt"
        self.baseline_success = self.measure_success(directory)

    def measure_success(self, directory, *flags):
        flags = "--video", directory, "--output", self._boxes, "--frames", len(self.frames), *flags
        track.run_track(track.build_parser().parse_args(list(map(str, flags))))
        return compute_success(read_boxes(self._boxes), self.truths)

    def save(self, directory, convert_visible, convert_thermal):
        """Save with unpadded numbers, upper case, OS metadata files and a spreadsheet's box file."""
        for index, frame in enumerate(self.frames):
            write_image(directory / "Color" / f"Frame{index}.PNG", convert_visible(frame.visible))
            write_image(directory / "IR" / f"ir {index + 1}.png", convert_thermal(frame.thermal))
        for metadata_file in ("Color/Thumbs.db", "IR/._ir 1.png", "._GroundTruth.txt"):
            (directory / metadata_file).write_bytes(b"\0\5")
        self.save_box(directory)

    def save_box(self, directory):
        text = "\ufeffx;y;w;h\r\n\r\n{};{};{};{}\r\n".format(*self.box)
        (directory / "GroundTruth.txt").write_bytes(text.encode())


@pytest.fixture(scope="module", params=["synthetic", "real"])
def clip(request, tmp_path_factory):
    if request.param == "real":
        directory = request.getfixturevalue("real_data") / "val/rgbt/Quarreling"
    else:
        directory = request.getfixturevalue("pair_directory")
    clip = Clip(directory, 90, tmp_path_factory.mktemp("boxes"))
    assert clip.baseline_success > 50
    return clip


@pytest.mark.parametrize("variant", sorted(VARIANTS))
def test_variant_success_is_within_three_points(variant, clip, tmp_path):
    directory = tmp_path / os.fsdecode("Stra\u00dfe 1".encode())
    clip.save(directory, *VARIANTS[variant])
    assert clip.measure_success(directory) >= clip.baseline_success - 3


def test_ten_pixel_stream_offset_keeps_half_the_success(clip, tmp_path):
    clip.save(tmp_path, identity, lambda thermal: np.roll(thermal, 10, 1))
    assert clip.measure_success(tmp_path) > 0.5 * clip.baseline_success


def test_shifted_slow_lepton_with_a_rig_is_within_five_points(clip, tmp_path):
    matrix = build_lepton_homography(get_image_size(clip.frames[0].visible))
    write_lepton_clip(tmp_path, clip.frames, matrix)
    clip.save_box(tmp_path)
    align.run_align(
        align.build_parser().parse_args(["--video", str(tmp_path), "--output", str(tmp_path / "rig.json")])
    )
    assert compute_rig_error(load_rig(tmp_path / "rig.json"), matrix) < 1.5
    assert clip.measure_success(tmp_path) >= clip.baseline_success - 5
