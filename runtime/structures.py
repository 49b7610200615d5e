"""The value types that the tracker, its sinks and its callers exchange."""

from enum import Enum
from typing import NamedTuple, Tuple


class TrackState(str, Enum):
    """Whether a target's box can be trusted. Each member equals its lower-case name."""

    TRACKING = "tracking"  # The target was detected in this frame.
    COASTING = "coasting"  # It was not, for fewer than ``lost_timeout_frames`` frames.
    LOST = "lost"

    def __str__(self) -> str:
        return self.value


class _ResultFields(NamedTuple):
    box: Tuple[float, float, float, float]
    score: float
    lost: bool


class Result(_ResultFields):
    """One target on one frame. It unpacks as ``box, score, lost``.

    Attributes:
        box: x, y, width and height in the visible frame's pixels, or the thermal's if there is no other.
        score: The network's confidence, from 0 to 1.
        lost: Whether ``state`` is ``LOST``.
    """

    _is_coasting = False

    @classmethod
    def from_state(cls, box: Tuple[float, float, float, float], score: float, state: TrackState) -> "Result":
        """Build the result of a target in ``state``."""
        result = cls(box, score, state is TrackState.LOST)
        result._is_coasting = state is TrackState.COASTING
        return result

    @property
    def state(self) -> TrackState:
        """The target's state. Steer by ``box`` only while it is ``TRACKING``."""
        if self.lost:
            return TrackState.LOST
        return TrackState.COASTING if self._is_coasting else TrackState.TRACKING
