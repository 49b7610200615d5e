"""The Makefile and its setup script, with a fake for Python that records its arguments."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.fakes.filesystem import write_files

CHECKOUT = Path(__file__).resolve().parents[1]
SPECIAL_TEXT = 'it\'s "my" $HOME $(shell touch expanded) `touch expanded`, #1; é'
FAKE_PYTHON = """#!/bin/sh
case "$*" in
*version_info*) echo "$MINOR"; exit ;;
-c*"${FAIL:-nothing}"*) exit 1 ;;
-c*) exit ;;
"-m venv"*) mkdir -p .venv/bin; for name in python pip lint-imports; do cp "$0" .venv/bin/$name; done ;;
*pycuda*) case $PATH in /usr/local/cuda/bin:*) ;; *) exit 1 ;; esac ;;
*--print-folder) echo "bundles/a b" ;;
*pip*) [ "${FAIL:-}" != install ] || exit 1 ;;
esac
(IFS='\t'; printf '%s\\n' "$*" >>calls)
"""


@pytest.fixture
def make(tmp_path):
    for name in ("Makefile", "setup.py", ".python-version"):
        shutil.copy(CHECKOUT / name, tmp_path)
    shutil.copytree(CHECKOUT / "scripts", tmp_path / "scripts")
    write_files(
        tmp_path, {"bin/python3": FAKE_PYTHON, "bin/python3.14": FAKE_PYTHON, "bin/nvcc": "#!/bin/sh\n"}
    )

    def make(*arguments, minor=14, fail="", jetson=""):
        """The arguments of each call of Python, or the errors if make fails."""
        (tmp_path / "calls").write_text("")
        env = {
            "PATH": f"{tmp_path}/bin:{os.environ['PATH']}",
            "MINOR": str(minor),
            "FAIL": fail,
            "JETSON": jetson,
        }
        process = subprocess.run(["make", *arguments], cwd=tmp_path, env=env, capture_output=True, text=True)
        calls = [line.split("\t")[1:] for line in (tmp_path / "calls").read_text().splitlines()]
        return process.stderr if process.returncode else calls

    return make


def test_every_target_is_phony():
    text = (CHECKOUT / "Makefile").read_text()
    assert set(re.findall(r"^([a-z]+):", text, re.M)) == set(re.search(r"\.PHONY:(.*)", text)[1].split())


def test_demo_installs_the_cpu_extra_once_and_keeps_an_existing_pair(make, tmp_path):
    venv, install, render, track = make("demo")
    assert (venv, install[-1], render) == (["venv", ".venv"], ".[cpu]", ["runtime.demo", "pair"])
    (tmp_path / "pair").mkdir()
    assert make("demo") == [track]


def test_after_the_tests_nothing_more_is_installed(make):
    modules = [call[0] for call in make("test") if call]
    assert modules == ["venv", "pip", "ruff", "ruff", "mypy", "pytest"]
    assert not any(
        call[0] == "pip" for call in make("demo", "onnx", "engine", "bench", "eval", "train", "doctor")
    )


@pytest.mark.parametrize(
    "target, variable, flag",
    [
        ("engine", "CALIB", "calib"),
        ("engine", "MODEL", "model"),
        ("onnx", "WEIGHTS", "weights"),
        ("bench", "NANOTRACK", "nanotrack"),
        ("eval", "DATA", "data"),
        ("train", "DATA", "data"),
    ],
)
def test_variables_are_not_expanded(make, tmp_path, target, variable, flag):
    assert make(target, f"{variable}={SPECIAL_TEXT}")[-1][1:] == [f"--{flag}={SPECIAL_TEXT}"]
    assert not (tmp_path / "expanded").exists()


def test_engine_from_weights_uses_the_bundle_that_export_names(make):
    exported = make("onnx", f"WEIGHTS={SPECIAL_TEXT}")[-1]
    assert make("engine", f"WEIGHTS={SPECIAL_TEXT}", "PRECISION=int8") == [
        [*exported, "--print-folder"],
        ["engines", "--precision=int8", "--model=bundles/a b"],
    ]


def test_nano_gets_pip_then_numpy_then_pycuda_and_an_engine(make):
    venv, pip, requirements, onnxruntime, pycuda, project, *commands = make("demo", minor=6, jetson="yes")
    assert "--system-site-packages" in venv and "pip==21.3.1" in pip
    assert "numpy==1.19.4" in (CHECKOUT / requirements[-1]).read_text()
    assert pycuda[-2:] == ["--no-build-isolation", "pycuda==2022.1"]
    assert onnxruntime[-2:] == ["--no-deps", "onnxruntime==1.10.0"] and project[-1] == "."
    assert [call[0] for call in commands] == ["engines", "runtime.demo", "runtime.track"]


@pytest.mark.parametrize("minor", [6, 10])
def test_jetson_installs_the_checked_requirements_and_prefers_wheels(make, minor):
    installs = [call for call in make("eval", minor=minor, jetson="yes") if call[0] == "pip"]
    assert any("scripts/jetson-requirements.txt" in call for call in installs)
    assert all("--prefer-binary" in call for call in installs if {"--editable", "--requirement"} & set(call))


@pytest.mark.parametrize(
    "target, machine, message",
    [
        ("test", {"minor": 13}, "needs Python 3.14"),
        ("demo", {"fail": "ensurepip"}, "apt update && sudo apt install python3-venv"),
        ("demo", {"jetson": "yes", "minor": 8, "fail": "tensorrt"}, "PYTHON=/usr/bin/python3"),
        ("train", {"jetson": "yes", "minor": 6}, "on a workstation"),
    ],
)
def test_unsupported_setup_names_the_fix(make, tmp_path, target, machine, message):
    assert message in make(target, **machine)
    assert not (tmp_path / ".venv").exists()


def test_python_that_is_too_new_for_a_library_names_the_one_to_use(make):
    assert "install Python 3.14" in make("demo", minor=15, fail="install")


def test_workstation_prefers_the_pinned_python_and_a_jetson_its_own(make, tmp_path):
    write_files(tmp_path, {"bin/python3": "#!/bin/sh\nexit 1\n"})
    assert "cannot run python3:" in make("demo", jetson="yes")
    assert make("demo")[0] == ["venv", ".venv"]


def test_failed_install_is_tried_again_and_does_not_stop_the_doctor(make):
    assert make("doctor", fail="install")[-1] == ["runtime.doctor"]
    assert make("demo")[0][0] == "pip"
