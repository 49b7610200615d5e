from contextlib import ExitStack

import numpy as np
import pytest

from engines.build import build
from runtime.backends.factory import open_backend
from runtime.bundle import load_bundle
from runtime.inference.frames import FrameRegistration
from runtime.inference.session import InferenceSession
from runtime.settings import parse_settings
from runtime.synthetic import render_sequence
from runtime.tracking.tracklet import Tracklet
from tests.fakes.gpu import fake_gpu


def track_interleaved(backend, settings, frames, boxes):
    session = InferenceSession(backend)
    tracklets = [Tracklet(session, settings, frames[0], box) for box in boxes]
    rows = [
        [tracklet.update(frame) or tracklet.get_result() for tracklet in tracklets] for frame in frames[1:]
    ]
    return [list(column) for column in zip(*rows)]


@pytest.mark.parametrize(
    ("model", "backend_name"),
    [("dusiamie", "onnxruntime"), ("dusiamie", "tensorrt"), ("ddfnet-lite", "onnxruntime")],
)
def test_interleaved_targets_give_exactly_the_results_of_each_alone(model, backend_name):
    bundle, registration = load_bundle(model), FrameRegistration(None)
    settings = parse_settings(bundle.tracking)._replace(template_update_interval=3)
    sequence = list(render_sequence(20, (320, 240)))
    gains = [1] * 8 + [0] * 5 + [1] * 7
    frames = [
        registration.register(visible * gain, thermal.astype(np.uint16) * 9 * gain + 7000)[0]
        for (visible, thermal, _), gain in zip(sequence, gains)
    ]
    boxes = [sequence[0][2], (200, 30, 50, 40)]
    with ExitStack() as stack:
        if backend_name == "tensorrt":
            stack.enter_context(fake_gpu("nano"))
            build(bundle, "fp16")
        backend = stack.enter_context(open_backend(bundle, backend_name, threads=1))
        together = track_interleaved(backend, settings, frames, boxes)
        assert together == [track_interleaved(backend, settings, frames, [box])[0] for box in boxes]
    assert {result.state.value for result in together[0]} == {"tracking", "coasting", "lost"}
