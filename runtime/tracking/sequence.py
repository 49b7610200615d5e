"""Tracking one target through a sequence of frames."""

from typing import Any, Iterable, Iterator, Sequence

from runtime.structures import Result


def track_frames(tracker: Any, frames: Iterable[Sequence[Any]], box: Any) -> Iterator[Result]:
    """Initialize ``tracker`` with ``box`` on the first frame, and yield a result for every frame.

    Args:
        tracker: An object with the ``init`` and ``update`` methods of :class:`runtime.Tracker`.
        frames: Tuples that start with a visible and a thermal image. Each is read when its result is needed.
        box: The target in the first frame, whose result has this box and a score of 1.
    """
    for index, frame in enumerate(frames):
        if index:
            yield tracker.update(frame[0], frame[1])
        else:
            tracker.init(frame[0], frame[1], box)
            yield Result(box, 1.0, False)
