"""A target's :class:`TrackState`, and the search that each frame gets."""

from enum import Enum

from runtime.settings import Settings
from runtime.structures import TrackState


class SearchMode(Enum):
    """Where a frame's network run looks for the target."""

    LOCAL = "around its last position"
    PROPOSAL = "at a position that template matching proposes"
    TILE = "in the next tile of a sweep over the frame"
    CANDIDATE = "at an unconfirmed re-detection"


# For this many missed frames, re-detection stays near the last position.
NEARBY_MISS_COUNT = 6
# While the target is lost, these alternate, so that each frame has one network run.
NEARBY_SCHEDULE = (SearchMode.LOCAL, SearchMode.PROPOSAL)
GLOBAL_SCHEDULE = (SearchMode.LOCAL, SearchMode.PROPOSAL, SearchMode.TILE, SearchMode.PROPOSAL)


class TrackStateMachine:
    """TRACKING, COASTING after a miss, LOST after ``lost_timeout_frames``, and TRACKING on any detection.

    Attributes:
        miss_count: The number of consecutive frames without a detection.
    """

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self.state, self.miss_count = TrackState.TRACKING, 0

    def record_detection(self) -> None:
        """Apply a frame on which the target was detected."""
        self.state, self.miss_count = TrackState.TRACKING, 0

    def record_miss(self) -> None:
        """Apply a frame on which it was not."""
        self.miss_count += 1
        has_timed_out = self.miss_count >= self._settings.lost_timeout_frames
        self.state = TrackState.LOST if has_timed_out else TrackState.COASTING

    @property
    def is_global(self) -> bool:
        """Whether re-detection covers the whole frame."""
        return self._is_redetecting and self.miss_count > NEARBY_MISS_COUNT

    @property
    def _is_redetecting(self) -> bool:
        return self.state is TrackState.LOST and self._settings.enable_redetection

    def get_search_mode(self, has_candidate: bool) -> SearchMode:
        """Return the search for the next frame."""
        if has_candidate:
            return SearchMode.CANDIDATE
        if not self._is_redetecting:
            return SearchMode.LOCAL
        schedule = GLOBAL_SCHEDULE if self.is_global else NEARBY_SCHEDULE
        return schedule[self.miss_count % len(schedule)]
