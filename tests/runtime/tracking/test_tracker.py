import math

import cv2
import numpy as np
import pytest

from runtime import Tracker
from runtime.boxes import compute_iou
from runtime.bundle import SHIPPED
from runtime.errors import UserError
from runtime.rig import Rig
from runtime.synthetic import render_sequence
from tests.runtime.scenes import Scene

MODELS = sorted(path.parent.name for path in SHIPPED.glob("*/manifest.json"))
PATH = [(60 + 4 * step, 100 + step) for step in range(40)]


@pytest.fixture(scope="module")
def tracker():
    with Tracker(backend="onnxruntime", threads=1) as opened:
        yield opened


def follow(tracker, scene, change=lambda visible, thermal: (visible, thermal), path=PATH):
    tracker.init(*change(*scene.frames(path[0])), scene.box(path[0]))
    return [tracker.update(*change(*scene.frames(corner))) for corner in path[1:]]


@pytest.mark.parametrize("model", MODELS)
def test_follows_a_car_through_darkness_and_over_hot_ground(model):
    frames = render_sequence(200, (480, 360))
    with Tracker(model, "onnxruntime", threads=1) as tracker:
        tracker.init(*next(frames))
        ious = [compute_iou(tracker.update(visible, thermal).box, box) for visible, thermal, box in frames]
    assert np.mean(ious) > 0.65
    assert min(ious) > 0.2


@pytest.mark.parametrize(
    "change",
    [
        lambda v, t: (v, None),
        lambda v, t: (None, t),
        lambda v, t: (cv2.cvtColor(v, cv2.COLOR_BGR2GRAY), t),
        lambda v, t: (v, cv2.resize(t, (160, 120), interpolation=cv2.INTER_AREA)),
        lambda v, t: (None, t.astype(np.uint16) + 29000),
        lambda v, t: (v, np.full(t.shape, 7000, np.uint16)),
        lambda v, t: (v, np.roll(t, 10, 1)),
    ],
    ids=["colour", "thermal", "grey", "lepton size", "narrow 16-bit", "constant 16-bit", "10 px off"],
)
def test_follows_with_any_kind_of_stream(tracker, change):
    scene = Scene()
    result = follow(tracker, scene, change)[-1]
    assert scene.iou(result, PATH[-1]) > 0.55
    assert not result.lost


@pytest.mark.parametrize(
    "change",
    [
        lambda v, t: (cv2.cvtColor(v, cv2.COLOR_BGR2BGRA), cv2.cvtColor(t, cv2.COLOR_GRAY2BGR)),
        lambda v, t: (np.asfortranarray(v), t[:, :, None]),
    ],
)
def test_the_same_pixels_in_another_array_layout_give_the_same_boxes(tracker, change):
    expected = [result.box for result in follow(tracker, Scene())]
    np.testing.assert_allclose(
        [result.box for result in follow(tracker, Scene(), change)], expected, atol=0.3
    )


def test_a_fire_beside_the_target_does_not_wipe_it_out_of_raw_thermal(tracker):
    scene, results = Scene(), []
    for step, corner in enumerate(PATH):
        raw = scene.frames(corner)[1].astype(np.uint16) + 8000
        if step > 5:
            raw[corner[1] + 56 :, corner[0] - 40 : corner[0] + 80] = 30000
        results.append(tracker.update(None, raw) if step else tracker.init(None, raw, scene.box(corner)))
    assert scene.iou(results[-1], PATH[-1]) > 0.55


@pytest.mark.parametrize("period", [4, 1000], ids=["slow", "frozen"])
def test_a_repeated_thermal_frame_does_not_drag_the_box_back(tracker, period):
    scene = Scene()
    visible, thermal = scene.frames(PATH[0])
    tracker.init(visible, thermal, scene.box(PATH[0]))
    ious = []
    for step, corner in enumerate(PATH[1:], 1):
        visible, fresh = scene.frames(corner)
        if step % period == 0:
            thermal[:] = fresh
        ious.append(scene.iou(tracker.update(visible, thermal), corner))
    assert min(ious) > 0.5
    assert np.mean(ious) > 0.7


def test_a_rig_maps_a_thermal_camera_with_another_view():
    homography = np.array([[0.5, 0.02, -12], [0.01, 0.5, -20], [1e-4, 0, 1]])
    scene = Scene()
    with Tracker(backend="onnxruntime", threads=1, rig=Rig(homography, scene.size, (160, 80))) as tracker:
        results = follow(tracker, scene, lambda v, t: (v * 0, cv2.warpPerspective(t, homography, (160, 80))))
    assert scene.iou(results[-1], PATH[-1]) > 0.6


def test_the_box_carries_over_when_a_camera_drops_out_and_returns_at_another_size(tracker):
    scene = Scene()
    follow(tracker, scene, path=PATH[:10])
    for corner in PATH[10:20]:
        result = tracker.update(None, cv2.resize(scene.frames(corner)[1], (240, 180)))
    assert scene.iou(result, PATH[19]) > 0.55
    visible, thermal = scene.frames(PATH[20])
    result = tracker.update(cv2.resize(visible, (960, 720)), thermal)
    assert compute_iou(np.divide(result.box, 2), scene.box(PATH[20])) > 0.55


def test_a_nan_from_the_network_never_enters_the_state(tracker, monkeypatch):
    scene = Scene()
    before = follow(tracker, scene, path=PATH[:5])[-1]
    with monkeypatch.context() as patch:
        patch.setattr(tracker.backend, "run", lambda _: tracker.backend.arrays["prediction"].fill(np.nan))
        result = tracker.update(*scene.frames(PATH[5]))
    assert (result.box, result.score) == (before.box, 0)
    assert scene.iou(tracker.update(*scene.frames(PATH[6])), PATH[6]) > 0.6


def test_init_again_follows_another_target(tracker):
    scene = Scene()
    follow(tracker, scene, path=PATH[:5])
    tracker.init(*scene.frames(PATH[5], other=(300, 200)), scene.box((300, 200)))
    assert scene.iou(tracker.update(*scene.frames(PATH[6], other=(306, 204))), (306, 204)) > 0.6


@pytest.mark.parametrize(
    ("box", "words"),
    [
        ((10, 10, 0, 20), "empty"),
        ((10, 10, 20, -1), "empty"),
        ((math.nan, 10, 20, 20), "not finite"),
        ((500, 10, 20, 20), "480x360"),
        ((0.2, 0.3, 0.1, 0.1), "in pixels"),
        ((1, 2, 3), "four numbers"),
    ],
)
def test_a_bad_box_is_refused(tracker, box, words):
    with pytest.raises(UserError, match=words):
        tracker.init(*Scene().frames(), box)


@pytest.mark.parametrize(
    ("visible", "thermal", "words"),
    [
        (None, None, "no frame"),
        (np.zeros((90, 120, 3)), None, "float64"),
        ("frame.png", None, "str"),
        (None, np.zeros((90, 120, 2), np.uint8), "channels"),
        (np.zeros((90, 160, 3), np.uint8), np.zeros((120, 160), np.uint8), "runtime.align"),
    ],
)
def test_bad_frames_are_refused(tracker, visible, thermal, words):
    with pytest.raises(UserError, match=words):
        tracker.init(visible, thermal, (10, 10, 20, 20))


def test_update_needs_a_target_and_an_open_tracker():
    frames = Scene().frames()
    with Tracker(backend="onnxruntime", threads=1) as tracker, pytest.raises(UserError, match="init"):
        tracker.update(*frames)
    with pytest.raises(UserError, match="closed"):
        tracker.init(*frames, (10, 10, 20, 20))
