import numpy as np
import pytest

from benchmarks.accuracy.metrics import score_sequences
from runtime.errors import UserError

BOX = [10.0, 10.0, 20.0, 20.0]
FAR = [200.0, 200.0, 20.0, 20.0]
PERFECT = 100 * 20 / 21


def score_sequence(results, *truths, dataset="folder"):
    return score_sequences([np.array(results)], [[np.array(truth) for truth in truths]], dataset)


def test_perfect_tracker_misses_only_the_last_threshold():
    boxes = np.random.RandomState(0).uniform(1, 300, (200, 4))
    assert score_sequence(boxes, boxes) == pytest.approx({"pr": 100, "sr": PERFECT})
    assert score_sequence(boxes, boxes, dataset="gtot")["sr"] == pytest.approx(97.5)


def test_directories_take_the_better_truth_on_each_frame_and_do_not_round():
    assert score_sequence([BOX, FAR], [BOX, BOX], [FAR, FAR])["sr"] == pytest.approx(PERFECT)
    assert score_sequence([[0.4, 0, 2, 2]], [[0, 0, 2, 2]])["sr"] == pytest.approx(100 * 14 / 21)


def test_gtot_pools_frames_and_the_others_average_sequences():
    results, truths = [np.array([BOX]), np.array([FAR] * 3)], [[np.array([BOX])], [np.array([BOX] * 3)]]
    assert score_sequences(results, truths, "gtot")["pr"] == 25
    assert score_sequences(results, truths, "rgbt234")["pr"] == 50


@pytest.mark.parametrize(
    "dataset, shift, pr", [("gtot", 4, 100), ("gtot", 5, 0), ("rgbt234", 20, 100), ("rgbt234", 21, 0)]
)
def test_precision_threshold_of_each_protocol(dataset, shift, pr):
    assert score_sequence([np.add(BOX, [shift, 0, 0, 0])], [BOX], dataset=dataset)["pr"] == pr


@pytest.mark.parametrize("dataset, pr", [("rgbt210", 100), ("lasher", 100), ("rgbt234", 50), ("folder", 50)])
def test_first_box_is_replaced_only_where_the_protocol_requires(dataset, pr):
    assert score_sequence([FAR, BOX], [BOX, BOX], dataset=dataset)["pr"] == pr


def test_lasher_repairs_surplus_rows_empty_boxes_and_invalid_truths():
    scores = score_sequence([BOX, [0, 0, 0, 0], FAR, FAR], [BOX, BOX, [0, 10, 20, 20]], dataset="lasher")
    assert scores == pytest.approx({"pr": 100, "npr": 100, "sr": PERFECT * 2 / 3})


def test_nan_is_a_miss_and_does_not_hide_the_other_truth():
    nan = [np.nan] * 4
    assert score_sequence([BOX, nan], [BOX, BOX]) == pytest.approx({"pr": 50, "sr": PERFECT / 2})
    assert score_sequence([BOX], [nan], [BOX]) == pytest.approx({"pr": 100, "sr": PERFECT})


def test_unequal_lengths_are_rejected():
    with pytest.raises(UserError, match="1 result rows for 2"):
        score_sequence([BOX], [BOX, BOX])
