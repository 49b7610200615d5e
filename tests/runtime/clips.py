"""Helpers that write and score clips, and run commands."""

import os
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np

from benchmarks.accuracy.metrics import score_sequences
from runtime.rig import project_points
from runtime.sources.capture import encode_fourcc
from runtime.sources.image_io import encode_image

ROOT = Path(__file__).resolve().parents[2]
LEPTON_SIZE, LEPTON_RATE = (160, 120), 8.6


def build_command(module, *flags):
    return [sys.executable, "-m", module, *map(str, flags)]


def build_environment(**changes):
    return {**os.environ, "PYTHONPATH": str(ROOT), **changes}


def run_module(module, *flags, stdin="", **options):
    """Run ``python -m module`` with ``flags``, and capture its output."""
    options.setdefault("env", build_environment())
    return subprocess.run(
        build_command(module, *flags),
        input=stdin,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        encoding="utf-8",
        timeout=300,
        **options,
    )


def assert_one_line_error(process, *substrings):
    """Assert that ``process`` failed with one line that contains all ``substrings``."""
    assert process.returncode != 0
    assert len(process.stderr.splitlines()) == 1 and process.stderr.startswith("error: "), process.stderr
    assert all(word in process.stderr for word in substrings), process.stderr


def write_image(path, image):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(encode_image(image, path.suffix))


def write_video(path, images, rate=30.0, codec="MJPG"):
    images = [cv2.cvtColor(image, cv2.COLOR_GRAY2BGR) if image.ndim == 2 else image for image in images]
    path.parent.mkdir(parents=True, exist_ok=True)
    writer = cv2.VideoWriter(str(path), cv2.CAP_FFMPEG, encode_fourcc(codec), rate, images[0].shape[1::-1])
    for image in images:
        writer.write(image)
    writer.release()


def to_gray(image):
    return cv2.cvtColor(image, cv2.COLOR_BGR2GRAY) if image.ndim == 3 else image


def build_lepton_homography(size, view_fraction=0.88, shift=(0.04, -0.03), roll=2.0):
    """Return the matrix to an off-center 160x120 camera that sees ``view_fraction`` of the width."""
    center = np.multiply(size, np.add(shift, 0.5))
    matrix = cv2.getRotationMatrix2D(tuple(center), roll, LEPTON_SIZE[0] / (view_fraction * size[0]))
    matrix[:, 2] += np.divide(LEPTON_SIZE, 2) - center
    return np.vstack([matrix, (0, 0, 1)])


def simulate_lepton(thermal, matrix):
    blurred = cv2.GaussianBlur(to_gray(thermal), (0, 0), 0.4 / np.hypot(*matrix[0, :2]))
    return cv2.warpPerspective(blurred, matrix, LEPTON_SIZE, borderMode=cv2.BORDER_REFLECT)


def write_lepton_clip(directory, frames, matrix):
    """Two videos: color at 30 Hz, and thermal from a shifted 160x120 camera at 8.6 Hz."""
    write_video(directory / "visible.avi", [frame[0] for frame in frames], codec="FFV1")
    frame_indices = np.arange(0, len(frames) - 0.5, 30 / LEPTON_RATE).round().astype(int)
    thermal_images = [simulate_lepton(frames[index][1], matrix) for index in frame_indices]
    write_video(directory / "thermal.avi", thermal_images, LEPTON_RATE, "FFV1")


def compute_rig_error(rig, matrix):
    """Return the mean distance between ``rig`` and the true ``matrix``, in thermal pixels."""
    grid = np.array([(x, y) for x in (0.1, 0.5, 0.9) for y in (0.1, 0.5, 0.9)]) * rig.thermal_size
    return np.linalg.norm(project_points(rig.homography @ np.linalg.inv(matrix), grid) - grid, axis=1).mean()


def compute_success(boxes, truths):
    return score_sequences([np.array(boxes)], [[truth[: len(boxes)] for truth in truths]])["sr"]
