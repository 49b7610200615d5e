"""Minimum success of the shipped weights on real footage: the model card's, less one lost track."""

import pytest

from benchmarks.accuracy.metrics import score_sequences
from benchmarks.accuracy.one_pass import run_one_pass
from runtime import Tracker
from runtime.sources import find_pairs, open_pair


@pytest.mark.parametrize(
    ("model", "directory", "min_success"),
    [
        ("dusiamie", "rgbt/Quarreling", 75),
        ("dusiamie", "rgbt", 56),
        ("dusiamie", "rgb", 59),
        ("ddfnet-lite", "rgbt", 50),
    ],
)
def test_success_on_real_footage(real_data, model, directory, min_success):
    pairs = [open_pair(path) for path in find_pairs(real_data / "val" / directory)]
    with Tracker(model, "onnxruntime") as tracker:
        results = [run_one_pass(tracker, pair) for pair in pairs]
    assert score_sequences(results, [pair.truths() for pair in pairs])["sr"] >= min_success
