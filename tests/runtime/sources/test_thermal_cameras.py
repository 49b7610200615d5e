import numpy as np
import pytest

from runtime.errors import UserError
from runtime.sources.thermal_cameras import unpack_infiray, unpack_y16
from runtime.visualization.drawing import to_uint8


def generate_counts(rows, columns):
    return np.random.RandomState(0).randint(29000, 31000, (rows, columns)).astype("<u2")


@pytest.mark.parametrize("shape", [(60, 80), (120, 160), (256, 320), (512, 640)])
@pytest.mark.parametrize("header, footer", [(0, 0), (0, 2), (2, 0), (0, 3)])
def test_telemetry_rows_are_cut_from_either_end(shape, header, footer):
    scene = generate_counts(*shape)
    raw_frame = np.pad(scene, ((header, footer), (0, 0)), "constant", constant_values=14)
    for buffer in (
        raw_frame,
        raw_frame.view(np.uint8).reshape(1, -1),
        raw_frame.view(np.uint8).reshape(len(raw_frame), -1, 2),
    ):
        assert np.array_equal(unpack_y16(buffer), scene)


@pytest.mark.parametrize("shape", [(120, 160, 3), (120, 160), (240, 160), (1, 120 * 160)])
def test_eight_bit_frames_in_y16_mode_are_an_error(shape):
    with pytest.raises(UserError, match="16-bit Y16"):
        unpack_y16(np.zeros(shape, np.uint8))


@pytest.mark.parametrize("shape", [(384, 256, 2), (1, -1), (384, 512)])
def test_infiray_buffers_of_any_shape_give_the_same_temperatures(shape):
    lower = np.full((192, 256), round((36.6 + 273.15) * 64), "<u2")
    buffer = np.vstack([generate_counts(192, 256), lower]).view(np.uint8).reshape(shape)
    celsius = unpack_infiray(buffer) / 64 - 273.15
    assert celsius.shape == (192, 256) and np.allclose(celsius, 36.6, atol=0.01)


def test_unknown_infiray_frame_size_is_rejected():
    with pytest.raises(UserError, match="another model"):
        unpack_infiray(np.zeros((484, 512, 2), np.uint8))


def test_narrow_and_constant_counts_convert_to_uint8():
    converted = to_uint8(generate_counts(120, 160) // 100)
    assert converted.dtype == np.uint8 and (converted.min(), converted.max()) == (0, 255)
    assert np.ptp(to_uint8(np.full((120, 160), 8000, np.uint16))) == 0
