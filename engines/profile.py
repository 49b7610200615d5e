"""Per-layer timing of the search graph."""

import json
import statistics
import tempfile
from pathlib import Path
from typing import Dict, List, Optional, Tuple

import numpy as np

from runtime.backends.factory import find_engines, resolve_backend
from runtime.backends.tensorrt import TensorRTBackend
from runtime.bundle import Bundle

RUN_COUNT = 20
_KERNEL_EVENT_SUFFIX = "_kernel_time"


def profile_layers(
    bundle: Bundle, precision: Optional[str], backend: str = "auto"
) -> List[Tuple[str, float]]:
    """Return the name and median milliseconds of each layer of the search graph, in execution order.

    Layers are as the library fused them, so their number is about the number of kernels. Timing each one
    slows the run, so the sum exceeds a frame's real time.
    """
    backend = resolve_backend(backend)
    engines = find_engines(bundle, backend, precision)
    if backend == "tensorrt":
        with TensorRTBackend(bundle, engines.precision, engines.files, cuda_graph=False) as opened:
            times = opened.measure_layer_times("search", RUN_COUNT)
    else:
        times = _profile_onnxruntime(bundle, engines.files["search"])
    by_layer: Dict[str, List[float]] = {}
    for name, milliseconds in times:
        by_layer.setdefault(name, []).append(milliseconds)
    return [(name, statistics.median(values)) for name, values in by_layer.items()]


def _profile_onnxruntime(bundle: Bundle, path: Path) -> List[Tuple[str, float]]:
    import onnxruntime

    feed = {name: np.zeros(bundle.tensors[name].shape, np.float32) for name in bundle.graphs["search"].inputs}
    with tempfile.TemporaryDirectory() as temporary_directory:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        options.enable_profiling = True
        options.profile_file_prefix = str(Path(temporary_directory, "profile"))
        session = onnxruntime.InferenceSession(str(path), options, providers=["CPUExecutionProvider"])
        for _ in range(RUN_COUNT):
            session.run(None, feed)
        events = json.loads(Path(session.end_profiling()).read_bytes())
    kernel_events = [event for event in events if event["name"].endswith(_KERNEL_EVENT_SUFFIX)]
    return [(event["name"][: -len(_KERNEL_EVENT_SUFFIX)], event["dur"] / 1000) for event in kernel_events]
