"""The commands that a front end submits to a :class:`~runtime.pipeline.runner.Pipeline`."""

from typing import NamedTuple

from runtime.boxes import Box


class SetTarget(NamedTuple):
    """Initialize the tracker with ``box`` on the current frame, replacing its target."""

    box: Box


Command = SetTarget
