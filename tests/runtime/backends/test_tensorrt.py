import gc
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor, wait

import numpy as np
import pytest

from calibration.reference import load_reference, predict_reference
from runtime import Tracker
from runtime.backends.cuda import open_gpu
from runtime.backends.factory import open_backend, open_cache
from runtime.backends.hwc_to_chw import PTX
from runtime.backends.tensorrt import TensorRTBackend
from runtime.bundle import load_bundle
from runtime.errors import UserError
from runtime.synthetic import render_sequence
from tests.fakes.gpu import clear_library_caches, fake_gpu, fake_gpu_with_engines

BUNDLE = load_bundle("dusiamie")
REFERENCE = load_reference(BUNDLE.directory)


@pytest.fixture
def nano():
    with fake_gpu_with_engines("nano", BUNDLE) as state:
        yield state


def assert_matches_reference(backend):
    np.testing.assert_allclose(
        list(predict_reference(backend, REFERENCE)), REFERENCE["prediction"], atol=1e-3
    )


def record_search_calls(state, backend):
    state.cuda.calls.clear()
    backend.run("search")
    return list(state.cuda.calls)


@pytest.mark.parametrize("machine", ["nano-8.0", "nano", "xavier", "orin", "desktop"])
def test_every_generation_runs_with_and_without_a_cuda_graph(machine):
    with fake_gpu_with_engines(machine, BUNDLE, "fp32"):
        for use_graph in (True, False):
            with open_backend(BUNDLE, cuda_graph=use_graph) as backend:
                assert (backend.name, backend.precision, backend.cuda_graph) == (
                    "tensorrt",
                    "fp32",
                    use_graph,
                )
                assert_matches_reference(backend)


def test_frame_is_one_launch_and_allocates_nothing(nano):
    with open_backend(BUNDLE) as backend:
        before = nano.cuda.allocations
        assert record_search_calls(nano, backend) == ["graph"]
        assert nano.cuda.allocations == before


def test_resident_tensors_stay_on_the_device(nano):
    with open_backend(BUNDLE, cuda_graph=False) as backend:
        assert record_search_calls(nano, backend) == ["upload", "kernel", "kernel", "engine", "download"]
        nano.cuda.calls.clear()
        backend.copy("features", "first")
        backend.run("template")
        assert "download" not in nano.cuda.calls


@pytest.mark.parametrize(
    "inject_fault",
    [
        lambda state: setattr(state, "fails_enqueue", lambda capturing: capturing),
        lambda state: state.driver.failing.add("begin"),
        lambda state: state.driver.failing.add("instantiate"),
        lambda state: state.driver.failing.add("launch"),
        lambda state: state.driver.invalidating.add("engine"),
        lambda state: state.driver.dropped.add("engine"),
        lambda state: state.driver.dropped.add("kernel"),
    ],
    ids=["false enqueue", "begin", "instantiate", "launch", "end", "stale outputs", "stale pixels"],
)
def test_failed_cuda_graph_falls_back_to_individual_launches(nano, inject_fault, capsys):
    inject_fault(nano)
    with open_backend(BUNDLE) as backend:
        assert not backend.cuda_graph
        assert_matches_reference(backend)
    assert "launched individually" in capsys.readouterr().err


def test_copies_that_cannot_be_captured_stay_outside_the_cuda_graph(nano):
    nano.driver.invalidating.add("upload")
    with open_backend(BUNDLE) as backend:
        assert record_search_calls(nano, backend) == ["upload", "graph", "download"]
        assert_matches_reference(backend)


def test_backends_share_one_context_and_work_from_another_thread(nano):
    with ThreadPoolExecutor(1) as pool, open_backend(BUNDLE) as first:
        second = pool.submit(open_backend, BUNDLE).result()
        pool.submit(assert_matches_reference, first).result()
        assert_matches_reference(second)
        second.close()
    assert nano.cuda.retained == 1


@pytest.mark.parametrize("operation", ["open", "close"])
def test_open_and_close_wait_for_a_capture_in_another_thread(nano, operation):
    futures = []

    def start_operation(capturing):
        if capturing and not futures:
            futures.append(pool.submit(other.close if operation == "close" else open_and_close))
            wait(futures, timeout=1)

    def open_and_close():
        open_backend(BUNDLE, cuda_graph=False).close()

    with open_backend(BUNDLE) as other, ThreadPoolExecutor(1) as pool:
        nano.fails_enqueue = start_operation
        with open_backend(BUNDLE) as backend:
            futures[0].result()
            assert record_search_calls(nano, backend) == ["graph"]


@pytest.mark.parametrize("error", [RuntimeError, KeyboardInterrupt])
@pytest.mark.parametrize("during_capture", [False, True])
def test_exception_during_open_frees_gpu_resources(nano, error, during_capture):
    def raise_error(capturing):
        if capturing == during_capture:
            raise error

    nano.fails_enqueue = raise_error
    with pytest.raises(error):
        open_backend(BUNDLE)
    assert not (nano.cuda.stack or nano.cuda.blocks)


def test_failed_enqueue_raises_instead_of_returning_stale_outputs(nano):
    with open_backend(BUNDLE, cuda_graph=False) as backend:
        nano.fails_enqueue = lambda capturing: True
        with pytest.raises(UserError, match="failed to enqueue"):
            backend.run("search")
        assert not nano.cuda.stack


def test_leaked_context_push_is_popped_at_exit(monkeypatch):
    hooks = []
    monkeypatch.setattr("runtime.backends.cuda.atexit.register", hooks.append)
    with fake_gpu("nano") as state:
        open_gpu().__enter__()
        hooks[0]()
        assert not state.cuda.stack


def test_out_of_memory_raises_user_error(nano):
    nano.cuda.max_allocations = nano.cuda.allocations + 3
    with pytest.raises(UserError, match="out of memory.*close other programs"):
        open_backend(BUNDLE)


def test_unreferenced_backend_is_freed_and_close_is_idempotent(nano):
    open_backend(BUNDLE)
    gc.collect()
    assert not nano.cuda.blocks
    backend = open_backend(BUNDLE)
    backend.close()
    backend.close()
    with pytest.raises(KeyError):
        backend.run("search")


def test_truncated_engine_requires_a_rebuild(nano):
    path = open_cache(BUNDLE, "tensorrt").load("fp16").files["search"]
    path.write_bytes(path.read_bytes()[:1000])
    with pytest.raises(UserError, match="truncated.*make engine MODEL=dusiamie PRECISION=fp16"):
        open_backend(BUNDLE)


def test_engine_of_another_version_or_gpu_is_not_loaded(nano):
    files = open_cache(BUNDLE, "tensorrt").load("fp16").files
    for machine in ("nano-8.0", "xavier"):
        with fake_gpu(machine):
            with pytest.raises(UserError, match="no engine of dusiamie is built for TensorRT.*make engine"):
                open_backend(BUNDLE)
            with pytest.raises(UserError, match="deserialize_cuda_engine failed.*make engine"):
                TensorRTBackend(BUNDLE, "fp16", files)
    clear_library_caches()
    with pytest.raises(UserError, match="differ from expected"):
        TensorRTBackend(BUNDLE, "fp16", dict(files, search=files["template"]))


def test_boxes_match_the_cpu_backend(nano):
    frames = list(render_sequence(6, size=(320, 240)))
    boxes = []
    for backend in ("tensorrt", "onnxruntime"):
        with Tracker(backend=backend) as tracker:
            for start in (0, 3):
                tracker.init(*frames[start])
                boxes += [tracker.update(*frame[:2]).box for frame in frames[start + 1 : start + 3]]
    np.testing.assert_allclose(boxes[:4], boxes[4:], atol=0.1)
    assert len(nano.builds) == 2


@pytest.mark.skipif(not shutil.which("ptxas"), reason="needs the CUDA toolkit's ptxas")
def test_kernel_assembles(tmp_path):
    (tmp_path / "kernel.ptx").write_bytes(PTX)
    subprocess.run(["ptxas", "--warning-as-error", "kernel.ptx"], cwd=str(tmp_path), check=True)
    assert (tmp_path / "elf.o").stat().st_size
