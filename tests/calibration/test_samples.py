import shutil

import pytest

from calibration import samples
from runtime.backends.factory import open_backend
from runtime.bundle import load_bundle
from runtime.cli.demo import write_demo
from runtime.errors import UserError

pytest.importorskip("onnxruntime")
BUNDLE = load_bundle("dusiamie")


def record_samples(directory):
    with open_backend(BUNDLE, "onnxruntime") as backend:
        return samples.record_pairs(backend, BUNDLE, samples.select_pairs(directory))


@pytest.mark.parametrize("sequences", [1, 2, 7])
def test_sample_count_is_bounded_for_any_number_of_sequences(
    sequences, pair_directory, tmp_path, monkeypatch
):
    monkeypatch.setattr(samples, "SAMPLE_COUNT", 4)
    for index in range(sequences):
        shutil.copytree(str(pair_directory), str(tmp_path / f"flight {index}"))
    assert len(record_samples(tmp_path)) == 4


def test_single_frame_sequence_is_rejected(tmp_path):
    write_demo(tmp_path / "pair", frames=1, size=(320, 240))
    with pytest.raises(UserError, match="longer sequences"):
        record_samples(tmp_path)
