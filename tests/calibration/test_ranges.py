import numpy as np
import pytest

pytest.importorskip("onnx")

from calibration.ranges import _compute_entropy_range


def test_outlier_is_clipped_and_relu_zeros_do_not_lower_the_range():
    values = np.random.default_rng(0).normal(size=100_000).astype(np.float32).clip(0)
    assert _compute_entropy_range(values)[0] == 0 and _compute_entropy_range(values)[1] > 3
    assert 4 < _compute_entropy_range(np.append(values, np.float32(40)))[1] < 25


def test_all_zero_tensor_gets_a_positive_scale():
    assert _compute_entropy_range(np.zeros(8, np.float32)) == [0, 1]
