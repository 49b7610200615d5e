import re

from examples.pan_tilt import compute_turn_angles
from runtime import Result
from runtime.sources import open_pair
from tests.runtime.clips import run_module


def test_pan_tilt_head_keeps_the_target_centered():
    """The car leaves the view of a static head."""
    process = run_module("examples.pan_tilt")
    assert float(re.search(r"stayed (\S+) pixels", process.stdout).group(1)) < 25


def test_head_turns_towards_the_box_unless_it_is_lost(pair_directory):
    class ScriptedTracker:
        results = [Result((300, 0, 20, 20), 1, False), Result((300, 0, 20, 20), 0, True)]

        def update(self, *_):
            return self.results.pop(0)

    (pan, tilt), lost_angles = compute_turn_angles(
        ScriptedTracker(), [next(iter(open_pair(pair_directory)))] * 2
    )
    assert pan > 0 > tilt and lost_angles == (0, 0)
