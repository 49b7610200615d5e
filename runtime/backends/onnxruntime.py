"""The CPU backend."""

import os
from pathlib import Path
from typing import Any, Dict, List, Optional, Tuple

import cv2
import numpy as np

from runtime.backends.base import Backend
from runtime.bundle import IMAGE, Bundle
from runtime.errors import UserError
from runtime.utils.system import get_cpu_name

# The networks are too small to keep more threads busy.
MAX_THREADS = 4


def choose_thread_count(reserved_cores: int = 0) -> int:
    """Return the number of inference threads that leaves ``reserved_cores`` cores to other work."""
    return min(max(len(os.sched_getaffinity(0)) - reserved_cores, 1), MAX_THREADS)


class OnnxRuntimeBackend(Backend):
    """ONNX Runtime sessions bound to fixed numpy buffers.

    Args:
        bundle: The model.
        precision: The precision of ``files``.
        files: The ONNX file of each graph; by default the bundle's own.
        threads: Threads per run; by default one per core, up to four.
    """

    name = "onnxruntime"

    def __init__(
        self,
        bundle: Bundle,
        precision: str = "fp32",
        files: Optional[Dict[str, Path]] = None,
        threads: Optional[int] = None,
    ) -> None:
        super().__init__(bundle.tensors)
        self.precision = precision
        self.device = get_cpu_name()
        self._buffers = {
            name: self.arrays[name]
            if name in self.arrays and tensor.kind != IMAGE
            else np.zeros(tensor.shape, np.float32)
            for name, tensor in bundle.tensors.items()
        }
        threads = threads or choose_thread_count()
        self._graphs: Dict[str, Tuple[Any, Any, List[Any]]] = {}
        for name, graph in bundle.graphs.items():
            # The template graph is too small to gain from a pool.
            session = _open_session(files[name] if files else graph.path, threads if name == "search" else 1)
            binding = session.io_binding()
            for bind, names in ((binding.bind_input, graph.inputs), (binding.bind_output, graph.outputs)):
                for tensor in names:
                    buffer = self._buffers[tensor]
                    bind(tensor, "cpu", 0, np.float32, list(buffer.shape), buffer.ctypes.data)
            images = [
                self._allocate_image_buffers(n) for n in graph.inputs if bundle.tensors[n].kind == IMAGE
            ]
            self._graphs[name] = (session, binding, images)

    def _allocate_image_buffers(
        self, name: str
    ) -> Tuple[np.ndarray, List[np.ndarray], np.ndarray, np.ndarray]:
        """Return an image input's HWC bytes, the planes of its CHW bytes, those bytes, and its floats."""
        chw_bytes = np.zeros(self.tensors[name].shape, np.uint8)
        return self.arrays[name], list(chw_bytes[0]), chw_bytes, self._buffers[name]

    def run(self, graph: str) -> None:
        session, binding, images = self._graphs[graph]
        for pixels, planes, chw_bytes, chw_floats in images:
            cv2.split(pixels, planes)
            np.copyto(chw_floats, chw_bytes)
        session.run_with_iobinding(binding)

    def copy(self, source: str, target: str) -> None:
        np.copyto(self._buffers[target], self._buffers[source])

    def read(self, name: str) -> np.ndarray:
        return self._buffers[name].copy()

    def write(self, name: str, value: np.ndarray) -> None:
        np.copyto(self._buffers[name], value)

    def close(self) -> None:
        self._graphs.clear()


def _open_session(path: Path, threads: int) -> Any:
    try:
        import onnxruntime
    except ImportError as error:
        raise UserError("ONNX Runtime is not installed: run `pip install onnxruntime`") from error
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 4
    # Between frames, a spinning pool would take the cores that decode the next ones.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    try:
        return onnxruntime.InferenceSession(str(path), options, providers=["CPUExecutionProvider"])
    except Exception as error:  # Its exception types share no base class.
        reason = str(error).splitlines()[0]
        raise UserError(
            f"cannot load {path} ({reason}): copy it again, or export it on a workstation"
        ) from error
