import pickle

import numpy as np
import pytest

from runtime.pipeline.statistics import LatencyHistogram


def test_percentiles_are_within_one_percent_in_constant_memory():
    seconds = np.random.RandomState(0).lognormal(-5, 0.5, 5000)
    latency, sizes = LatencyHistogram(), []
    for _ in range(10):
        for value in seconds.tolist():
            latency.add(value)
        sizes.append(len(pickle.dumps(latency)))
    for percentile in (50, 99):
        assert latency.get_percentile_ms(percentile) == pytest.approx(
            1000 * np.percentile(seconds, percentile), 0.01
        )
    assert sizes[-1] < 1.1 * sizes[0]
