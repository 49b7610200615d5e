"""PyTorch eager as a backend: the baseline for speed, and how training validates."""

import numpy as np
import torch

from models.base import Network
from models.export_graphs import Graphs
from runtime.backends.base import Backend
from runtime.bundle import IMAGE, OUTPUT
from runtime.utils.system import get_cpu_name


class TorchBackend(Backend):
    """Runs a network on the device that it is already on."""

    name = "pytorch"
    precision = "fp32"

    def __init__(self, network: Network) -> None:
        self._graphs = Graphs(network)
        super().__init__(self._graphs.tensors)
        self._device = next(network.parameters()).device
        self.device = (
            torch.cuda.get_device_name(self._device) if self._device.type == "cuda" else get_cpu_name()
        )
        self._resident = {
            name: torch.zeros(tensor.shape, device=self._device)
            for name, tensor in self.tensors.items()
            if name not in self.arrays
        }

    def _input(self, name: str) -> torch.Tensor:
        if name in self._resident:
            return self._resident[name]
        value = torch.from_numpy(self.arrays[name]).to(self._device)
        return value[None].permute(0, 3, 1, 2).float() if self.tensors[name].kind == IMAGE else value

    @torch.inference_mode()
    def run(self, graph: str) -> None:
        results = self._graphs.modules[graph](*map(self._input, self._graphs.inputs[graph]))
        for name, value in zip(self._graphs.outputs[graph], results):
            if self.tensors[name].kind == OUTPUT:
                np.copyto(self.arrays[name], value.cpu().numpy())
            else:
                self._resident[name] = value

    def copy(self, source: str, target: str) -> None:
        self._resident[target] = self._resident[source]

    def read(self, name: str) -> np.ndarray:
        return self._resident[name].cpu().numpy().copy()

    def write(self, name: str, value: np.ndarray) -> None:
        self._resident[name] = torch.tensor(value, device=self._device)
