"""A fake GPU, pycuda and TensorRT. It checks logic and error paths; it cannot show that TensorRT works."""

import sys
import weakref
from contextlib import contextmanager
from importlib.machinery import ModuleSpec
from types import ModuleType, SimpleNamespace

import pytest

from engines.build import build
from runtime.backends import cuda as runtime_cuda
from runtime.backends import tensorrt_compat
from tests.fakes.gpu.cuda import Cuda, Driver

MACHINES = {
    "nano-8.0": ("8.0.1.6", "NVIDIA Tegra X1", (5, 3)),
    "nano": ("8.2.1.8", "NVIDIA Tegra X1", (5, 3)),
    "xavier-8.0": ("8.0.1.6", "Xavier", (7, 2)),
    "xavier": ("8.5.2.2", "Xavier", (7, 2)),
    "orin": ("10.3.0", "Orin", (8, 7)),
    "desktop": ("11.1.0.1", "NVIDIA GeForce RTX 4070", (8, 9)),
    "typed-without-int8": ("11.1.0.1", "NVIDIA Tegra X1", (5, 3)),
    "no-gpu": ("10.3.0", None, None),
}


# On a machine with a GPU these may be the real context and logger, which must last until exit.
RETAINED_SINGLETONS = []


def clear_library_caches():
    for opener in (runtime_cuda.open_gpu, tensorrt_compat.open_tensorrt):
        if opener.cache_info().currsize:
            RETAINED_SINGLETONS.append(opener())
        opener.cache_clear()


@contextmanager
def fake_gpu(machine):
    """Install fake libraries for ``machine``, and on exit assert that every GPU resource was freed.

    Yields the fake's state: set its faults, and read ``builds``, ``cuda`` and ``driver``.
    """
    pytest.importorskip("onnxruntime")
    from tests.fakes.gpu.tensorrt import make_tensorrt

    version, name, capability = MACHINES[machine]
    if version.startswith("11"):
        pytest.importorskip("onnx")
    cuda = Cuda(name, capability)
    state = SimpleNamespace(
        cuda=cuda,
        driver=Driver(cuda),
        builds=[],
        contexts=weakref.WeakSet(),
        unparsable=False,
        rejects_cache=False,
        min_builds_to_load=0,
        fails=lambda build: False,
        score_error=lambda build: 0,
        negated_outputs=lambda build: [],
        fails_enqueue=lambda capturing: False,
    )
    pycuda = ModuleType("pycuda")
    pycuda.driver = cuda
    with pytest.MonkeyPatch.context() as patch:
        for module in (pycuda, make_tensorrt(version, cuda, state)):
            module.__spec__ = ModuleSpec(module.__name__, None)
            patch.setitem(sys.modules, module.__name__, module)
        patch.setitem(sys.modules, "pycuda.driver", cuda)
        patch.setattr(runtime_cuda, "load_driver", lambda: state.driver)
        clear_library_caches()
        try:
            yield state
        finally:
            clear_library_caches()
    assert not any(cuda.stacks.values()), "a context is still pushed"
    assert not (cuda.blocks or state.driver.handles or state.contexts), "something was not freed"


@contextmanager
def fake_gpu_with_engines(machine, bundle, precision="fp16"):
    """A fake machine on which a bundle's engines are already built."""
    with fake_gpu(machine) as state:
        build(bundle, precision)
        state.cuda.calls.clear()
        yield state
