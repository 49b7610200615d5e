"""The behavior required of TensorRT and pycuda. Each test runs on the fake GPU, and on a real one.

Select with ``-k``: ``real`` or ``fake``; a model's name; ``fp16``, ``int8_ranges``, ``int8_calibrator`` or
``fp32``. Each selected model and variant costs one build, and ``int8_calibrator`` also needs ``fp16``.
``TRACKER_TEST_CACHE`` names a directory that keeps a real GPU's engines and timings between runs.
"""

import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from types import SimpleNamespace

import numpy as np
import pytest

from benchmarks.accuracy.metrics import score_sequences
from benchmarks.accuracy.one_pass import run_one_pass
from calibration.reference import load_reference, predict_reference
from engines.build import build
from engines.builder import build_engine
from engines.diagnose import describe_first_difference
from engines.profile import profile_layers
from engines.verify import TOLERANCES, measure_parity
from runtime import Tracker
from runtime.backends.cuda import CudaResources, open_gpu
from runtime.backends.engine_cache import PRECISIONS, read_failures
from runtime.backends.factory import open_backend, open_cache, resolve_backend
from runtime.backends.hwc_to_chw import HwcToChwKernel
from runtime.backends.tensorrt import TensorRTBackend
from runtime.backends.tensorrt_compat import open_tensorrt
from runtime.bundle import RESIDENT, SHIPPED, load_bundle
from runtime.cli.demo import write_demo
from runtime.errors import UserError
from runtime.sources import open_pair
from runtime.synthetic import PERIOD_FRAMES
from tests.fakes.gpu import fake_gpu

MODELS = sorted(path.parent.name for path in SHIPPED.glob("*/manifest.json"))
VARIANTS = ["fp16", "int8_ranges", "int8_calibrator", "fp32"]
NEEDS_GPU = pytest.mark.skipif(resolve_backend() != "tensorrt", reason="needs a GPU, TensorRT and pycuda")

each_launch_mode = pytest.mark.parametrize("cuda_graph", [True, False], ids=["cuda_graph", "enqueue"])


@pytest.fixture(autouse=True)
def private_cache():
    """Override the suite's per-test cache: ``device`` sets one for the module."""


@pytest.fixture(scope="module", params=["fake", pytest.param("real", marks=NEEDS_GPU)])
def device(request, tmp_path_factory):
    """``fake`` or ``real``. The fake is TensorRT 8.5, which has both binding APIs and the calibrator."""
    persistent_cache = os.environ.get("TRACKER_TEST_CACHE") if request.param == "real" else None
    with pytest.MonkeyPatch.context() as patch, ExitStack() as stack:
        patch.setenv("XDG_CACHE_HOME", os.path.abspath(persistent_cache or tmp_path_factory.mktemp("cache")))
        if request.param == "fake":
            stack.enter_context(fake_gpu("xavier"))
        yield request.param


@pytest.fixture(scope="module")
def calibration_directory(device, tmp_path_factory):
    """A real calibrator needs the whole synthetic sequence; the fake one ignores the values."""
    directory = tmp_path_factory.mktemp("calibration") / "pair"
    write_demo(directory, frames=PERIOD_FRAMES if device == "real" else 2, size=(320, 240))
    return directory


@pytest.fixture(scope="module")
def get_engines(calibration_directory):
    """A function that builds a model's variant once, and makes it the one that its precision loads."""
    results = {}

    def get_engines(model, variant):
        bundle, requested = load_bundle(model), variant[:4]
        cache = open_cache(bundle, "tensorrt")
        # Both INT8 variants are registered as "int8", so each also has a record under its own name.
        with suppress(UserError):
            cache.register(requested, cache.load(f"test_{variant}"))
        if (model, variant) not in results:
            calibration = calibration_directory if variant == "int8_calibrator" else None
            try:
                precision = build(bundle, requested, calibration)
            except UserError as error:
                results[model, variant] = error
                raise
            cache.register(f"test_{variant}", cache.load(requested))
            failures = read_failures(cache.get_failure_log(requested))
            results[model, variant] = SimpleNamespace(
                bundle=bundle, requested=requested, precision=precision, failures=failures
            )
        if isinstance(results[model, variant], UserError):
            pytest.skip("the build failed in an earlier test")
        return results[model, variant]

    return get_engines


@pytest.fixture(params=[f"{model}-{variant}" for model in MODELS for variant in VARIANTS])
def engines(request, get_engines):
    return get_engines(*request.param.rsplit("-", 1))


@pytest.fixture(params=[f"{model}-fp16" for model in MODELS])
def fp16_engines(request, get_engines):
    """For tests that do not depend on the precision."""
    return get_engines(*request.param.rsplit("-", 1))


@pytest.fixture(params=["by_index", "by_name"])
def binding_api(request, device, monkeypatch):
    api, named = open_tensorrt(), request.param == "by_name"
    if not hasattr(api.trt.IExecutionContext, "execute_async_v3" if named else "execute_async_v2"):
        pytest.skip(f"this TensorRT cannot bind {request.param}")
    monkeypatch.setattr(api, "binds_by_name", named)


def open_engines(engines, cuda_graph=True):
    return open_backend(engines.bundle, "tensorrt", engines.requested, cuda_graph=cuda_graph)


def compute_success(engines, pair, backend="tensorrt"):
    precision = engines.requested if backend == "tensorrt" else None
    with Tracker(engines.bundle.model, backend, precision) as tracker:
        return score_sequences([run_one_pass(tracker, pair)], [pair.truths()])["sr"]


def test_build_gives_the_lowest_supported_precision(engines):
    with open_gpu() as gpu:
        allowed = PRECISIONS[: PRECISIONS.index(engines.requested) + 1]
        supported = [precision for precision in allowed if open_tensorrt().supports_precision(gpu, precision)]
    assert engines.precision == supported[-1], engines.failures


@each_launch_mode
def test_outputs_match_the_reference_from_another_thread(engines, binding_api, cuda_graph):
    reference = load_reference(engines.bundle.directory)
    with open_engines(engines, cuda_graph) as backend, ThreadPoolExecutor(1) as pool:
        assert (backend.precision, backend.cuda_graph) == (engines.precision, cuda_graph)
        metrics = pool.submit(measure_parity, backend, reference).result()
        assert metrics.is_within(TOLERANCES[engines.precision]), describe_first_difference(
            engines.bundle, backend, reference
        )


def test_tracker_follows_the_synthetic_target(engines, pair_directory):
    assert compute_success(engines, open_pair(pair_directory)) > 50


def test_success_on_recorded_footage_is_within_two_points_of_the_cpu(device, engines, real_data):
    if device == "fake":
        pytest.skip("the fake GPU computes with ONNX Runtime")
    pytest.importorskip("onnxruntime")
    pair = open_pair(real_data / "val/rgbt/Quarreling")
    assert compute_success(engines, pair) >= compute_success(engines, pair, "onnxruntime") - 2


def test_concurrent_open_and_close_keep_every_cuda_graph(fp16_engines):
    """The pattern of ``make eval --jobs 8``."""
    reference = load_reference(fp16_engines.bundle.directory)

    def predict_first_frame(_):
        with open_engines(fp16_engines) as backend:
            assert backend.cuda_graph
            return next(predict_reference(backend, reference))

    expected = predict_first_frame(None)
    with ThreadPoolExecutor(8) as pool:
        for prediction in pool.map(predict_first_frame, range(12)):
            np.testing.assert_allclose(prediction, expected, atol=1e-3)


def test_resident_tensors_start_at_zero_and_round_trip(fp16_engines):
    bundle = fp16_engines.bundle
    source, target = [
        name for name in bundle.graphs["template"].inputs if bundle.tensors[name].kind == RESIDENT
    ][:2]
    value = np.random.RandomState(0).rand(*bundle.tensors[source].shape).astype(np.float32)
    with open_engines(fp16_engines) as backend:
        assert not backend.read(source).any()
        backend.write(source, value)
        backend.copy(source, target)
        np.testing.assert_array_equal(backend.read(target), value)


def test_invalid_engines_ask_for_a_rebuild(fp16_engines, binding_api, tmp_path):
    bundle = fp16_engines.bundle
    files = open_cache(bundle, "tensorrt").load("fp16").files
    (tmp_path / "invalid").write_bytes(bytes(1000))
    for search_path in (tmp_path / "invalid", files["template"]):
        with pytest.raises(UserError, match="cannot load the engine.*make engine"):
            TensorRTBackend(bundle, "fp16", dict(files, search=search_path))


def test_profiler_reports_layer_times(fp16_engines):
    assert sum(milliseconds for _, milliseconds in profile_layers(fp16_engines.bundle, "fp16")) > 0


@pytest.mark.parametrize("shape", [(1, 3, 17, 31), (1, 1, 16, 16)])
def test_kernel_converts_hwc_bytes_to_chw_floats(device, shape):
    image = np.random.RandomState(0).randint(0, 256, (*shape[2:], shape[1])).astype(np.uint8)
    with open_gpu() as gpu, closing(CudaResources(gpu)) as resources:
        source, target = resources.allocate(image.size), resources.allocate(4 * image.size)
        resources.upload(source, image)
        kernel = HwcToChwKernel(resources)
        kernel.create_launcher(source, target, shape)()
        converted = resources.download(target, np.empty(shape, np.float32))
    np.testing.assert_array_equal(converted[0], image.transpose(2, 0, 1))


def test_failed_allocation_leaves_the_context_usable(device):
    with pytest.raises(UserError, match="out of memory"), open_gpu() as gpu, closing(
        CudaResources(gpu)
    ) as resources:
        resources.allocate(1 << 42)
    assert open_gpu().is_usable()


def test_parser_rejects_invalid_onnx(device, tmp_path):
    with pytest.raises(UserError, match="cannot parse the search graph"), open_gpu():
        build_engine(open_tensorrt(), "search", b"not a graph", "fp32", tmp_path / "timings")
