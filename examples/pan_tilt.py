"""Keep a target in the middle of a pan-tilt head's view: ``python -m examples.pan_tilt``.

The head here is simulated: its view is a window that slides over the synthetic scene. For a real one,
take the frames from ``runtime.sources.open_sources`` and send the angles of ``turn`` to the servos.
"""

from typing import Iterable, Iterator, Tuple

import numpy as np

from runtime import Tracker
from runtime.bootstrap import run_command
from runtime.boxes import Box
from runtime.rig import get_image_size
from runtime.sources import Frame
from runtime.synthetic import PERIOD_FRAMES, render_sequence

FIELD_OF_VIEW = 40.0  # Degrees across the color frame.
GAIN = 0.5  # The fraction of the error to correct on each frame. Lower it if the head overshoots.


class SimulatedHead:
    """A 320x240 view into a 640x480 scene.

    Attributes:
        target: The car's true box in the latest view.
    """

    VIEW, SCENE = np.array((320, 240)), (640, 480)

    def __init__(self, frames: int = PERIOD_FRAMES) -> None:
        self._scene = render_sequence(frames, self.SCENE)
        self._top_left = np.array((20.0, 170.0))
        self.target: Box = (0, 0, 0, 0)

    def __iter__(self) -> Iterator[Frame]:
        for visible, thermal, (x, y, w, h) in self._scene:
            left, top = self._top_left.astype(int)
            view = np.s_[top : top + self.VIEW[1], left : left + self.VIEW[0]]
            self.target = x - left, y - top, w, h
            yield Frame(visible[view], thermal[view])

    def turn(self, pan: float, tilt: float) -> None:
        """Turn right and down by these degrees, as far as the end stops allow."""
        pixels = np.array((pan, tilt)) * self.VIEW[0] / FIELD_OF_VIEW
        self._top_left = np.clip(self._top_left + pixels, 0, self.SCENE - self.VIEW)


def compute_turn_angles(tracker: Tracker, frames: Iterable[Frame]) -> Iterator[Tuple[float, float]]:
    """Yield each frame's degrees to turn right and down; zero while the target is lost."""
    for frame in frames:
        result = tracker.update(frame.visible, frame.thermal)
        x, y, w, h = result.box
        width, height = get_image_size(frame.primary)
        step = 0 if result.lost else GAIN * FIELD_OF_VIEW / width
        yield step * (x + w / 2 - width / 2), step * (y + h / 2 - height / 2)


def main() -> None:
    """Follow the car for one period of the sequence, and print its mean distance from the view's center."""
    head = SimulatedHead()
    frames = iter(head)
    first = next(frames)
    errors = []
    with Tracker() as tracker:
        tracker.init(first.visible, first.thermal, head.target)
        for pan, tilt in compute_turn_angles(tracker, frames):
            head.turn(pan, tilt)
            x, y, w, h = head.target
            errors.append(np.linalg.norm((x + w / 2, y + h / 2) - head.VIEW / 2))
    print(f"the car stayed {np.mean(errors):.1f} pixels from the middle, on average")


if __name__ == "__main__":
    run_command(main)
