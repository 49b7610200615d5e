import os
import subprocess
import sys
from pathlib import Path

import pytest

from runtime.cli.diagnostics import ADVICE, FAULT, OK, probe_module, run_diagnostics
from runtime.utils import system
from tests.fakes.filesystem import LIBRARIES, create_nano_root, make_release_file, write_files

CHECKOUT = Path(__file__).resolve().parents[3]
MODULES = {
    "numpy": (True, "1.19.4"),
    "cv2": (True, "4.1.1 with GStreamer"),
    "tqdm": (True, "4.64.1"),
    "onnxruntime": (True, "1.10.0"),
    "tensorrt": (True, "8.2.1.8"),
    "pycuda": (True, "2022.1 on NVIDIA Tegra X1"),
}


def make_missing_probe(name):
    return False, f"ModuleNotFoundError: No module named '{name}'"


def find_problems(root, python=(3, 6, 9), **modules):
    findings = run_diagnostics(root, {**MODULES, **modules}.get, python)
    return {finding.subject: finding for finding in findings if finding.level != OK}


def run_doctor(*flags, cwd=CHECKOUT):
    command = [sys.executable, "-m", "runtime.doctor", *map(str, flags)]
    return subprocess.run(
        command, cwd=str(cwd), stdout=subprocess.PIPE, stderr=subprocess.PIPE, universal_newlines=True
    )


@pytest.fixture
def nano(tmp_path):
    return create_nano_root(tmp_path)


def test_correctly_configured_nano_has_no_problems(nano):
    values = {finding.subject: finding.value for finding in run_diagnostics(nano, MODULES.get, (3, 6, 9))}
    assert values["board"] == "NVIDIA Jetson Nano Developer Kit"
    assert (values["JetPack"], values["power mode"]) == ("4 (L4T 32.7.1)", "MAXN")
    assert values["memory"] == "3000 of 3956 MB free; swap 2000 MB, 0 MB of it on disk"
    assert find_problems(nano) == {}


@pytest.mark.parametrize(
    "major, revision, name", [(35, "6.4", "5"), (36, "4.4", "6"), (39, "2.1", "7"), (50, "1.0", "unknown")]
)
def test_jetpack_generations(tmp_path, major, revision, name):
    write_files(tmp_path, make_release_file(major, revision))
    assert system.get_jetpack_version(tmp_path) == f"{name} (L4T {major}.{revision})"


@pytest.mark.parametrize(
    "change, subject, level, fix",
    [
        ({"python": (3, 8, 0)}, "Python", FAULT, "PYTHON=python3.6"),
        ({"numpy": (False, "its import is killed by SIGILL")}, "numpy", FAULT, "OPENBLAS_CORETYPE=ARMV8"),
        ({"numpy": (True, "1.13.3")}, "numpy", FAULT, "make demo"),
        ({"cv2": (True, "4.5.5 without GStreamer")}, "OpenCV", ADVICE, "pip uninstall opencv-python"),
        ({"tensorrt": make_missing_probe("tensorrt")}, "TensorRT", FAULT, "nvidia-jetpack"),
        ({"pycuda": make_missing_probe("pycuda")}, "pycuda", FAULT, "make demo"),
        ({"pycuda": (False, "cuInit failed: no device")}, "pycuda", FAULT, "video group"),
        ({"pycuda": (False, "cuInit failed: operation not supported")}, "pycuda", FAULT, "render group"),
        ({"tensorrt": (False, "libnvdla_compiler.so: cannot open")}, "TensorRT", FAULT, "l4t-dla-compiler"),
    ],
)
def test_each_software_fault_has_its_fix(nano, change, subject, level, fix):
    (finding,) = find_problems(nano, **change).values()
    assert (finding.subject, finding.level) == (subject, level)
    assert fix in finding.fix


@pytest.mark.parametrize(
    "files, subject, fix",
    [
        ({"usr/sbin/nvpmodel": "#!/bin/sh\necho 'NV Power Mode: 5W'\n"}, "power mode", "nvpmodel -m 0"),
        ({"proc/meminfo": "MemTotal: 2000000 kB\nMemAvailable: 600000 kB\n"}, "memory", "swap file"),
        (
            {"dev/video0": "", "sys/class/video4linux/video0/name": "vi-output, imx219"},
            "CSI camera",
            "nvargus-daemon",
        ),
    ],
)
def test_each_board_fault_has_its_fix(nano, files, subject, fix):
    (finding,) = find_problems(write_files(nano, files)).values()
    assert finding.subject == subject and fix in finding.fix


@pytest.mark.parametrize("container", [False, True])
def test_empty_library_is_distinguished_from_a_missing_one(nano, container):
    write_files(nano, {LIBRARIES + "libnvinfer.so.8.2.1": "", **({".dockerenv": ""} if container else {})})
    (nano / LIBRARIES / "tegra/libcuda.so.1.1").unlink()
    problems = find_problems(nano)
    assert problems["libnvinfer"].value == f"/{LIBRARIES}libnvinfer.so.8.2.1 is empty"
    assert problems["libcuda"].value == "absent"
    assert [
        ("docker/run.sh" if container else "apt install") in problem.fix for problem in problems.values()
    ] == [True] * 2


def test_workstation_needs_tensorrt_only_with_a_gpu(tmp_path):
    missing = {name: make_missing_probe(name) for name in ("tensorrt", "pycuda")}
    assert find_problems(tmp_path, **missing) == {}
    assert find_problems(write_files(tmp_path, {"dev/nvidia0": ""}), **missing)["TensorRT"].level == ADVICE


def test_import_that_crashes_is_reported(tmp_path, monkeypatch):
    (tmp_path / "tensorrt.py").write_text("import os, signal; os.kill(os.getpid(), signal.SIGILL)")
    monkeypatch.syspath_prepend(str(tmp_path))
    monkeypatch.chdir(tmp_path)
    assert probe_module("tensorrt") == (False, "its import is killed by SIGILL")


def test_self_test_tracks_with_the_shipped_model():
    process = run_doctor()
    assert process.returncode == 0, process.stdout + process.stderr
    assert process.stdout.splitlines()[-1].split()[:3] == ["ok", "self-test", "dusiamie"]


@pytest.mark.parametrize("module", ["cv2", "numpy"])
def test_doctor_starts_when_an_import_fails(module, tmp_path):
    (tmp_path / f"{module}.py").write_text("raise ImportError('libGL.so.1 is missing')")
    process = subprocess.run(
        [sys.executable, "-m", "runtime.doctor"],
        stdout=subprocess.PIPE,
        env=dict(os.environ, PYTHONPATH=str(tmp_path)),
    )
    assert process.returncode == 1
    assert b"libGL.so.1 is missing" in process.stdout
