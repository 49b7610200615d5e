import queue
import threading

import numpy as np
import pytest

from runtime.errors import UserError
from runtime.sources import Camera, live, open_sources


class FakeCamera:
    """A camera that yields the images passed to ``send``."""

    def __init__(self, name):
        self._images = queue.Queue()
        self.camera = Camera(name, self._connect)

    def _connect(self):
        while True:
            image = self._images.get()
            try:
                if image is None:
                    return
                yield image
            finally:
                self._images.task_done()

    def send(self, value, shape=(6, 8)):
        self._images.put(np.full(shape, value, np.uint8))
        self._images.join()

    def disconnect(self):
        self._images.put(None)


@pytest.fixture
def live_pair(monkeypatch):
    """Two fake cameras after frame 0, their source, and a function that reads a frame's pixel values."""
    monkeypatch.setattr(live, "RECONNECT_DELAY_SECONDS", 0.01)
    monkeypatch.setattr(live, "MAX_IMAGE_AGE_SECONDS", 60)
    visible, thermal = FakeCamera("color"), FakeCamera("thermal")
    with open_sources(visible.camera, thermal.camera) as source:

        def read_values():
            return tuple(None if image is None else image[0, 0] for image in next(iter(source))[:2])

        for fake in (visible, thermal, visible):
            fake.send(0)
        assert read_values() == (0, 0)
        yield visible, thermal, source, read_values
        threading.Timer(0.05, lambda: (visible.disconnect(), thermal.disconnect())).start()


def test_slow_reader_gets_the_newest_frame_and_drops_are_counted(live_pair):
    visible, _, source, read_values = live_pair
    for value in range(1, 51):
        visible.send(value)
    assert read_values() == (50, 0) and source.dropped == 49


def test_frame_has_the_thermal_image_of_its_arrival_time(live_pair):
    visible, thermal, _, read_values = live_pair
    thermal.send(1)
    visible.send(1)
    thermal.send(2)
    assert read_values() == (1, 1)
    for value in (2, 3):
        visible.send(value)
        assert read_values() == (value, 2)


def test_stale_stream_is_omitted_and_the_other_triggers_frames(live_pair, monkeypatch):
    visible, thermal, _, read_values = live_pair
    monkeypatch.setattr(live, "MAX_IMAGE_AGE_SECONDS", 1e-9)
    visible.send(1)
    assert read_values() == (1, None)
    thermal.send(2)
    assert read_values() == (None, 2)


def test_unplugged_camera_is_reopened_at_another_size(live_pair, capsys):
    visible, thermal, source, read_values = live_pair
    visible.disconnect()
    visible.send(1, (12, 16))
    frame = next(iter(source))
    assert frame.visible.shape == (12, 16) and frame.thermal is not None
    assert capsys.readouterr().err.splitlines() == [
        "color disconnected; reconnecting",
        "color reconnected at 16x12",
    ]


def raise_busy():
    raise UserError("is busy")


@pytest.mark.parametrize(
    "connect, message",
    [
        (raise_busy, "front: is busy"),
        (lambda: [np.zeros((1, 9000), np.uint8)], "the limit"),
        (list, "no frame from front"),
    ],
)
def test_camera_without_a_first_frame_raises(connect, message, monkeypatch):
    monkeypatch.setattr(live, "FIRST_FRAME_TIMEOUT_SECONDS", 0.5)
    with open_sources(Camera("front", connect)) as source, pytest.raises(UserError, match=message):
        next(iter(source))


def test_closing_ends_the_frames_and_the_threads():
    before = set(threading.enumerate())
    with open_sources(thermal=Camera("thermal", lambda: [np.zeros((6, 8), np.uint16)])) as source:
        frames = iter(source)
        assert next(frames).visible is None
    assert list(frames) == [] and set(threading.enumerate()) <= before
