"""One optimization step, eager or replayed as a CUDA graph."""

import torch
from torch import Tensor, nn

from training.data.composer import Batch

MAX_GRADIENT_NORM = 5.0
CUDA_GRAPH_WARMUP_STEPS = 3


class EagerStep:
    """Runs ``objective`` on a batch and updates its parameters with ``optimizers``."""

    def __init__(
        self, objective: nn.Module, optimizers: list[torch.optim.Optimizer], device: torch.device
    ) -> None:
        self.objective, self.optimizers, self.device = objective, optimizers, device
        self.use_bfloat16 = device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)

    def __call__(self, batch: Batch) -> dict[str, Tensor]:
        """Return the loss terms, without waiting for the device."""
        self.objective.zero_grad()
        with torch.autocast(self.device.type, torch.bfloat16, self.use_bfloat16, cache_enabled=False):
            losses = self.objective(batch)
        torch.stack(list(losses.values())).sum().backward()
        nn.utils.clip_grad_norm_(self.objective.parameters(), MAX_GRADIENT_NORM, foreach=True)
        for optimizer in self.optimizers:
            optimizer.step()
        return {name: value.detach() for name, value in losses.items()}


class CudaGraphStep:
    """Replays ``step`` as one CUDA graph, since launching its small kernels takes longer than they run."""

    def __init__(self, step: EagerStep) -> None:
        self._step, self._call_count = step, 0
        self._graph, self._stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()

    def __call__(self, batch: Batch) -> dict[str, Tensor]:
        """Return the loss terms. Every ``batch`` must have the same shapes."""
        self._call_count += 1
        if self._call_count <= CUDA_GRAPH_WARMUP_STEPS:
            torch.cuda.synchronize()
            with torch.cuda.stream(self._stream):
                losses = self._step(batch)
            torch.cuda.synchronize()
            return losses
        if self._call_count == CUDA_GRAPH_WARMUP_STEPS + 1:
            self._batch = Batch(*(tensor.clone() for tensor in batch))
            with torch.cuda.graph(self._graph, stream=self._stream, capture_error_mode="thread_local"):
                self._losses = self._step(self._batch)
        for static, tensor in zip(self._batch, batch):
            static.copy_(tensor)
        self._graph.replay()
        return {name: value.clone() for name, value in self._losses.items()}
