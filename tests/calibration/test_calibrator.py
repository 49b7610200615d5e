from contextlib import closing

import numpy as np
import pytest

from calibration.cache import list_cached_tensors, serialize_cache
from calibration.calibrator import create_entropy_calibrator
from runtime.backends.cuda import CudaResources, open_gpu
from runtime.backends.tensorrt_compat import open_tensorrt
from runtime.bundle import IMAGE, RESIDENT, Tensor
from runtime.errors import UserError
from tests.fakes.gpu import fake_gpu

TENSORS = {"image": Tensor((1, 3, 1, 2), IMAGE), "memory": Tensor((1, 6), RESIDENT)}
SAMPLES = [
    {"image": np.arange(n, n + 6, dtype=np.uint8).reshape(1, 2, 3), "memory": np.full((1, 6), -n, np.float32)}
    for n in (10, 20)
]


@pytest.fixture
def state():
    with fake_gpu("xavier") as state, open_gpu() as gpu, closing(CudaResources(gpu)) as resources:
        state.calibrator = lambda *arguments: create_entropy_calibrator(
            open_tensorrt().trt, resources, TENSORS, *arguments
        )
        yield state


def test_batches_follow_the_order_of_the_names_and_end_with_none(state):
    def read_batch(names):
        return [
            state.cuda.memory(address, 24).view(np.float32).tolist()
            for address in calibrator.get_batch(names)
        ]

    calibrator = state.calibrator(SAMPLES, None)
    assert read_batch(["image", "memory"]) == [[10, 13, 11, 14, 12, 15], [-10] * 6]
    assert read_batch(["memory", "image"]) == [[-20] * 6, [20, 23, 21, 24, 22, 25]]
    assert calibrator.get_batch(["image", "memory"]) is None


def test_callback_error_is_raised_after_the_build(state):
    calibrator = state.calibrator(SAMPLES, None)
    state.cuda.max_allocations = 0
    assert calibrator.get_batch(["image", "memory"]) is None
    with pytest.raises(UserError, match="out of memory"):
        calibrator.finish_build()


def test_no_batches_and_no_cache_is_an_error(state):
    with pytest.raises(UserError, match="CALIB"):
        state.calibrator([], None)


@pytest.mark.parametrize("machine, version", [("nano", 8201), ("xavier", 8502), ("orin", 100300)])
def test_ranges_become_a_cache_of_the_running_version(machine, version):
    with fake_gpu(machine):
        cache = serialize_cache({"onnx::Conv_1": [-1.0, 0.5]}, open_tensorrt().get_calibration_header())
    assert cache.decode() == f"TRT-{version}-EntropyCalibration2\nonnx::Conv_1: 3c010204\n"
    assert list_cached_tensors(cache) == {"onnx::Conv_1"}
