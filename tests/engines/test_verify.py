import numpy as np
import pytest

from calibration.reference import load_reference
from engines.verify import TOLERANCES, compare_predictions, measure_parity
from runtime.backends.factory import open_backend
from runtime.bundle import load_bundle

CENTER_BOX, CORNER_BOX = (0.5, 0.5, 0.3, 0.3), (0.1, 0.1, 0.2, 0.2)


def make_prediction(scores, boxes=(CENTER_BOX, CENTER_BOX, CORNER_BOX)):
    return np.vstack([scores, np.transpose(boxes)])[None]


@pytest.mark.parametrize(
    "actual, expected, passes",
    [
        (make_prediction([0.89, 0.9, 0]), make_prediction([0.9, 0.89, 0]), True),
        (make_prediction([0.5, 0.9, 0]), make_prediction([0.9, 0.5, 0]), True),
        (make_prediction([0.89, 0, 0.9]), make_prediction([0.9, 0, 0.89]), True),
        (make_prediction([0.5, 0, 0.9]), make_prediction([0.9, 0, 0.5]), False),
        (make_prediction([0.7, 0, 0]), make_prediction([0.9, 0, 0]), False),
        (make_prediction([0.9, 0, 0], [(0.55, 0.5, 0.3, 0.3)] * 3), make_prediction([0.9, 0, 0]), False),
        (
            make_prediction([0.9, 0, 0.3], [CENTER_BOX, CORNER_BOX, CENTER_BOX]),
            make_prediction([0.9, 0, 0]),
            True,
        ),
    ],
    ids=["neighbors tie", "same box", "far cells tie", "moved", "score", "box", "other cells differ"],
)
def test_comparison_depends_only_on_the_peak(actual, expected, passes):
    tolerance = TOLERANCES["fp16"]
    assert compare_predictions(actual, expected, tolerance.score_error).is_within(tolerance) == passes


@pytest.mark.parametrize("level", [0, 255])
def test_nan_on_a_blank_frame_fails(level):
    pytest.importorskip("onnxruntime")
    bundle = load_bundle("dusiamie")
    reference = load_reference(bundle.directory)
    with open_backend(bundle, "onnxruntime") as backend:
        assert measure_parity(backend, reference).is_within(TOLERANCES["fp32"])
        run = backend.run

        def run_with_overflow(graph):
            run(graph)
            if (backend.arrays["visible"] == level).all():
                backend.arrays["prediction"][0, 3, 7] = np.nan

        backend.run = run_with_overflow
        assert not measure_parity(backend, reference).is_within(TOLERANCES["int8"])
