from types import SimpleNamespace

import numpy as np
import pytest

from benchmarks.accuracy.one_pass import run_one_pass
from runtime.errors import UserError
from runtime.sinks.recorder import PairWriter
from runtime.sources import Frame, open_pair

BOX = (40, 20, 16, 12)


class StaticTracker:
    def init(self, visible, thermal, box):
        self.box, self.stream_flags = box, []

    def update(self, visible, thermal):
        self.stream_flags.append((visible is not None, thermal is not None))
        return SimpleNamespace(box=self.box)


def make_pair(directory, thermal):
    writer = PairWriter(directory)
    for _ in range(3):
        writer.write(Frame(np.zeros((96, 128, 3), np.uint8), thermal), BOX)
    return open_pair(directory)


@pytest.mark.parametrize(
    "streams, stream_flags, start",
    [("both", (True, True), BOX), ("visible", (True, False), BOX), ("thermal", (False, True), (10, 5, 4, 3))],
)
def test_boxes_stay_in_the_annotations_pixels(tmp_path, streams, stream_flags, start):
    tracker = StaticTracker()
    boxes = run_one_pass(tracker, make_pair(tmp_path, np.zeros((24, 32), np.uint8)), streams)
    assert tracker.stream_flags == [stream_flags] * 2
    np.testing.assert_allclose(tracker.box, start)
    np.testing.assert_allclose(boxes, [BOX] * 3)


def test_absent_stream_is_named_in_the_error(tmp_path):
    with pytest.raises(UserError, match="no thermal stream"):
        run_one_pass(StaticTracker(), make_pair(tmp_path, None), "thermal")
