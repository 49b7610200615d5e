"""Each fallback step after a failed build or verification, on the fake GPU."""

import os
import sys

import numpy as np
import pytest

from calibration.reference import load_reference
from engines.build import build
from engines.diagnose import describe_first_difference
from runtime.backends.engine_cache import list_failures
from runtime.backends.factory import open_backend, open_cache
from runtime.bundle import IMAGE, load_bundle
from runtime.cli import doctor
from runtime.errors import UserError
from runtime.utils.files import get_cache_directory
from tests.fakes.gpu import fake_gpu

BUNDLE = load_bundle("dusiamie")
OUTPUTS = [(graph, name) for graph in BUNDLE.graphs for name in BUNDLE.graphs[graph].outputs]
FP16_ATTEMPTS = [
    "fp16 with default options",
    "fp16 with tactics from cuBLAS",
    "fp16 with tactics from cuBLAS and cuDNN",
    "fp16 with tactics from cuBLAS and cuDNN, no timing cache",
]


def inject_failure(state, failure_mode, predicate):
    """Make the builds that satisfy ``predicate`` return no engine, or an engine with wrong scores."""
    if failure_mode == "build":
        state.fails = predicate
    else:
        state.score_error = lambda fake_build: 0.5 * predicate(fake_build)


def get_failed_attempts():
    return [failure.attempt for failure in list_failures()]


def get_running_precision(precision=None):
    with open_backend(BUNDLE, "tensorrt", precision) as backend:
        return backend.precision


@pytest.mark.parametrize(
    "failure_mode, library, tactics, failure_count",
    [("verification", "CUBLAS", {"CUBLAS"}, 1), ("build", "CUDNN", {"CUBLAS", "CUBLAS_LT", "CUDNN"}, 2)],
)
def test_tactic_sources_are_added_one_at_a_time(failure_mode, library, tactics, failure_count, capsys):
    with fake_gpu("nano") as state:
        inject_failure(state, failure_mode, lambda fake_build: library not in fake_build.tactics)
        assert build(BUNDLE, "fp16") == "fp16"
    assert state.builds[-1].tactics == tactics
    assert get_failed_attempts() == FP16_ATTEMPTS[:failure_count]
    assert f"trying {FP16_ATTEMPTS[failure_count]}\n" in capsys.readouterr().err


@pytest.mark.parametrize(
    "failure_mode, machine, failure_count", [("build", "nano", 3), ("verification", "desktop", 1)]
)
def test_timing_cache_is_disabled_last_and_then_deleted(failure_mode, machine, failure_count, capsys):
    with fake_gpu(machine) as state:
        inject_failure(state, failure_mode, lambda fake_build: fake_build.timings is not None)
        assert build(BUNDLE, "fp32") == "fp32"
        assert not open_cache(BUNDLE, "tensorrt").timing_cache_path.exists()
    assert "DISABLE_TIMING_CACHE" in state.builds[-1].flags and len(list_failures()) == failure_count
    assert "no timing cache\n" in capsys.readouterr().err


@pytest.mark.parametrize(
    "failure_mode, requested, expected, attempt_count",
    [("build", "int8", "fp16", 5), ("verification", "fp16", "fp32", 4)],
)
def test_next_higher_precision_is_built_and_reused(failure_mode, requested, expected, attempt_count, capsys):
    with fake_gpu("xavier") as state:
        inject_failure(state, failure_mode, lambda fake_build: requested.upper() in fake_build.flags)
        assert build(BUNDLE, requested) == get_running_precision() == expected
        assert get_running_precision(requested) == expected
        build_count = len(state.builds)
        assert build(BUNDLE, requested) == expected and len(state.builds) == build_count
    messages = capsys.readouterr().err
    assert f"falling back to {expected}" in messages and f"{requested} failed in an earlier build" in messages
    assert len(list_failures()) == attempt_count


def test_deleting_the_failure_log_retries_the_requested_precision():
    with fake_gpu("nano") as state:
        state.fails = lambda fake_build: "FP16" in fake_build.flags
        assert build(BUNDLE, "int8") == "fp32"
        state.fails = lambda fake_build: False
        open_cache(BUNDLE, "tensorrt").get_failure_log("fp16").unlink()
        assert build(BUNDLE, "int8") == get_running_precision() == "fp16"
    assert not list_failures()


def test_rejected_int8_ranges_skip_the_other_builder_options():
    with fake_gpu("xavier") as state:
        state.rejects_cache = True
        assert build(BUNDLE, "int8") == "fp16"
    (failure,) = list_failures()
    assert "does not accept the bundle's INT8 ranges: pass CALIB" in failure.reason


@pytest.mark.parametrize(
    "fault, value, reason",
    [
        (
            "fails",
            lambda fake_build: os.write(1, b"[TRT] [E] 10: no\ttactic\n"),
            r"could not build.*10: no tactic",
        ),
        ("unparsable", True, "cannot parse.*UNSUPPORTED_NODE"),
        ("score_error", lambda fake_build: 0.1, r"score error 0\.100.*output: search\.prediction"),
        ("score_error", lambda fake_build: float("nan"), "search.prediction, reference frame 1, NaN"),
    ],
    ids=["builder", "parser", "wrong score", "NaN"],
)
def test_last_error_names_the_cpu_backend_and_the_doctor(fault, value, reason, capsys):
    with fake_gpu("nano") as state, pytest.raises(UserError, match=reason) as raised:
        setattr(state, fault, value)
        build(BUNDLE, "fp32")
    message = str(raised.value)
    assert "`--backend onnxruntime`" in message and "`make doctor`" in message and "\n" not in message
    assert "make onnx" not in message + capsys.readouterr().err
    assert [path.name for path in get_cache_directory().glob("engines/*/*")] == ["fp32.failures"]


def test_build_resumes_after_an_attempt_that_lost_the_cuda_context():
    def raise_sticky_error(capturing):
        state.cuda.context_lost = True
        raise state.cuda.Error("cuStreamSynchronize failed: misaligned address")

    with fake_gpu("nano") as state, pytest.raises(UserError, match="run the command again"):
        state.fails_enqueue = raise_sticky_error
        build(BUNDLE, "fp16")
    with fake_gpu("nano") as state:
        assert build(BUNDLE, "fp16") == "fp16"
    assert [fake_build.tactics for fake_build in state.builds] == [{"CUBLAS"}] * 2
    (failure,) = list_failures()
    assert "misaligned address" in failure.reason and not failure.context_lost


def test_doctor_reports_the_first_differing_output_of_a_failed_build(monkeypatch, capsys):
    name = BUNDLE.graphs["template"].outputs[0]
    with fake_gpu("nano") as state:
        state.negated_outputs = lambda fake_build: [] if fake_build.tactics else [name]
        assert build(BUNDLE, "fp16") == "fp16"
    monkeypatch.setattr(doctor, "run_diagnostics", lambda root: [])
    monkeypatch.setattr(sys, "argv", ["doctor", "--no-self-test"])
    doctor.main()
    report = capsys.readouterr().out
    assert "dusiamie for TensorRT 8.2.1.8 on NVIDIA Tegra X1 (5.3), fp16 with default options" in report
    assert f"first differing output: template.{name}, reference frame 0, relative error 2\n" in report


def describe_corrupted_backend(graph, name, corrupt):
    """Diagnose a CPU backend on which ``corrupt(backend, value)`` replaces one output after each run."""
    pytest.importorskip("onnxruntime")
    backend = open_backend(BUNDLE, "onnxruntime", threads=1)
    run = backend.run

    def run_and_corrupt(running_graph):
        run(running_graph)
        if running_graph == graph:
            backend.write(name, corrupt(backend, backend.read(name)))

    backend.run = run_and_corrupt
    return describe_first_difference(BUNDLE, backend, load_reference(BUNDLE.directory))


@pytest.mark.parametrize("graph, name", OUTPUTS)
def test_corrupted_output_is_named_instead_of_its_consumers(graph, name):
    description = describe_corrupted_backend(graph, name, lambda backend, value: value * 1.5)
    assert description.startswith(f"first differing output: {graph}.{name},")


def test_overflow_on_a_white_frame_is_named_in_the_error():
    def overflow(backend, value):
        images = [array for name, array in backend.arrays.items() if BUNDLE.tensors[name].kind == IMAGE]
        return value + np.inf if all((image == 255).all() for image in images) else value

    assert "search.prediction, white frame" in describe_corrupted_backend("search", "prediction", overflow)


def test_errors_within_tolerance_are_listed_for_every_output():
    description = describe_corrupted_backend("search", "prediction", lambda backend, value: value * 1.001)
    assert "search.prediction 0.001" in description
    assert all(f"{graph}.{name}" in description for graph, name in OUTPUTS)


@pytest.mark.parametrize("offset, expected", [(np.nan, "search.prediction"), (1, "install onnxruntime")])
def test_without_onnxruntime_only_non_finite_outputs_are_located(offset, expected, monkeypatch):
    def corrupt(backend, value):
        monkeypatch.setitem(sys.modules, "onnxruntime", None)
        return value + offset

    assert expected in describe_corrupted_backend("search", "prediction", corrupt)
