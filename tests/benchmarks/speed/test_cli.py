"""The speed benchmark's reports and arithmetic. No test asserts a speed."""

import json
import sys

import pytest

from benchmarks.speed import cases, prepare, report
from benchmarks.speed.baselines import OpenCvBaseline
from benchmarks.speed.cli import build_parser, run_benchmark
from benchmarks.speed.isolation import run_in_subprocess
from benchmarks.tables import format_table
from runtime.errors import UserError
from runtime.sources import open_pair
from tests.fakes.filesystem import create_nano_root

QUICK_FLAGS = ["--models", "dusiamie", "--frames", "8", "--seconds", "0.05", "--rounds", "1"]


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(name, *flags):
        run_benchmark(build_parser().parse_args([*QUICK_FLAGS, *map(str, flags)]))
        return json.loads((tmp_path / "results" / f"{name}.json").read_text())

    return run


def make_round(seconds, **overrides):
    times = {
        "update_s": [seconds] * 4,
        "found_s": [seconds] * 4,
        "host_s": [0.001],
        "lost_s": [1.5 * seconds],
    }
    metrics = {"device": "cpu", "fps_end_to_end": 5, "first_box_s": 1, "peak_memory_mb": 1 / seconds}
    return {**times, **metrics, "board": {}, "window": [0, 1], "boxes": [[0, 0, 1, 1]] * 4, **overrides}


def test_run_fills_every_column_and_explains_skipped_cases(run, tmp_path, capsys):
    flags = ["--backends", "onnxruntime", "--precision", "fp32", "--size", "200x160", "--thermal-bits", "16"]
    results = run("bench", *flags)
    assert results["clip"] == {"name": "synthetic", "frames": 8, "size": "200x160", "thermal": "16-bit"}
    ours, nano, vit = results["rows"]
    for key in (
        "fps",
        "fps_end_to_end",
        "p50_ms",
        "p99_ms",
        "host_ms",
        "first_box_s",
        "peak_memory_mb",
        "size_mb",
    ):
        assert ours[key] > 0
    assert 0 <= ours["success"] <= 100
    assert "--nanotrack" in nano["skipped"] and "--vittrack" in vit["skipped"]
    printed = capsys.readouterr()
    for text in (printed.out, (tmp_path / "results/bench.md").read_text()):
        assert (
            "success (synthetic)" in text and "Not run: TrackerNano" in text and f"{ours['fps']:.1f}" in text
        )
    assert (tmp_path / "results/bench.png").exists() != ("pip install matplotlib" in printed.err)


def test_pytorch_case_is_measured(run, pair_directory, capsys):
    pytest.importorskip("torch")
    row = run("bench", "--backends", "pytorch", "--video", pair_directory)["rows"][0]
    assert (row["runs_on"], row["speedup"]) == ("PyTorch eager fp32", {"PyTorch": 1})
    assert "synthetic" not in capsys.readouterr().out


def test_case_order_alternates_and_a_failure_skips_only_its_case(pair_directory, monkeypatch):
    calls = []

    def fake_measure(function, spec, is_scored, **_):
        calls.append((spec["name"], is_scored))
        if spec["name"] == "broken":
            raise UserError("no memory")
        return make_round(0.01)

    monkeypatch.setattr(cases, "run_in_subprocess", fake_measure)
    planned_cases = [
        {
            "tracker": name,
            "runs_on": "",
            "backend": "tensorrt",
            "spec": {"name": name, "random": name == "random"},
        }
        for name in ("trained", "broken", "random")
    ]
    trained, broken, random = cases.measure_cases(planned_cases, open_pair(pair_directory), 4, 2, 1)
    assert calls == [
        ("trained", True),
        ("broken", True),
        ("random", False),
        ("random", False),
        ("trained", False),
    ]
    assert broken["skipped"] == "no memory" and "fps" not in broken
    assert "success" in trained and "success" not in random


def test_rounds_are_summarized():
    boards = [{"watts": 5, "celsius": celsius, "throttled": float(celsius > 90)} for celsius in (40, 95, 50)]
    row = cases.summarize_rounds([make_round(s, board=board) for s, board in zip((0.01, 0.02, 0.04), boards)])
    expected = {"fps": 50, "p50_ms": 20, "p99_ms": 40, "host_ms": 1, "lost_cost": 1.5, "peak_memory_mb": 100}
    expected.update(millijoules_per_frame=100, celsius=95, throttled=1)
    assert {key: row[key] for key in expected} == pytest.approx(expected)
    assert row["fps_range"] == pytest.approx([25, 100])


def test_speedups_are_relative_to_baselines_and_the_same_model_in_pytorch():
    table = [("a", "tensorrt", 100), ("a", "pytorch", 10), ("b", "pytorch", 1), ("TrackerNano", "opencv", 40)]
    with_speedups = cases.add_speedups(
        [{"tracker": name, "backend": backend, "fps": fps} for name, backend, fps in table]
    )
    assert with_speedups[0]["speedup"] == {"PyTorch": 10, "TrackerNano": 2.5}


def test_missing_libraries_give_skip_reasons(monkeypatch):
    monkeypatch.setattr(cases, "run_in_subprocess", lambda function, **arguments: function(**arguments))
    for module in (cases, prepare):
        monkeypatch.setattr(module, "find_spec", lambda _: None)
    ddfnet_cases = list(cases.generate_model_cases("ddfnet", list(cases.BACKEND_NAMES), None))
    assert len(ddfnet_cases) == 9 and all("ships no weights" in row["skipped"] for row in ddfnet_cases)
    assert len(report.list_case_notes(ddfnet_cases)) == 1
    eager, *engines = cases.generate_model_cases("dusiamie", ["pytorch", "tensorrt"], "fp16")
    assert "PyTorch is not installed" in eager["skipped"]
    assert [row["runs_on"] for row in engines] == ["TensorRT fp16", "TensorRT fp16 + graph"]
    assert all("TensorRT and pycuda" in row["skipped"] for row in engines)


def test_precision_that_the_hardware_lacks_gets_no_row():
    with pytest.raises(UserError, match="no fp16 arithmetic"):
        run_in_subprocess(prepare.prepare_engine, bundle="dusiamie", backend="onnxruntime", precision="fp16")


def test_jetson_description_and_published_results(tmp_path):
    facts = report.describe_machine(create_nano_root(tmp_path))
    assert (facts["jetpack"], facts["power_mode"]) == ("4 (L4T 32.7.1)", "MAXN")
    assert ["DuSiamIE (paper)", "40.3"] in report.build_table(report.PUBLISHED_RESULTS, ["tracker"])


def test_soak_test_reports_each_window(run, tmp_path, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "matplotlib.figure", None)
    results = run("soak", "--soak", 40, "--size", "160x120")
    assert [window["frames"] for window in results["windows"]] == list(range(2, 41, 2))
    assert all(window["memory_mb"] > 0 for window in results["windows"])
    assert "soak.png was not drawn" in capsys.readouterr().err


def test_profile_counts_its_layers(run):
    results = run("profile", "--profile")
    assert results["kernels"] == len(results["layers"]) > 10
    assert results["total_ms"] == pytest.approx(sum(layer["ms"] for layer in results["layers"]))


@pytest.mark.parametrize(
    "flags, message",
    [
        ("--rounds 0", "--rounds 0"),
        ("--seconds nan", "--seconds nan"),
        ("--size 8x8", "too small"),
        ("--size 99999x99999", "99999x99999"),
        ("--size 320x240 --video pair", "drop them"),
        ("--video nowhere", "nowhere does not exist"),
        ("--models nothing", "no model 'nothing'"),
        ("--backends cpu", "no backend 'cpu'"),
        ("--nanotrack .", "nanotrack_head_sim.onnx"),
    ],
)
def test_invalid_flags_are_rejected(run, flags, message):
    with pytest.raises(UserError, match=message):
        run("bench", *flags.split())


def test_invalid_baseline_model_is_rejected(tmp_path):
    (tmp_path / "vit.onnx").write_text("version https://git-lfs.github.com/spec/v1")
    with pytest.raises(UserError, match="cannot load|has no TrackerVit"):
        OpenCvBaseline("TrackerVit", [str(tmp_path / "vit.onnx")])


def test_markdown_cells_are_escaped():
    assert format_table([["name", "n"], ["a|<b>", "1"]], markdown=True).splitlines()[2].split() == [
        "|",
        r"a\|\<b\>",
        "|",
        "1",
        "|",
    ]
