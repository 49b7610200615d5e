"""Losing the target and finding it again."""

from collections import Counter

import numpy as np
import pytest

from runtime import Tracker
from runtime.tracking.redetection import get_tile_center
from tests.runtime.scenes import Scene
from tests.runtime.tracking.test_tracker import MODELS, PATH, follow


@pytest.fixture(scope="module", params=MODELS)
def tracker(request):
    with Tracker(request.param, "onnxruntime", threads=1) as opened:
        yield opened


def count_runs(tracker, monkeypatch):
    runs, run = Counter(), tracker.backend.run
    monkeypatch.setattr(tracker.backend, "run", lambda graph: (runs.update([graph]), run(graph)))
    return runs


@pytest.mark.parametrize(("noise", "position"), [(0, (420, 290)), (12, (8, 300)), (12, (400, 10))])
def test_a_covered_lens_is_lost_and_the_target_is_found_anywhere_after(tracker, monkeypatch, noise, position):
    scene = Scene()
    before = follow(tracker, scene, path=PATH[:12])[-1]
    runs = count_runs(tracker, monkeypatch)
    for frame in range(1, 201):
        runs.clear()
        result = tracker.update(*scene.covered(noise))
        assert result.lost or frame < 5
        assert result.box[2:] == before.box[2:]
        assert runs["search"] <= (1 if result.lost else 2)
        assert not runs["template"]
    results = [tracker.update(*scene.frames(position)) for _ in range(30)]
    assert not results[-1].lost
    assert scene.iou(results[-1], position) > 0.55


@pytest.mark.parametrize("covered", [False, True])
def test_contrast_drop_raises_score_threshold(tracker, monkeypatch, covered):
    scene = Scene()
    follow(tracker, scene, path=PATH[:5])
    run, scores = tracker.backend.run, tracker.backend.arrays["prediction"][0, 0]
    monkeypatch.setattr(tracker.backend, "run", lambda graph: (run(graph), scores.fill(0.4)))
    results = [tracker.update(*(scene.covered(12) if covered else scene.frames(PATH[4]))) for _ in range(4)]
    assert results[-1].lost == covered


def test_a_small_target_is_found_in_a_large_frame(tracker):
    scene = Scene((1280, 720), (20, 26))
    follow(tracker, scene, path=PATH[:8])
    for _ in range(10):
        tracker.update(*scene.covered(0))
    frames = scene.frames((1150, 600))
    assert scene.iou([tracker.update(*frames) for _ in range(30)][-1], (1150, 600)) > 0.5


@pytest.mark.parametrize("steps", [6, 16], ids=["vanishes", "leaves the frame"])
def test_a_target_that_goes_is_lost_and_another_object_is_not_taken(tracker, steps):
    scene = Scene()
    follow(tracker, scene, path=[(400 + 6 * step, 150) for step in range(steps)])
    results = [tracker.update(*scene.frames(other=(150, 150))) for _ in range(80)]
    assert all(result.lost for result in results[5:])


def test_a_jolt_of_the_camera_is_followed_within_a_few_frames(tracker):
    scene = Scene()
    follow(tracker, scene, path=PATH[:10])
    jolted = [np.roll(frame, (40, 130), (0, 1)) for frame in scene.frames(PATH[9])]
    results = [tracker.update(*jolted) for _ in range(4)]
    assert scene.iou(results[-1], (PATH[9][0] + 130, PATH[9][1] + 40)) > 0.55


def test_the_memory_is_refreshed_but_the_first_frame_is_kept(tracker):
    scene = Scene()
    tracker.init(*scene.frames(PATH[0]), scene.box(PATH[0]))
    first = tracker.backend.read("first")
    for corner in PATH[1:]:
        tracker.update(*scene.frames(corner))
    np.testing.assert_array_equal(tracker.backend.read("first"), first)
    assert not np.array_equal(tracker.backend.read("recent"), first)


def test_the_streams_are_weighed_again_when_the_light_goes():
    scene = Scene()
    with Tracker(backend="onnxruntime", threads=1) as tracker:
        follow(tracker, scene, path=PATH[:3])
        by_day = tracker.backend.read("weights").ravel()[0]
        for corner in PATH[3:10]:
            visible, thermal = scene.frames(corner)
            tracker.update(visible // 40, thermal)
        assert tracker.backend.read("weights").ravel()[0] < by_day - 0.1


def test_the_paper_setting_never_learns_searches_or_says_lost(monkeypatch):
    scene = Scene()
    with Tracker(backend="onnxruntime", threads=1, paper=True) as tracker:
        tracker.init(*scene.frames(PATH[0]), scene.box(PATH[0]))
        runs = count_runs(tracker, monkeypatch)
        results = [tracker.update(*scene.frames(corner)) for corner in PATH[1:21]]
        results += [tracker.update(*scene.covered(0)) for _ in range(20)]
    assert runs == {"search": 40}
    assert not any(result.lost for result in results)


@pytest.mark.parametrize("size", [(640, 480), (100, 900), (90, 90)])
def test_tiles_cover_the_frame(size):
    covered = np.zeros(size[::-1], bool)
    for index in range(60):
        x, y = get_tile_center(index, (150, 120), size, (30, 50))
        covered[max(round(y - 60), 0) : round(y + 60), max(round(x - 75), 0) : round(x + 75)] = True
    assert covered.all()
