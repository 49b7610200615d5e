"""The Python names and the output keys in the docs of release 0.1.0. Later releases keep all of them."""

import json
from importlib import import_module

import numpy as np
import pytest

from engines.build import build
from engines.profile import profile_layers
from runtime import Result, Tracker
from runtime.bundle import load_bundle
from runtime.errors import UserError
from runtime.rig import ALIGNED, load_rig, project_points
from runtime.sources import Camera, Frame, find_pairs, open_pair, open_sources
from tests.fixtures import FORMAT_1
from tests.runtime.clips import run_module


def test_tracker_and_pair_directory(pair_directory):
    pair = open_pair(folder=str(pair_directory))
    assert find_pairs(root=pair_directory.parent) == [pair_directory]
    assert len(pair) == len(pair.truths()[0]) == len(list(pair.ahead())) and pair.rig is None
    first, second, *_ = pair
    options = {"backend": "onnxruntime", "precision": "fp32", "threads": 1, "rig": ALIGNED, "paper": False}
    with Tracker(model="dusiamie", **options) as tracker:
        tracker.init(visible=first.visible, thermal=first.thermal, box=pair.start_box())
        result = tracker.update(visible=second.visible, thermal=second.thermal)
        assert isinstance(result, Result) and tuple(result) == (result.box, result.score, result.lost)
        assert (tracker.backend.name, tracker.backend.precision) == ("onnxruntime", "fp32")
        assert tracker.backend.device and tracker.gates is None
        assert set(tracker.stage_seconds) >= {"crop", "network", "decode"}
        tracker.close()
        with pytest.raises(UserError):
            tracker.update(None, None)


def test_custom_camera():
    camera = Camera(name="mine", connect=lambda: [np.zeros((6, 8), np.uint8)])
    with open_sources(visible=camera, thermal=None) as source:
        frame = next(iter(source))
        assert source.dropped == 0
    assert isinstance(frame, Frame) and frame.visible.shape == (6, 8)
    assert frame.thermal is None and frame.captured > 0


def test_engine_functions():
    bundle = load_bundle("dusiamie")
    precision = build(bundle, "fp16")
    assert all(name and milliseconds >= 0 for name, milliseconds in profile_layers(bundle, precision))


@pytest.mark.parametrize("path", ["runtime.backends.base.Backend", "runtime.settings.Settings"])
def test_documented_class_is_importable(path):
    module, _, name = path.rpartition(".")
    assert isinstance(getattr(import_module(module), name), type)


def test_format_1_rig_maps_points_as_released():
    homography = load_rig(str(FORMAT_1 / "rig.json")).get_homography((1280, 960), (320, 240))
    actual = project_points(homography, np.array([(200, 100), (1000, 800)]))
    np.testing.assert_allclose(actual, [(43.3023047, 20.3352144), (288.9037025, 221.2517929)])


def test_output_keys(pair_directory, tmp_path):
    flags = "--video", pair_directory, "--frames", 2, "--output", "-", "--report", tmp_path / "run.json"
    row = json.loads(run_module("runtime.track", *flags).stdout.splitlines()[1])
    report = json.loads((tmp_path / "run.json").read_text())
    assert set(row) >= {"frame", "box", "score", "lost"}
    assert set(report) >= {"model", "backend", "precision", "device", "streams", "fps", "fps_end_to_end"}
    assert set(report) >= {"frames", "lost_frames", "dropped_frames"}
    for stage in ("read", "crop", "network", "decode", "track", "output", "frame"):
        assert set(report["latency_ms"][stage]) >= {"p50", "p99"}
