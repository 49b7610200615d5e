"""One interface to TensorRT 8 to 11 and TensorRT-RTX.

8.0 and 8.2 bind tensors by index. 8.5 to 10 bind them by name. 11 and TensorRT-RTX are strongly typed:
they have no precision flags and no calibrator, and take each layer's precision from the graph.
"""

import importlib
import sys
from functools import lru_cache
from importlib.util import find_spec
from typing import Any, Dict, List, Optional, Tuple

from runtime.backends.cuda import Gpu
from runtime.errors import UserError
from runtime.utils.system import DLA_COMPILER, DLA_COMPILER_FIX, is_jetson

MODULES = ("tensorrt", "tensorrt_rtx", "tensorrt_rtx_bindings")
LIBRARIES = ("CUBLAS", "CUBLAS_LT", "CUDNN")


def find_tensorrt_module() -> Optional[str]:
    """Return the module name under which TensorRT is installed, without importing it."""
    return next((name for name in MODULES if find_spec(name)), None)


@lru_cache(maxsize=None)
def open_tensorrt() -> "TensorRT":
    """Return the :class:`TensorRT` singleton; the library needs one logger that outlives its objects."""
    try:
        return TensorRT(importlib.import_module(find_tensorrt_module() or MODULES[0]))
    except ImportError as error:
        fix = "run `pip install tensorrt`, or pass `--backend onnxruntime`"
        if DLA_COMPILER in str(error):
            fix = DLA_COMPILER_FIX
        elif is_jetson():
            fix = (
                "JetPack has it only for the system's Python (3.6 on a Nano), so use /usr/bin/python3, "
                "or run `python -m runtime.doctor`"
            )
        python = ".".join(map(str, sys.version_info[:2]))
        raise UserError(f"Python {python} cannot import TensorRT ({error}): {fix}") from error


class TensorRT:
    """The library.

    Attributes:
        trt: Its module.
        binds_by_name: Whether tensors are bound by name.
        is_strongly_typed: Whether precision comes from the graph.
    """

    def __init__(self, trt: Any) -> None:
        self.trt = trt
        # Not a Python subclass: on 8.2, Ctrl-C inside a callback aborts the process.
        self.logger = trt.Logger(trt.Logger.ERROR)
        self.binds_by_name = hasattr(trt.IExecutionContext, "execute_async_v3")
        self.is_strongly_typed = not hasattr(trt, "IInt8EntropyCalibrator2")

    def get_platform_id(self, gpu: Gpu) -> str:
        """Return the library, version and GPU that an engine is specific to."""
        library = "TensorRT-RTX" if "rtx" in self.trt.__name__ else "TensorRT"
        return f"{library} {self.trt.__version__} on {gpu.name} ({gpu.capability[0]}.{gpu.capability[1]})"

    def supports_precision(self, gpu: Gpu, precision: str) -> bool:
        """Return whether ``gpu`` computes in ``precision`` natively."""
        if precision == "fp32":
            return True
        if self.is_strongly_typed:
            return gpu.capability >= {"fp16": (5, 3), "int8": (6, 1)}[precision]
        return getattr(self.trt.Builder(self.logger), f"platform_has_fast_{precision}")

    def create_network(self, builder: Any) -> Any:
        """Create an empty network for the ONNX parser."""
        flags = self.trt.NetworkDefinitionCreationFlag
        return builder.create_network(
            1 << int(flags.STRONGLY_TYPED if self.is_strongly_typed else flags.EXPLICIT_BATCH)
        )

    def create_config(self, builder: Any, precision: str, workspace: int) -> Any:
        """Create the builder config. INT8 also enables FP16, or its other layers would run in FP32."""
        config, flags = builder.create_builder_config(), self.trt.BuilderFlag
        if hasattr(config, "set_memory_pool_limit"):
            config.set_memory_pool_limit(self.trt.MemoryPoolType.WORKSPACE, workspace)
        else:
            config.max_workspace_size = workspace
        if precision == "fp32":
            config.clear_flag(flags.TF32)
        elif not self.is_strongly_typed:
            config.set_flag(flags.FP16)
            if precision == "int8":
                config.set_flag(flags.INT8)
        return config

    def list_tactic_sources(self, config: Any) -> List[Tuple[str, int]]:
        """Return the tactic source masks to try, smallest first, each with the libraries that it loads."""
        sources = self.trt.TacticSource
        bits = {name: 1 << int(getattr(sources, name)) for name in LIBRARIES if hasattr(sources, name)}
        default = config.get_tactic_sources()
        minimal = default & ~sum(bits.values())
        if minimal == default:
            return [("", minimal)]
        return [("", minimal), ("cuBLAS", minimal | bits["CUBLAS"]), ("cuBLAS and cuDNN", default)]

    def set_layer_precision(self, network: Any, config: Any, nodes: List[str], dtype: Any) -> None:
        """Constrain the arithmetic layers of the ONNX ``nodes`` to ``dtype``."""
        trt, names = self.trt, set(nodes)
        kinds = ("CONSTANT", "SHAPE", "SHUFFLE", "SLICE", "CONCATENATION", "GATHER", "IDENTITY")
        data_movement_types = {getattr(trt.LayerType, kind) for kind in kinds}
        for layer in map(network.get_layer, range(network.num_layers)):
            # A node that becomes several layers numbers the later ones.
            is_listed = layer.name in names or layer.name.rpartition("_")[0] in names
            output = layer.get_output(0)
            if is_listed and layer.type not in data_movement_types and output.dtype == trt.float32:
                layer.precision = dtype
                if not output.is_network_output:
                    layer.set_output_type(0, dtype)
                prefer = getattr(trt.BuilderFlag, "PREFER_PRECISION_CONSTRAINTS", None)
                config.set_flag(trt.BuilderFlag.STRICT_TYPES if prefer is None else prefer)

    def get_calibration_header(self) -> str:
        """Return the first line of this version's calibration caches."""
        major, minor, patch = (int(part) for part in self.trt.__version__.split(".")[:3])
        return f"TRT-{major * (10000 if major >= 10 else 1000) + minor * 100 + patch}-EntropyCalibration2"


class Engine:
    """A loaded engine whose tensors have fixed addresses. Every call needs the context current.

    Raises:
        ValueError: ``data`` cannot be deserialized, or its tensors differ from ``addresses``.
    """

    def __init__(self, api: TensorRT, data: bytes, addresses: Dict[str, int]) -> None:
        self._api = api
        self._context: Any = None
        self._runtime = api.trt.Runtime(api.logger)
        self._engine = engine = self._runtime.deserialize_cuda_engine(data)
        if engine is None:
            raise ValueError("deserialize_cuda_engine failed")
        if api.binds_by_name:
            names = [engine.get_tensor_name(index) for index in range(engine.num_io_tensors)]
        else:
            names = [engine.get_binding_name(index) for index in range(engine.num_bindings)]
        if set(names) != set(addresses):
            raise ValueError(f"engine tensors {sorted(names)} differ from expected {sorted(addresses)}")
        self._context = engine.create_execution_context()
        if self._context is None:
            raise UserError("the GPU has too little free memory for the engine: close other programs")
        self._bindings = [addresses[name] for name in names]
        if api.binds_by_name:
            for name in names:
                self._context.set_tensor_address(name, addresses[name])

    def enqueue(self, stream: int) -> None:
        """Start a run on a stream."""
        if self._api.binds_by_name:
            is_enqueued = self._context.execute_async_v3(stream)
        else:
            is_enqueued = self._context.execute_async_v2(self._bindings, stream)
        if not is_enqueued:
            raise UserError("TensorRT failed to enqueue the engine: run `python -m runtime.doctor`")

    def measure_layer_times(self, runs: int) -> List[Tuple[str, float]]:
        """Return each layer's name and milliseconds in each of ``runs`` runs. Profiling stays enabled."""
        base, times = self._api.trt.IProfiler, []

        class Profiler(base):  # type: ignore[misc, valid-type]
            def report_layer_time(self, layer_name: str, ms: float) -> None:
                times.append((layer_name, ms))

        self._context.profiler = Profiler()
        for _ in range(runs):
            self._context.execute_v2(self._bindings)
        return times

    def close(self) -> None:
        """Free the engine in the order that TensorRT requires."""
        self._context = None
        self._engine = None
        self._runtime = None
