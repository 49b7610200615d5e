"""The GPU backend: TensorRT engines on pycuda buffers."""

import weakref
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Callable, Dict, List, NamedTuple, Sequence, Tuple

import numpy as np

from runtime.backends.base import Backend
from runtime.backends.cuda import CudaResources, open_gpu
from runtime.backends.cuda_graph import capture_graph
from runtime.backends.engine_cache import format_build_command
from runtime.backends.hwc_to_chw import HwcToChwKernel
from runtime.backends.tensorrt_compat import Engine, open_tensorrt
from runtime.bundle import IMAGE, RESIDENT, Bundle, Graph
from runtime.errors import UserError
from runtime.utils.log import logger

# TensorRT requires the alignment of the CUDA allocator.
ALIGNMENT = 512

Step = Callable[[], None]


class ExecutionPlan(NamedTuple):
    """How a graph runs: host to pinned memory, steps on the stream, pinned memory to host."""

    input_copy: Tuple[np.ndarray, np.ndarray]
    steps: List[Step]
    output_copy: Tuple[np.ndarray, np.ndarray]


class TensorRTBackend(Backend):
    """Runs engines on one stream, from any thread, one at a time.

    All host tensors lie in one block of ordinary memory, mirrored by a pinned block and a device block.
    A Nano's CPU does not cache pinned memory, so it is touched by one bulk copy each way.

    Args:
        bundle: The model.
        precision: The precision of ``files``.
        files: The engine of each graph.
        cuda_graph: Whether to replay the search graph as a CUDA graph, if its outputs match.

    Attributes:
        cuda_graph: Whether a CUDA graph is in use.
    """

    name = "tensorrt"

    def __init__(
        self, bundle: Bundle, precision: str, files: Dict[str, Path], cuda_graph: bool = True
    ) -> None:
        super().__init__(bundle.tensors)
        self._gpu = open_gpu()
        self.precision, self.device = precision, self._gpu.name
        self._plans: Dict[str, ExecutionPlan] = {}
        self._engines: Dict[str, Engine] = {}
        with self._gpu.lifecycle_lock, self._gpu:
            self._resources = CudaResources(self._gpu)
            self._close = weakref.finalize(self, self._resources.close)
            try:
                self._allocate_buffers(bundle)
                for name, graph in bundle.graphs.items():
                    self._engines[name] = self._load_engine(bundle, graph, files[name])
                self._build_plans(bundle)
                self.cuda_graph = cuda_graph and self._enable_cuda_graph(bundle.graphs["search"])
            except BaseException:
                self.close()
                raise

    def _allocate_buffers(self, bundle: Bundle) -> None:
        """Lay out the host tensors so that each graph's inputs are contiguous, and so are its outputs."""
        names = [name for graph in bundle.graphs.values() for name in graph.inputs + graph.outputs]
        self._spans: Dict[str, slice] = {}
        size = 0
        for name in sorted(self.arrays, key=names.index):
            self._spans[name] = slice(size, size + self.arrays[name].nbytes)
            size += -(-self.arrays[name].nbytes // ALIGNMENT) * ALIGNMENT
        self._host = np.zeros(size, np.uint8)
        self._device_base = self._resources.allocate(size)
        self._sizes = {name: 4 * int(np.prod(tensor.shape)) for name, tensor in self.tensors.items()}
        self._addresses = {}
        for name, tensor in self.tensors.items():
            if tensor.kind != RESIDENT:
                span, array = self._spans[name], self.arrays[name]
                self.arrays[name] = self._host[span].view(array.dtype).reshape(array.shape)
                self._addresses[name] = self._device_base + span.start
            if tensor.kind in (IMAGE, RESIDENT):
                self._addresses[name] = self._resources.allocate(self._sizes[name])

    def _load_engine(self, bundle: Bundle, graph: Graph, path: Path) -> Engine:
        addresses = {name: self._addresses[name] for name in graph.inputs + graph.outputs}
        try:
            engine = Engine(open_tensorrt(), path.read_bytes(), addresses)
        except ValueError as error:
            command = format_build_command(bundle, self.precision)
            raise UserError(f"cannot load the engine {path} ({error}): run `{command}`") from error
        self._resources.on_close(engine.close)
        return engine

    def _build_plans(self, bundle: Bundle) -> None:
        cuda, stream = self._resources.cuda, self._resources.stream
        pinned = cuda.pagelocked_empty(self._host.size, np.uint8)
        kernel = HwcToChwKernel(self._resources)
        self._resources.on_close(self._plans.clear)
        for name, graph in bundle.graphs.items():
            inputs, outputs = self._get_span(graph.inputs), self._get_span(graph.outputs)
            steps = [
                partial(cuda.memcpy_htod_async, self._device_base + inputs.start, pinned[inputs], stream)
            ]
            images = [tensor for tensor in graph.inputs if self.tensors[tensor].kind == IMAGE]
            compute_steps: List[Step] = [
                kernel.create_launcher(
                    self._device_base + self._spans[n].start, self._addresses[n], self.tensors[n].shape
                )
                for n in images
            ]
            compute_steps.append(partial(self._engines[name].enqueue, stream.handle))
            steps.append(partial(_run_steps, compute_steps))
            if outputs.stop:
                steps.append(
                    partial(
                        cuda.memcpy_dtoh_async, pinned[outputs], self._device_base + outputs.start, stream
                    )
                )
            self._plans[name] = ExecutionPlan(
                (pinned[inputs], self._host[inputs]), list(steps), (self._host[outputs], pinned[outputs])
            )

    def _get_span(self, names: List[str]) -> slice:
        """Return the slice of the host block that covers the host tensors among ``names``."""
        spans = [self._spans[name] for name in names if name in self._spans] or [slice(0, 0)]
        return slice(min(span.start for span in spans), max(span.stop for span in spans))

    def _enable_cuda_graph(self, graph: Graph) -> bool:
        """Replace the search plan's steps by a CUDA graph, if one gives the same outputs on new pixels."""
        plain_plan = self._plans["search"]
        upload, compute, download = plain_plan.steps
        # The first run also does TensorRT's one-off work, which cannot be captured.
        expected = self._run_test_pattern(graph, plain_plan, seed=1)
        verified_plan = None
        for before, inside, after in (([], plain_plan.steps, []), ([upload], [compute], [download])):
            self._run_test_pattern(graph, plain_plan, seed=0)
            replay = capture_graph(self._resources, partial(_run_steps, inside))
            with suppress(UserError):
                if replay:
                    plan = plain_plan._replace(steps=[*before, replay, *after])
                    outputs = self._run_test_pattern(graph, plan, seed=1)
                    if np.allclose(outputs, expected, rtol=1e-3, atol=1e-3, equal_nan=True):
                        verified_plan = plan
                        break
            # A failed capture can leave an error behind that the next enqueue reports once.
            with suppress(UserError):
                self._run_test_pattern(graph, plain_plan, seed=0)
        if not verified_plan:
            logger.warning("CUDA graph capture failed, so kernels are launched individually")
        self._plans["search"] = verified_plan or plain_plan
        self._host.fill(0)
        return verified_plan is not None

    def _run_test_pattern(self, graph: Graph, plan: ExecutionPlan, seed: int) -> np.ndarray:
        """Run ``plan`` on a pixel pattern that depends on ``seed``, and return all outputs."""
        for name in graph.inputs:
            if self.tensors[name].kind == IMAGE:
                pixels = self.arrays[name].reshape(-1)
                pixels[:] = np.arange(pixels.size) * (seed * 36 + 1) % 251
        self._execute_plan(plan)
        return np.concatenate(
            [self.arrays[n] if n in self.arrays else self.read(n) for n in graph.outputs], None
        )

    def _execute_plan(self, plan: ExecutionPlan) -> None:
        np.copyto(*plan.input_copy)
        _run_steps(plan.steps)
        self._resources.stream.synchronize()
        np.copyto(*plan.output_copy)

    def run(self, graph: str) -> None:
        with self._gpu:
            self._execute_plan(self._plans[graph])

    def copy(self, source: str, target: str) -> None:
        with self._gpu:
            self._resources.cuda.memcpy_dtod_async(
                self._addresses[target], self._addresses[source], self._sizes[target], self._resources.stream
            )

    def read(self, name: str) -> np.ndarray:
        with self._gpu:
            return self._resources.download(
                self._addresses[name], np.empty(self.tensors[name].shape, np.float32)
            )

    def write(self, name: str, value: np.ndarray) -> None:
        contiguous = np.ascontiguousarray(np.broadcast_to(value, self.tensors[name].shape), np.float32)
        with self._gpu:
            self._resources.upload(self._addresses[name], contiguous)

    def measure_layer_times(self, graph: str, runs: int) -> List[Tuple[str, float]]:
        """Return each layer's name and milliseconds, for each of ``runs`` runs on the last inputs."""
        with self._gpu:
            return self._engines[graph].measure_layer_times(runs)

    def close(self) -> None:
        self._close()
        self._addresses = {}


def _run_steps(steps: Sequence[Step]) -> None:
    for step in steps:
        step()
