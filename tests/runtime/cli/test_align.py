import os

import cv2
import numpy as np
import pytest

from runtime.alignment import clicks
from runtime.rig import load_rig, project_points
from runtime.sources import Frame, read_image
from runtime.synthetic import render_sequence
from tests.runtime.clips import (
    assert_one_line_error,
    build_lepton_homography,
    compute_rig_error,
    run_module,
    simulate_lepton,
    write_image,
)

MATRIX = build_lepton_homography((320, 240))


@pytest.fixture(autouse=True)
def still_images(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    visible, thermal, _ = next(render_sequence(1, (320, 240)))
    write_image(tmp_path / "v.png", visible)
    write_image(tmp_path / "t.png", simulate_lepton(thermal, MATRIX).astype(np.uint16) + 8000)


def run_align(*flags):
    return run_module("runtime.align", "--visible", "v.png", "--thermal", "t.png", *flags)


def test_automatic_writes_a_rig_a_preview_and_the_residual(tmp_path):
    assert "residual" in run_align().stderr
    assert compute_rig_error(load_rig(tmp_path / "rig.json"), MATRIX) < 1
    assert read_image(tmp_path / "rig-preview.png").shape == (600, 1600, 3)


def test_ambiguous_alignment_writes_nothing(tmp_path):
    write_image(tmp_path / "v.png", np.random.RandomState(0).randint(0, 9, (240, 320, 3), np.uint8))
    assert_one_line_error(run_align(), "ambiguous", "--points")
    assert sorted(os.listdir()) == ["t.png", "v.png"]


def test_points_are_read_from_a_snapshot_and_passed_in_a_file(tmp_path):
    assert run_align("--snapshot", "grid.png").returncode == 0 and not os.path.exists("rig.json")
    visible = np.array([(60, 40), (280, 50), (270, 190), (70, 180), (150, 120)])
    rows = np.hstack([project_points(MATRIX, visible), visible])
    np.savetxt("points.csv", rows, "%.0f", ";", header="Thermal X;Thermal Y;Visible X;Visible Y", comments="")
    assert run_align("--points", "points.csv").returncode == 0
    assert compute_rig_error(load_rig(tmp_path / "rig.json"), MATRIX) < 0.5
    assert_one_line_error(run_align("--points", "points.csv", "--output", "points.csv"), "overwrite")


def test_overwriting_an_input_and_a_single_stream_are_rejected():
    assert_one_line_error(run_align("--preview", "v.png"), "overwrite")
    assert_one_line_error(run_module("runtime.align", "--visible", "v.png"), "two streams")


def test_clicks_become_points_in_each_frames_own_pixels(monkeypatch):
    """The panels are 720 wide. A click on the wrong one is ignored, and Backspace removes the last."""
    events = [(4, 4), (50, 50), (900, 90), 8, (720 + 20, 20), (300, 300), 13]
    handlers = []

    def wait_key(_):
        event = events.pop(0)
        if isinstance(event, int):
            return event
        handlers[0](cv2.EVENT_LBUTTONDOWN, *event, 0, None)
        return -1

    monkeypatch.setattr(clicks, "open_window", lambda _: None)
    monkeypatch.setattr(cv2, "setMouseCallback", lambda _, handler: handlers.append(handler))
    monkeypatch.setattr(cv2, "waitKey", wait_key)
    for name in ("imshow", "destroyAllWindows", "getWindowProperty"):
        monkeypatch.setattr(cv2, name, lambda *_: 1)
    points = clicks.collect_clicked_points(
        Frame(np.zeros((540, 720, 3), np.uint8), np.zeros((120, 160), np.uint16))
    )
    assert np.allclose(points, [(4, 4, 20.5 / 4.5 - 0.5, 20.5 / 4.5 - 0.5)])
