import numpy as np
import pytest

from engines.build import build
from runtime import Tracker
from runtime.bundle import load_bundle
from runtime.synthetic import render_sequence
from tests.fakes.gpu import fake_gpu
from tests.fixtures import FORMAT_1


def test_format_1_bundle_reproduces_the_released_boxes_through_a_loss_and_a_recovery():
    frames, rows = render_sequence(90, (320, 240)), []
    with Tracker(str(FORMAT_1 / "bundle"), "onnxruntime", threads=1) as tracker:
        tracker.init(*next(frames))
        for index, (visible, thermal, _) in enumerate(frames, 1):
            gain = 0 if 25 <= index < 55 else 1
            box, _, lost = tracker.update(visible * gain, thermal * gain)
            rows.append([*box, lost])
    actual, expected = np.array(rows), np.loadtxt(FORMAT_1 / "boxes.csv", delimiter=",")
    np.testing.assert_array_equal(actual[:, 4], expected[:, 4])
    # OpenCV's versions and instruction sets round pixels differently.
    np.testing.assert_allclose(actual[:, :4], expected[:, :4], atol=1.5)


@pytest.mark.parametrize(("machine", "precision"), [("nano", "fp16"), ("orin", "int8")])
def test_format_1_bundle_builds(machine, precision):
    with fake_gpu(machine):
        assert build(load_bundle(str(FORMAT_1 / "bundle")), precision) == precision
