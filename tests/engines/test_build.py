import shutil
import signal
import subprocess
import sys

import numpy as np
import pytest

from benchmarks.accuracy.metrics import score_sequences
from benchmarks.accuracy.one_pass import run_one_pass
from calibration import samples
from engines import build as build_module
from engines.build import build
from engines.profile import profile_layers
from runtime import Tracker
from runtime.backends.factory import open_backend, open_cache
from runtime.bundle import load_bundle
from runtime.cli.demo import write_demo
from runtime.errors import UserError
from runtime.sources import find_pairs, open_pair
from runtime.utils.files import get_cache_directory
from tests.fakes.gpu import fake_gpu, fake_gpu_with_engines

BUNDLE = load_bundle("dusiamie")
SEARCH = BUNDLE.graphs["search"]


def get_running_precision(precision=None, backend="auto"):
    with open_backend(BUNDLE, backend, precision) as opened:
        return opened.precision


def list_cached_files():
    return [path for path in get_cache_directory().glob("engines/*/*") if path.suffix != ".cache"]


@pytest.fixture
def bundle_copy(tmp_path):
    return load_bundle(str(shutil.copytree(str(BUNDLE.directory), str(tmp_path / "bundle"))))


@pytest.fixture
def few_samples(monkeypatch):
    monkeypatch.setattr(samples, "SAMPLE_COUNT", 2)


@pytest.mark.parametrize("machine", ["nano-8.0", "nano", "xavier", "orin"])
def test_fp16_build_uses_minimal_tactics_and_workspace(machine):
    with fake_gpu(machine) as state:
        assert build(BUNDLE, "fp16") == get_running_precision() == "fp16"
    for fake_build in state.builds:
        assert fake_build.flags - {"TF32"} == {"FP16"} and fake_build.workspace <= 256 << 20
        assert not fake_build.tactics & {"CUBLAS", "CUBLAS_LT", "CUDNN"}
    assert [fake_build.timings for fake_build in state.builds] == [b"", b"timings"]


def test_fp32_is_not_tf32():
    with fake_gpu_with_engines("orin", BUNDLE, "fp32") as state:
        assert [fake_build.flags for fake_build in state.builds] == [set(), set()]


@pytest.mark.parametrize("machine", ["nano", "typed-without-int8"])
def test_int8_without_hardware_support_builds_fp16_with_a_warning(machine, capsys):
    with fake_gpu(machine) as state:
        assert (
            build(BUNDLE, "int8")
            == get_running_precision()
            == get_running_precision("int8")
            == get_running_precision("fp16")
            == "fp16"
        )
    assert not any("INT8" in fake_build.flags or fake_build.quantized for fake_build in state.builds)
    assert "NVIDIA Tegra X1 has no int8 arithmetic, so fp16 is built" in capsys.readouterr().err


@pytest.mark.parametrize("machine", ["xavier-8.0", "xavier", "orin"])
def test_int8_needs_no_data(machine, capsys):
    with fake_gpu(machine) as state:
        assert build(BUNDLE, "int8") == get_running_precision() == "int8"
    assert state.builds[-1].flags >= {"INT8", "FP16"} and state.builds[-1].batches == []
    assert "INT8 ranges cover" in capsys.readouterr().err


def test_strongly_typed_tensorrt_gets_graphs_that_carry_the_precision():
    with fake_gpu("desktop") as state:
        assert build(BUNDLE, "fp16") == "fp16"
        assert len(state.builds[-1].model) < 0.6 * SEARCH.path.stat().st_size
        assert build(BUNDLE, "int8") == get_running_precision() == "int8"
        assert state.builds[-1].quantized


def test_last_build_is_the_default_and_a_repeat_builds_nothing():
    with fake_gpu_with_engines("xavier", BUNDLE) as state:
        build(BUNDLE, "fp32", make_default=False)
        assert get_running_precision() == "fp16"
        build(BUNDLE, "fp32")
        assert get_running_precision() == "fp32" and len(state.builds) == 4


def test_cached_engine_that_fails_to_load_is_rebuilt():
    with fake_gpu_with_engines("nano", BUNDLE) as state:
        state.min_builds_to_load = 4
        build(BUNDLE, "fp16")
        assert get_running_precision() == "fp16" and len(state.builds) == 4


def test_calibration_feeds_recorded_inputs_and_is_redone_only_when_they_change(
    few_samples, pair_directory, tmp_path, monkeypatch
):
    def rebuild_batches(calib):
        for path in open_cache(BUNDLE, "tensorrt").directory.glob("int8.json"):
            path.unlink()
        assert build(BUNDLE, "int8", calib) == "int8"
        return state.builds[-1].batches

    write_demo(tmp_path / "other", frames=11, size=(400, 240))
    with fake_gpu("xavier") as state:
        batches = rebuild_batches(pair_directory)
        assert len(batches) == 2 and set(batches[0]) == set(SEARCH.inputs)
        assert all(value.any() for value in batches[0].values())
        assert not np.array_equal(batches[0]["visible"], batches[1]["visible"])
        assert set(state.builds[-1].pinned.values()) == {"float16"}
        assert not rebuild_batches(pair_directory)
        assert rebuild_batches(tmp_path / "other")
        monkeypatch.setattr(samples, "FRAMES_PER_SAMPLE", 4)
        assert rebuild_batches(pair_directory)
        count = len(state.builds)
        build(BUNDLE, "int8")
        assert len(state.builds) > count, "the bundle's own ranges are another calibration"


@pytest.mark.parametrize(
    "machine, flag", [("xavier-8.0", "STRICT_TYPES"), ("orin", "PREFER_PRECISION_CONSTRAINTS")]
)
def test_int8_that_fails_is_rebuilt_with_sensitive_layers_in_fp16(machine, flag):
    with fake_gpu(machine) as state:
        state.score_error = lambda fake_build: 0.5 * ("INT8" in fake_build.flags and not fake_build.pinned)
        assert build(BUNDLE, "int8") == "int8"
    last = state.builds[-1]
    assert len(state.builds) == 3 and flag in last.flags and set(last.pinned.values()) == {"float16"}
    assert set(last.pinned) <= set(SEARCH.sensitive["int8"])


def test_fp16_sensitive_layers_are_constrained_to_fp32():
    nodes = [name for name in SEARCH.sensitive["int8"] if name.endswith("Conv")]
    search = SEARCH._replace(sensitive={"fp16": nodes, "int8": []})
    with fake_gpu_with_engines("nano", BUNDLE._replace(graphs=dict(BUNDLE.graphs, search=search))) as state:
        assert nodes and state.builds[-1].pinned == dict.fromkeys(nodes, "float32")


def test_interrupted_build_leaves_the_cache_unchanged():
    def interrupt(capturing):
        raise KeyboardInterrupt

    with fake_gpu_with_engines("nano", BUNDLE) as state:
        before = list_cached_files()
        state.fails_enqueue = interrupt
        with pytest.raises(KeyboardInterrupt):
            build(BUNDLE, "fp32")
    assert list_cached_files() == before


def test_sigint_has_its_default_action_during_a_build():
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    handlers = []
    with fake_gpu("nano") as state:
        state.fails = lambda fake_build: handlers.append(signal.getsignal(signal.SIGINT))
        build(BUNDLE, "fp16")
    assert signal.signal(signal.SIGINT, previous) is signal.default_int_handler
    assert set(handlers) == {signal.SIG_DFL}


def test_low_memory_warns_and_an_invalid_timing_cache_is_discarded(tmp_path, monkeypatch, capsys):
    (tmp_path / "meminfo").write_text("MemTotal: 4059240 kB\nMemAvailable:  614400 kB\n")
    monkeypatch.setattr(build_module, "MEMINFO", tmp_path / "meminfo")
    with fake_gpu_with_engines("nano", BUNDLE) as state:
        open_cache(BUNDLE, "tensorrt").timing_cache_path.write_bytes(b"tim")
        build(BUNDLE, "fp32")
    assert state.builds[2].timings == b""
    assert "only 600 MB" in capsys.readouterr().err


@pytest.mark.parametrize("name", ["search.onnx", "template.onnx", "reference.npz", "ranges.json"])
@pytest.mark.parametrize(
    "corrupt", [lambda path: path.unlink(), lambda path: path.write_bytes(path.read_bytes()[:99])]
)
def test_corrupt_bundle_is_named_in_the_error(bundle_copy, name, corrupt):
    corrupt(bundle_copy.directory / name)
    with fake_gpu("xavier"), pytest.raises(UserError, match=f"{name} is missing or damaged"):
        build(bundle_copy, "int8")


def test_missing_calibration_directory_stops_before_any_build(tmp_path):
    with fake_gpu("xavier") as state, pytest.raises(UserError, match="not a directory"):
        build(BUNDLE, "int8", tmp_path / "absent")
    assert not state.builds


def test_int8_on_the_cpu_runs_integer_convolutions():
    pytest.importorskip("onnx")
    assert (
        build(BUNDLE, "int8", backend="onnxruntime") == get_running_precision("int8", "onnxruntime") == "int8"
    )
    assert get_running_precision(None, "onnxruntime") == "fp32"
    assert any("Quantize" in name for name, _ in profile_layers(BUNDLE, "int8", "onnxruntime"))


def test_int8_on_the_cpu_that_fails_verification_is_rejected(monkeypatch):
    pytest.importorskip("onnx")
    monkeypatch.setitem(build_module.TOLERANCES, "int8", build_module.ParityMetrics(1, 0))
    with pytest.raises(UserError, match="int8 failed verification.*score error.*CALIB"):
        build(BUNDLE, "int8", backend="onnxruntime")
    assert [path.name for path in list_cached_files()] == ["int8.failures"]


def test_int8_on_the_cpu_without_onnx_gives_a_one_line_error(monkeypatch):
    monkeypatch.setitem(sys.modules, "onnx", None)
    with pytest.raises(UserError, match="pip install onnx"):
        build(BUNDLE, "int8", backend="onnxruntime")


def test_command_reports_the_cpu_fallback_without_a_gpu(monkeypatch, capsys):
    from engines.cli import main

    monkeypatch.setattr(sys, "argv", ["engines"])
    monkeypatch.setattr(build_module, "has_gpu", lambda: False)
    monkeypatch.setattr("runtime.backends.factory.is_jetson", lambda: False)
    with fake_gpu("no-gpu"):
        main()
    stderr = capsys.readouterr().err
    assert (
        "no NVIDIA GPU" in stderr and "no fp16 arithmetic" in stderr and stderr.endswith("--precision fp32\n")
    )


@pytest.mark.parametrize("option", ["--precision=int4", "--model=absent", "--backend=cuda", "--calib=absent"])
def test_command_reports_invalid_input_in_one_line(option):
    process = subprocess.run([sys.executable, "-m", "engines", option], stderr=subprocess.PIPE)
    assert (
        process.returncode == 1 and process.stderr.startswith(b"error: ") and process.stderr.count(b"\n") == 1
    )


def test_int8_on_the_cpu_is_within_three_points_of_fp32_on_real_footage(real_data):
    pytest.importorskip("onnx")
    build(BUNDLE, "int8", backend="onnxruntime")
    pairs = [open_pair(directory) for directory in find_pairs(real_data / "val/rgbt")]

    def measure_success(precision):
        with Tracker(backend="onnxruntime", precision=precision, threads=1) as tracker:
            assert tracker.backend.precision == precision
            results = [run_one_pass(tracker, pair) for pair in pairs]
        return score_sequences(results, [pair.truths() for pair in pairs])["sr"]

    assert measure_success("int8") >= measure_success("fp32") - 3
