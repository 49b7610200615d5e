import ctypes
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from runtime import bootstrap

CHECKOUT = Path(__file__).resolve().parents[2]
PACKAGES = ("benchmarks", "calibration", "engines", "export", "models", "runtime", "training")


def test_cpu_run_writes_nothing_to_an_empty_home(pair_directory, tmp_path):
    pytest.importorskip("onnxruntime")
    # A minimal environment: ONNX Runtime also disables telemetry when it finds a CI service's variables.
    variables = {name: os.environ[name] for name in ("PATH", "LD_LIBRARY_PATH") if name in os.environ}
    subprocess.run(
        [sys.executable, "-m", "runtime.track", "--video", str(pair_directory), "--backend", "onnxruntime"],
        cwd=str(CHECKOUT),
        env=dict(variables, HOME=str(tmp_path)),
        check=True,
    )
    assert list(tmp_path.iterdir()) == []


def list_modules_that_import_onnxruntime():
    paths = [path for package in PACKAGES for path in (CHECKOUT / package).rglob("*.py")]
    paths = [path for path in paths if re.search(rb"(?m)^(import|from) onnxruntime", path.read_bytes())]
    return sorted(".".join(path.relative_to(CHECKOUT).with_suffix("").parts) for path in paths)


@pytest.mark.parametrize("module", list_modules_that_import_onnxruntime())
def test_telemetry_is_disabled_before_a_module_imports_onnxruntime(module, tmp_path):
    pytest.importorskip("onnx")
    (tmp_path / "onnxruntime.py").write_text(
        "import os; os.system('echo $ORT_DISABLE_TELEMETRY'); os._exit(0)"
    )
    variables = dict(os.environ, ORT_DISABLE_TELEMETRY="", PYTHONPATH=str(tmp_path))
    command = [sys.executable, "-c", f"import {module}"]
    assert subprocess.check_output(command, cwd=str(CHECKOUT), env=variables) == b"1\n"


@pytest.mark.parametrize("jetson, expected", [(True, ["libGLdispatch.so.0"]), (False, [])])
def test_gldispatch_is_preloaded_only_on_a_jetson_and_may_be_absent(jetson, expected, monkeypatch):
    requested = []

    def load_library(name):
        requested.append(name)
        raise OSError("cannot open shared object file")

    monkeypatch.setattr(bootstrap, "is_jetson", lambda: jetson)
    monkeypatch.setattr(ctypes, "CDLL", load_library)
    bootstrap.configure_process()
    assert requested == expected
