import subprocess
import sys

import pytest

from runtime.backends import factory, tensorrt_compat
from runtime.backends.factory import open_backend, resolve_backend
from runtime.bundle import load_bundle
from runtime.errors import UserError
from tests.fakes.gpu import fake_gpu

BUNDLE = load_bundle("dusiamie")


@pytest.fixture
def jetson(monkeypatch):
    for module in (factory, tensorrt_compat):
        monkeypatch.setattr(module, "is_jetson", lambda: True)


@pytest.mark.parametrize("machine, expected", [("orin", "tensorrt"), ("no-gpu", "onnxruntime")])
def test_auto_selects_tensorrt_only_with_a_gpu(machine, expected, monkeypatch):
    monkeypatch.setattr(factory, "is_jetson", lambda: False)
    with fake_gpu(machine):
        assert resolve_backend() == expected


def test_tensorrt_without_a_gpu_raises_user_error():
    with fake_gpu("no-gpu"), pytest.raises(UserError, match="no usable NVIDIA GPU"):
        open_backend(BUNDLE, "tensorrt")


def test_jetson_without_tensorrt_does_not_fall_back_to_the_cpu(jetson, monkeypatch):
    with fake_gpu("nano"), monkeypatch.context() as patch:
        for name in tensorrt_compat.MODULES:
            patch.setitem(sys.modules, name, None)
        with pytest.raises(UserError, match=r"Python 3\.\d+ cannot import TensorRT.*3\.6 on a Nano"):
            open_backend(BUNDLE)


def test_missing_dla_compiler_names_its_package(jetson, tmp_path, monkeypatch):
    (tmp_path / "tensorrt.py").write_text("raise ImportError('libnvdla_compiler.so: cannot open')")
    monkeypatch.syspath_prepend(str(tmp_path))
    with fake_gpu("orin"), monkeypatch.context() as patch:
        patch.delitem(sys.modules, "tensorrt")
        with pytest.raises(UserError, match="apt install nvidia-l4t-dla-compiler") as raised:
            open_backend(BUNDLE)
    assert "/usr/bin/python3" not in str(raised.value)


def test_jetson_without_pycuda_names_the_install_command(jetson, monkeypatch):
    with fake_gpu("nano"), monkeypatch.context() as patch:
        patch.setitem(sys.modules, "pycuda.driver", None)
        with pytest.raises(UserError, match="pycuda cannot be imported.*make engine"):
            open_backend(BUNDLE)


@pytest.mark.parametrize(
    "options, message",
    [
        ({"backend": "cuda"}, "no backend 'cuda'"),
        ({"precision": "fp8"}, "no precision 'fp8'"),
        ({"threads": 0}, "1 or more"),
        ({"precision": "int8"}, "no int8 engine.*make engine MODEL=dusiamie PRECISION=int8"),
    ],
)
def test_invalid_options_are_rejected(options, message):
    with pytest.raises(UserError, match=message):
        open_backend(BUNDLE, **dict({"backend": "onnxruntime"}, **options))


def test_fp16_on_the_cpu_is_reported_as_fp32(capsys):
    pytest.importorskip("onnxruntime")
    with open_backend(BUNDLE, "onnxruntime", "fp16") as backend:
        assert backend.precision == "fp32"
    assert "so fp32 runs" in capsys.readouterr().err


def test_board_code_imports_inference_libraries_lazily():
    script = (
        "import sys, engines.build, engines.profile, runtime.backends.factory as f; f.resolve_backend();"
        "heavy = {'torch', 'onnx', 'onnxruntime', 'pycuda',"
        "'tensorrt', 'tensorrt_rtx', 'tensorrt_rtx_bindings'};"
        "print(*heavy.intersection(sys.modules))"
    )
    assert not subprocess.check_output([sys.executable, "-c", script]).strip()
