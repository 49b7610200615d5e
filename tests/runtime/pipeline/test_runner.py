import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from runtime import Tracker
from runtime.boxes import compute_iou
from runtime.pipeline.commands import SetTarget
from runtime.pipeline.runner import Pipeline
from runtime.sinks.base import Sink
from runtime.sources import FrameSource, open_pair


class ListSink(Sink):
    def __init__(self):
        self.results = []

    def write(self, frame, result):
        self.results.append(result)


class BlockingSource(FrameSource):
    """Yields one frame, and then blocks until it is closed."""

    def __init__(self, frame):
        self._frame, self.blocked, self._closed = frame, threading.Event(), threading.Event()

    def __iter__(self):
        yield self._frame
        self.blocked.set()
        self._closed.wait()

    def close(self):
        self._closed.set()


@pytest.fixture
def tracker():
    with Tracker(backend="onnxruntime", threads=1) as tracker:
        yield tracker


def test_commands_apply_to_the_next_frame_and_report_through_futures(tracker, pair_directory):
    pair, sink = open_pair(pair_directory), ListSink()
    pipeline, new_box = Pipeline(pair, tracker), (100, 50, 30, 30)
    pipeline.submit(SetTarget(pair.start_box()))
    pipeline.run([sink], max_frames=2)
    rejected = pipeline.submit(SetTarget((900, 900, 5, 5)))
    assert pipeline.submit(SetTarget(new_box)).cancel()
    pipeline.run([sink], max_frames=4)
    accepted = pipeline.submit(SetTarget(new_box))
    pipeline.run([sink])

    assert "covers no pixel" in str(rejected.exception(0)) and accepted.exception(0) is None
    assert compute_iou([result.box for result in sink.results[:4]], pair.truths()[0][:4]).min() > 0.5
    assert sink.results[4] == (new_box, 1, False)
    assert len(sink.results) == pipeline.statistics.build_report()["frames"] == len(pair)
    assert pipeline.statistics.stages["track"].count == len(pair) - 2


def test_stop_from_another_thread_unblocks_the_source(tracker, pair_directory):
    pair, sink = open_pair(pair_directory), ListSink()
    with ThreadPoolExecutor(1) as pool, BlockingSource(next(iter(pair))) as source:
        pipeline = Pipeline(source, tracker)
        pipeline.submit(SetTarget(pair.start_box()))
        future = pool.submit(pipeline.run, [sink])
        assert source.blocked.wait(60)
        pipeline.stop()
        future.result(60)
    assert len(sink.results) == 1
