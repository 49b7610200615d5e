"""Every state transition, against a scripted session."""

import numpy as np
import pytest

from runtime.inference.frames import FrameRegistration
from runtime.inference.preprocess import CropStatistics
from runtime.settings import Settings
from runtime.tracking.state_machine import SearchMode, TrackStateMachine
from runtime.tracking.tracklet import Tracklet
from tests.runtime.tracking.scripted import ScriptedSession

FRAME = FrameRegistration(None).register(np.zeros((300, 400, 3), np.uint8), None)[0]
HOME, FAR = (80, 80, 40, 40), (330, 230, 40, 40)


class Scenario:
    def __init__(self, **settings):
        self.session = ScriptedSession()
        self.tracklet = Tracklet(self.session, Settings(**settings), FRAME, (60, 60, 40, 40))
        self.session.template_boxes.clear()

    def advance(self, frame_count, *objects):
        """Return the initial of the state after each frame."""
        self.session.objects, states = objects, ""
        for _ in range(frame_count):
            self.tracklet.update(FRAME)
            states += self.tracklet.get_result().state[0].upper()
        return states

    def advance_to_candidate(self, *objects):
        for _ in range(60):
            self.advance(1, *objects)
            if self.tracklet._candidate:
                return
        raise AssertionError("the sweep found no candidate")


def test_detections_keep_tracking_and_move_the_box():
    scenario = Scenario()
    assert scenario.advance(3, (90, 70, 40, 40, 0.9)) == "TTT"
    assert scenario.tracklet.get_result().box == pytest.approx((70, 50, 40, 40), abs=0.01)


def test_misses_coast_until_the_timeout_and_hold_the_box():
    scenario = Scenario(lost_timeout_frames=4)
    assert scenario.advance(6, (90, 70, 60, 60, 0.2)) == "CCCLLL"
    assert scenario.tracklet.get_result().box == (60, 60, 40, 40)
    assert not scenario.session.template_boxes


def test_a_timeout_of_one_frame_skips_coasting():
    assert Scenario(lost_timeout_frames=1).advance(2) == "LL"


def test_coasting_returns_to_tracking_at_the_lost_threshold():
    scenario = Scenario()
    assert scenario.advance(2) + scenario.advance(1, (*HOME, 0.36)) == "CCT"


def test_a_recent_loss_ends_at_the_last_position_at_the_lost_threshold():
    scenario = Scenario()
    assert scenario.advance(4) + scenario.advance(1, (*HOME, 0.4)) == "CCLLT"


def test_a_long_loss_needs_the_redetection_threshold():
    scenario = Scenario()
    scenario.advance(8)
    assert set(scenario.advance(20, (*HOME, 0.4))) == {"L"}
    assert scenario.advance(5, (*HOME, 0.9))[-1] == "T"


def test_a_distant_candidate_is_accepted_after_its_confirmations():
    scenario = Scenario(confirmations=3)
    scenario.advance_to_candidate((*FAR, 0.9))
    assert scenario.advance(3, (*FAR, 0.9)) == "LLT"
    assert scenario.tracklet.estimate[:2] == pytest.approx(FAR[:2], abs=0.01)


def test_a_candidate_whose_score_drops_is_rejected():
    scenario = Scenario()
    scenario.advance_to_candidate((*FAR, 0.9))
    assert scenario.advance(1, (*FAR, 0.9)) + scenario.advance(1, (*FAR, 0.5)) == "LL"
    assert scenario.tracklet._candidate is None


def test_without_redetection_only_the_last_position_is_searched():
    scenario = Scenario(enable_redetection=False)
    assert set(scenario.advance(40, (*FAR, 0.9))[2:]) == {"L"}
    assert {region[:2] for region in scenario.session.regions} == {HOME[:2]}


def test_a_contrast_drop_raises_the_threshold():
    scenario = Scenario()
    scenario.session.statistics = CropStatistics(100, 4, 3)
    assert scenario.advance(1, (*HOME, 0.4)) + scenario.advance(1, (*HOME, 0.9)) == "CT"


@pytest.mark.parametrize(
    ("objects", "update_count"),
    [([(*HOME, 0.9)], 2), ([(*HOME, 0.5)], 0), ([(*HOME, 0.9), (120, 80, 40, 40, 0.85)], 0)],
    ids=["confident", "low score", "distractor"],
)
def test_the_template_is_updated_only_from_confident_unambiguous_frames(objects, update_count):
    scenario = Scenario(template_update_interval=5)
    scenario.advance(12, *objects)
    assert len(scenario.session.template_boxes) == update_count


def test_a_brightness_change_encodes_the_same_templates_again():
    scenario = Scenario()
    scenario.session.statistics = CropStatistics(20, 40, 30)
    scenario.advance(3, (*HOME, 0.9))
    assert scenario.session.template_boxes == [None]


def test_search_modes_follow_the_schedule():
    machine, modes = TrackStateMachine(Settings()), ""
    for _ in range(12):
        modes += machine.get_search_mode(has_candidate=False).name[0]
        machine.record_miss()
    assert modes == "LLL" + "PLPL" + "PLPTP"
    assert machine.get_search_mode(has_candidate=True) is SearchMode.CANDIDATE
