"""Linking boxes on sparse keyframes into tracks, by tracking forwards and backwards between them."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from runtime.boxes import compute_iou
from runtime.sources import Frame
from runtime.tracking.sequence import track_frames
from runtime.tracking.tracker import Tracker

MIN_LINK_IOU = 0.5  # Between a tracked box and the box of the keyframe that it arrives at.
MIN_AGREEMENT_IOU = 0.65  # Between the forward and the backward box of a frame.
MAX_MISSED_KEYFRAMES = 1
MIN_DETECTION_COUNT = 3

KeyBoxes = Mapping[int, Mapping[int, np.ndarray]]  # The user's boxes, by frame index and target ID.


@dataclass
class LabelledTrack:
    """One object's boxes by frame index.

    Attributes:
        target_id: The ID of the user's key boxes; None for an object that only the detector found.
        boxes: The accepted boxes.
        pending: Boxes since the last detection or key box, which the next one confirms or rejects.
        last_box: The box on the latest keyframe.
    """

    target_id: int | None
    last_box: np.ndarray
    boxes: dict[int, np.ndarray] = field(default_factory=dict)
    pending: dict[int, np.ndarray] = field(default_factory=dict)
    detection_count: int = 0
    miss_count: int = 0

    def confirm(self, index: int, box: np.ndarray) -> None:
        """Accept the pending boxes, and ``box`` on keyframe ``index``."""
        self.boxes |= self.pending | {index: box}
        self.pending, self.last_box, self.miss_count = {}, box, 0
        self.detection_count += 1


def link_tracks(
    frames: Iterable[Frame],
    tracker: Tracker,
    detect: Callable[[Frame], np.ndarray],
    key_boxes: KeyBoxes,
    interval: int,
) -> list[LabelledTrack]:
    """Label ``frames``, calling ``detect`` on every ``interval``-th and on those that have ``key_boxes``."""
    tracks: list[LabelledTrack] = []
    active: list[LabelledTrack] = []
    segment: list[Frame] = []
    for index, frame in enumerate(frames):
        segment.append(frame)
        if index % interval and index not in key_boxes:
            continue
        given = key_boxes.get(index, {})
        unclaimed = [
            box
            for box in detect(frame)
            if all(compute_iou(box, key) < MIN_LINK_IOU for key in given.values())
        ]
        unclaimed += given.values()
        # The user's targets, then the longest tracks, have the first choice of boxes.
        active.sort(key=lambda track: (track.target_id is None, -track.detection_count))
        active = [
            track for track in active if _extend_track(track, tracker, segment, index, unclaimed, given)
        ]
        for box in unclaimed:
            target_id = next((key for key, value in given.items() if value is box), None)
            active.append(LabelledTrack(target_id, box))
            active[-1].confirm(index, box)
            tracks.append(active[-1])
        segment = [frame]
    # No detector confirms an object of an unknown class, so the cycle consistency has to suffice.
    for track in tracks:
        if track.target_id is not None:
            track.boxes |= track.pending
    return [t for t in tracks if t.target_id is not None or t.detection_count >= MIN_DETECTION_COUNT]


def _extend_track(
    track: LabelledTrack,
    tracker: Tracker,
    segment: Sequence[Frame],
    index: int,
    unclaimed: list[np.ndarray],
    given: Mapping[int, np.ndarray],
) -> bool:
    """Continue ``track`` to keyframe ``index``, and remove its box from ``unclaimed``. False ends it."""
    forward = _track_segment(tracker, segment, track.last_box)
    ious = compute_iou(np.array(unclaimed).reshape(-1, 4), forward[-1])
    match = int(ious.argmax()) if (ious >= MIN_LINK_IOU).any() else None
    matched_id = next(
        (key for key, box in given.items() if match is not None and box is unclaimed[match]), None
    )
    is_user_target = track.target_id is not None
    if (
        is_user_target
        and (track.target_id in given or matched_id is not None)
        and matched_id != track.target_id
    ):
        track.pending.clear()  # A key box contradicts them.
        return False
    can_extrapolate = np.isfinite(forward[-1]).all() and (
        is_user_target or track.miss_count < MAX_MISSED_KEYFRAMES
    )
    if match is None and not can_extrapolate:
        return False
    end = forward[-1] if match is None else unclaimed[match]
    backward = _track_segment(tracker, segment[::-1], end)[::-1]
    if compute_iou(backward[0], track.last_box) < (MIN_AGREEMENT_IOU if match is None else MIN_LINK_IOU):
        return False
    # Each direction's error at its far end is spread over the segment, and the nearer keyframe weighs more.
    progress = np.linspace(0, 1, len(segment))[:, None]
    agrees = compute_iou(forward, backward) >= MIN_AGREEMENT_IOU
    forward = forward + progress * (end - forward[-1])
    backward = backward + (1 - progress) * (track.last_box - backward[0])
    blended = (1 - progress) * forward + progress * backward
    start = index - len(segment) + 1
    track.pending |= {start + i: blended[i] for i in range(1, len(segment)) if agrees[i]}
    if match is None:
        track.last_box, track.miss_count = end, track.miss_count + 1
    else:
        track.confirm(index, unclaimed.pop(match))
        track.target_id = track.target_id if matched_id is None else matched_id
    return True


def _track_segment(tracker: Tracker, segment: Sequence[Frame], box: np.ndarray) -> np.ndarray:
    """Return a box for each frame of ``segment``, starting from ``box``; NaN where the target was missed."""
    _, *results = track_frames(tracker, segment, box.tolist())
    return np.array([box, *(r.box if r.state == "tracking" else [np.nan] * 4 for r in results)])
