import numpy as np

from runtime.sinks.gate_chart import MAX_POINTS, GateChartSink
from runtime.sources import read_image


def test_long_run_is_averaged_into_a_bounded_number_of_points(tmp_path):
    frame_count = 5 * MAX_POINTS + 3
    gates = (np.full((1, 2, 7), index / frame_count) for index in range(frame_count))
    sink = GateChartSink(tmp_path / "gates.png", ["a", "ab", "abcdefg"], lambda: next(gates))
    for _ in range(frame_count):
        sink.write(None, None)
    sink.close()
    means = sink.compute_means()[:, 0, 0, 0]
    assert MAX_POINTS / 2 <= len(means) <= MAX_POINTS
    assert np.allclose(means, np.linspace(0, 1, len(means)), atol=0.005)
    assert read_image(tmp_path / "gates.png").any()
