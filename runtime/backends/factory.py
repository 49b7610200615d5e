"""Choosing and opening a backend. Only the library that runs is imported."""

from importlib.util import find_spec
from typing import Optional

from runtime.backends import cuda
from runtime.backends.base import Backend
from runtime.backends.engine_cache import EngineCache, EngineSet, check_precision
from runtime.backends.onnxruntime import OnnxRuntimeBackend
from runtime.backends.tensorrt import TensorRTBackend
from runtime.backends.tensorrt_compat import find_tensorrt_module, open_tensorrt
from runtime.bundle import Bundle
from runtime.errors import UserError
from runtime.utils.log import logger
from runtime.utils.system import get_cpu_name, is_jetson

BACKENDS = ("auto", "tensorrt", "onnxruntime")


def resolve_backend(backend: str = "auto") -> str:
    """Resolve ``auto``: TensorRT on a Jetson or where it is installed with a GPU, else ONNX Runtime."""
    if backend not in BACKENDS:
        raise UserError(f"no backend {backend!r}: choose from {', '.join(BACKENDS)}")
    if backend != "auto":
        return backend
    if is_jetson() or (find_spec("pycuda") and find_tensorrt_module() and cuda.has_gpu()):
        return "tensorrt"
    return "onnxruntime"


def open_cache(bundle: Bundle, backend: str) -> EngineCache:
    """Return the engine cache of ``bundle`` for ``backend`` on this machine."""
    if backend == "tensorrt":
        return EngineCache(bundle, open_tensorrt().get_platform_id(cuda.open_gpu()))
    return EngineCache(bundle, f"ONNX Runtime on {get_cpu_name()}")


def find_engines(bundle: Bundle, backend: str, precision: Optional[str]) -> EngineSet:
    """Return the files that ``backend`` runs for ``precision``, with their actual precision."""
    if precision is not None:
        check_precision(precision)
    if backend == "onnxruntime" and precision != "int8":
        return EngineSet("fp32", "", {name: graph.path for name, graph in bundle.graphs.items()})
    return open_cache(bundle, backend).load(precision)


def open_engine_set(
    bundle: Bundle, backend: str, engines: EngineSet, threads: Optional[int] = None, cuda_graph: bool = True
) -> Backend:
    """Open ``engines`` on ``backend``, which is ``tensorrt`` or ``onnxruntime``."""
    if backend == "tensorrt":
        return TensorRTBackend(bundle, engines.precision, engines.files, cuda_graph)
    return OnnxRuntimeBackend(bundle, engines.precision, engines.files, threads)


def open_backend(
    bundle: Bundle,
    backend: str = "auto",
    precision: Optional[str] = None,
    threads: Optional[int] = None,
    cuda_graph: bool = True,
) -> Backend:
    """Open a bundle for tracking.

    Args:
        bundle: The model.
        backend: ``auto``, ``tensorrt`` or ``onnxruntime``.
        precision: By default the engine that was built last on TensorRT, and ``fp32`` on the CPU.
        threads: Threads per run on the CPU.
        cuda_graph: Whether TensorRT may replay a CUDA graph.
    """
    if threads is not None and threads < 1:
        raise UserError(f"cannot run on {threads} threads: ask for 1 or more")
    backend = resolve_backend(backend)
    engines = find_engines(bundle, backend, precision)
    opened = open_engine_set(bundle, backend, engines, threads, cuda_graph)
    if precision not in (None, engines.precision):
        logger.warning(
            f"{precision} is not available for {backend} on {opened.device}, so {engines.precision} runs"
        )
    return opened
