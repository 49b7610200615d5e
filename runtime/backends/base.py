"""The interface of an inference backend: named buffers, and graphs that run on them."""

from abc import ABC, abstractmethod
from typing import Any, Dict, TypeVar

import numpy as np

from runtime.bundle import IMAGE, RESIDENT, Tensor

BackendT = TypeVar("BackendT", bound="Backend")


class Backend(ABC):
    """Runs a bundle's graphs on buffers that are allocated once.

    Attributes:
        name: The library, as reports name it.
        precision: The precision that actually runs.
        device: The processor that it runs on.
        arrays: The host side of every tensor that is not resident. Fill inputs in place before
            :meth:`run`, and read outputs after it.
    """

    name: str
    precision: str
    device: str

    def __init__(self, tensors: Dict[str, Tensor]) -> None:
        self.tensors = tensors
        self.arrays: Dict[str, np.ndarray] = {
            name: np.zeros(tensor.host_shape, np.uint8 if tensor.kind == IMAGE else np.float32)
            for name, tensor in tensors.items()
            if tensor.kind != RESIDENT
        }

    @abstractmethod
    def run(self, graph: str) -> None:
        """Run a graph and wait for its outputs."""

    @abstractmethod
    def copy(self, source: str, target: str) -> None:
        """Copy one resident tensor over another, on the device."""

    @abstractmethod
    def read(self, name: str) -> np.ndarray:
        """Return a host copy of a resident tensor."""

    @abstractmethod
    def write(self, name: str, value: np.ndarray) -> None:
        """Fill a resident tensor from the host."""

    def close(self) -> None:  # noqa: B027
        """Free the device's memory. It is idempotent."""

    def __enter__(self: BackendT) -> BackendT:
        return self

    def __exit__(self, *_: Any) -> None:
        self.close()
