"""One target over time: following it, updating its template, and re-detecting it after a loss."""

from typing import Optional, Sequence, Tuple

import numpy as np

from runtime.inference.frames import RegisteredFrame
from runtime.inference.postprocess import Detection, decode_prediction
from runtime.inference.preprocess import CropRegion, Point, compute_crop_extent
from runtime.inference.session import InferenceSession, SearchOutput, SearchRequest
from runtime.inference.template import TemplateState
from runtime.settings import Settings
from runtime.structures import Result, TrackState
from runtime.tracking.redetection import Redetector, get_tile_center
from runtime.tracking.state_machine import SearchMode, TrackStateMachine
from runtime.tracking.stream_health import DuplicateFrameDetector

_MIN_SIZE = 4.0
_TILE_ZOOM = 1.4  # A tile's side, relative to a normal crop's.
_CONTRAST_DROP_RATIO = 0.35  # Relative to the contrast at the last detection.


class Tracklet:
    """The target in ``box`` of ``frame``. All its state is here, so any number can share ``session``.

    Attributes:
        estimate: Its center and size, and the latest score.
    """

    def __init__(
        self, session: InferenceSession, settings: Settings, frame: RegisteredFrame, box: Sequence[float]
    ) -> None:
        self._session, self._settings = session, settings
        self._template, self._machine = TemplateState(), TrackStateMachine(settings)
        self._redetector, self._duplicates = Redetector(), DuplicateFrameDetector()
        x, y, width, height = box
        self.estimate = Detection(x + width / 2, y + height / 2, width, height, 1.0)
        self._initial_aspect_ratio = width / height
        self._velocity = (0.0, 0.0)
        self._candidate: Optional[Detection] = None
        self._confirmation_count = self._tile_index = self._template_age = 0
        self._template_brightness = 0.0
        output = self._search(frame, self.estimate[:2])
        self._detected_statistics = output.statistics
        self._update_template(output)
        if frame.thermal is not None:
            self._duplicates.record(frame, self.estimate, True)

    def get_result(self) -> Result:
        """Return the result of the latest frame."""
        return Result.from_state(self.estimate.box, self.estimate.score, self._machine.state)

    def transform(self, matrix: np.ndarray) -> None:
        """Move the state into other frame coordinates, by the homography ``matrix`` of pixel indices."""
        x, y, width, height = self.estimate.box
        corners = matrix @ [[x - 0.5, x + width - 0.5], [y - 0.5, y + height - 0.5], [1, 1]]
        (left, right), (top, bottom) = (corners[:2] / corners[2] + 0.5).tolist()
        moved = (left + right) / 2, (top + bottom) / 2, abs(right - left), abs(bottom - top)
        self.estimate = Detection(*moved, self.estimate.score)
        self._velocity, self._candidate, self._duplicates = (0.0, 0.0), None, DuplicateFrameDetector()

    def update(self, frame: RegisteredFrame) -> None:
        """Advance the state by ``frame``."""
        thermal = frame.thermal
        is_duplicate = (
            thermal is not None and frame.visible is not None and self._duplicates.is_duplicate(thermal)
        )
        self._template_age += 1
        mode = self._machine.get_search_mode(self._candidate is not None)
        if mode is SearchMode.LOCAL:
            self._search_locally(frame, is_duplicate)
        elif mode is SearchMode.CANDIDATE:
            self._confirm_candidate(frame)
        elif mode is SearchMode.PROPOSAL:
            self._search_proposal(frame, self._machine.is_global)
            self._machine.record_miss()
        else:
            extent, start = self._get_crop_extent(_TILE_ZOOM), self.estimate[:2]
            self._search_candidate(
                frame, get_tile_center(self._tile_index, extent, frame.size, start), _TILE_ZOOM
            )
            self._tile_index += 1
            self._machine.record_miss()
        if thermal is not None and not is_duplicate:
            self._duplicates.record(frame, self.estimate, not self._machine.miss_count)

    def _get_crop_extent(self, zoom: float) -> Point:
        width, height = max(self.estimate.width, _MIN_SIZE), max(self.estimate.height, _MIN_SIZE)
        settings = self._settings
        return compute_crop_extent(
            width, height, settings.search_area_factor * zoom, settings.aspect_adaptation
        )

    def _search(
        self,
        frame: RegisteredFrame,
        center: Point,
        zoom: float = 1.0,
        thermal_lag: Optional[Point] = (0.0, 0.0),
    ) -> SearchOutput:
        region = CropRegion(*center, *self._get_crop_extent(zoom))
        return self._session.search(SearchRequest(frame, region, self._template, thermal_lag))

    def _decode(self, output: SearchOutput, use_window: bool = True) -> Detection:
        size = self.estimate[2:4]
        return decode_prediction(output.prediction, output.request.region, size, self._settings, use_window)

    def _search_locally(self, frame: RegisteredFrame, is_duplicate: bool) -> None:
        settings, estimate = self._settings, self.estimate
        x = estimate.x + settings.velocity_gain * self._velocity[0]
        y = estimate.y + settings.velocity_gain * self._velocity[1]
        lag = self._duplicates.get_lag(x, y, estimate) if is_duplicate else (0.0, 0.0)
        output = self._search(frame, (x, y), thermal_lag=lag)
        detection = self._decode(output)
        if self._machine.is_global or (settings.enable_redetection and self._has_contrast_drop(output)):
            is_detected = self._verify_candidate(output, detection)
        else:
            is_detected = detection.score >= settings.lost_threshold
        if is_detected:
            self._accept_detection(output, detection, allow_template_update=not is_duplicate)
            return
        self._machine.record_miss()
        self.estimate = estimate._replace(score=detection.score)
        if settings.enable_redetection and self._machine.state is TrackState.COASTING:
            self._search_proposal(frame, is_global=False)

    def _has_contrast_drop(self, output: SearchOutput) -> bool:
        """Return whether both streams have lost most of their contrast, as when the lenses are covered."""
        now, before = output.statistics, self._detected_statistics
        return (
            now.visible_std <= _CONTRAST_DROP_RATIO * before.visible_std
            and now.thermal_std <= _CONTRAST_DROP_RATIO * before.thermal_std
        )

    def _accept_detection(
        self, output: SearchOutput, detection: Detection, allow_template_update: bool
    ) -> None:
        settings, previous, frame_size = self._settings, self.estimate, output.request.frame.size
        rate = 1.0 if settings.size_rate >= 1 else settings.size_rate * detection.score
        # A box that absorbs a distractor changes its aspect ratio first.
        ratio = self._initial_aspect_ratio * max(detection.height, 1) / max(detection.width, 1)
        widening = ratio ** (settings.aspect_regularization / 2)
        x, width = _smooth_size(detection.x, detection.width * widening, previous.width, rate, frame_size[0])
        y, height = _smooth_size(
            detection.y, detection.height / widening, previous.height, rate, frame_size[1]
        )
        self.estimate = Detection(x, y, width, height, detection.score)
        if self._machine.miss_count:
            self._velocity = (0.0, 0.0)
        else:
            self._velocity = (
                (self._velocity[0] + x - previous.x) / 2,
                (self._velocity[1] + y - previous.y) / 2,
            )
        self._machine.record_detection()
        self._tile_index, self._detected_statistics = 0, output.statistics
        is_due = allow_template_update and 0 < settings.template_update_interval <= self._template_age
        if is_due and detection.score >= settings.template_update_threshold and not detection.has_distractor:
            self._update_template(output)
        elif settings.brightness_change_ratio and self._session.uses_thumbnail:
            change = (output.statistics.brightness + 8) / (self._template_brightness + 8)
            if max(change, 1 / change) >= settings.brightness_change_ratio:
                self._session.update_template(output, None)
                self._template_brightness = output.statistics.brightness
        self._template.agc.adapt_window()

    def _update_template(self, output: SearchOutput) -> None:
        """Store the crop of ``output`` as the dynamic template."""
        self._session.update_template(output, _to_crop_fractions(self.estimate, output.request.region))
        self._redetector.store_appearance(
            self._session.get_crops(output), self._template.boxes[1].astype(float)
        )
        self._template_age, self._template_brightness = 0, output.statistics.brightness

    def _verify_candidate(self, output: SearchOutput, detection: Detection) -> bool:
        """Return whether ``detection`` is good enough to end a search."""
        if detection.score < self._settings.redetection_threshold:
            return False
        box = _to_crop_fractions(detection, output.request.region)
        return not self._redetector.has_other_hue(self._session.get_crops(output), box)

    def _search_proposal(self, frame: RegisteredFrame, is_global: bool) -> None:
        view = self._redetector.select_view(self.estimate, self._session.crop_size, frame.size, is_global)
        crops = self._session.extract_crops(SearchRequest(frame, view, self._template))
        center = self._redetector.propose_center(crops, view, self.estimate)
        if center:
            self._search_candidate(frame, center, 1.0)

    def _search_candidate(self, frame: RegisteredFrame, center: Point, zoom: float) -> None:
        detection = self._decode(self._search(frame, center, zoom), use_window=False)
        # A target at the edge of a wide crop scores low, so this threshold is under the one to confirm.
        if detection.score >= (self._settings.lost_threshold + self._settings.redetection_threshold) / 2:
            self._candidate, self._confirmation_count = detection, 0

    def _confirm_candidate(self, frame: RegisteredFrame) -> None:
        assert self._candidate
        output = self._search(frame, self._candidate[:2])
        detection = self._decode(output)
        self._confirmation_count += 1
        self._candidate = detection if self._verify_candidate(output, detection) else None
        if self._candidate and self._confirmation_count >= self._settings.confirmations:
            self._candidate, self._template_age = None, 0
            self._accept_detection(output, detection, allow_template_update=False)
        else:
            self._machine.record_miss()


def _to_crop_fractions(detection: Detection, region: CropRegion) -> np.ndarray:
    """Return the center and size of ``detection`` as fractions of ``region``."""
    x, y, width, height = region
    center = (detection.x - x) / width + 0.5, (detection.y - y) / height + 0.5
    return np.array([*center, detection.width / width, detection.height / height])


def _smooth_size(
    center: float, length: float, previous: float, rate: float, extent: int
) -> Tuple[float, float]:
    """Clip one axis of a box to ``extent``; return its center, and its length moved by ``rate`` only."""
    low, high = min(max(center - length / 2, 0), extent), min(max(center + length / 2, 0), extent)
    return (low + high) / 2, min(max(previous + rate * (high - low - previous), _MIN_SIZE), extent)
