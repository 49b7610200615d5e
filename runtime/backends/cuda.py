"""CUDA through pycuda: one shared context, and resources that are freed in reverse order."""

import atexit
import ctypes
import threading
from functools import lru_cache
from typing import Any, Callable, List

import numpy as np

from runtime.errors import UserError

# No implicit synchronization with the default stream, which other CUDA code in the process may use.
NON_BLOCKING = 1


def load_driver() -> Any:
    """Load the CUDA driver library."""
    return ctypes.CDLL("libcuda.so.1")


def has_gpu() -> bool:
    """Return whether the driver finds a GPU, without importing pycuda."""
    try:
        return load_driver().cuInit(0) == 0
    except OSError:
        return False


class Gpu:
    """The first GPU. Inside ``with gpu:`` its primary context is current, in whichever thread.

    A CUDA failure inside the block is raised as a :class:`UserError`.

    Attributes:
        lifecycle_lock: Held while resources are created or freed, and while a CUDA graph is captured. Those
            calls can synchronize the device, which invalidates a capture in any thread.
    """

    lifecycle_lock = threading.RLock()

    def __init__(self) -> None:
        try:
            import pycuda.driver as cuda
        except ImportError as error:
            raise UserError(
                f"pycuda cannot be imported ({error}): on a Jetson run `make engine`, which installs it; "
                "elsewhere run `pip install pycuda`"
            ) from error
        self.cuda = cuda
        try:
            cuda.init()
            device = cuda.Device(0)
            self._context = device.retain_primary_context()
        except cuda.Error as error:
            raise UserError(f"no usable NVIDIA GPU ({error}): run `python -m runtime.doctor`") from error
        self.name: str = device.name()
        self.capability = tuple(device.compute_capability())
        atexit.register(self._pop_leaked_contexts)

    def __enter__(self) -> "Gpu":
        self._context.push()
        return self

    def __exit__(self, _: Any, error: Any, __: Any) -> None:
        self.cuda.Context.pop()
        if isinstance(error, self.cuda.Error):
            reason = str(error).splitlines()[0]
            raise UserError(
                f"the GPU failed ({reason}): close other programs that use it and try again"
            ) from error

    def is_usable(self) -> bool:
        """False after a sticky error, such as an illegal address. Only a new process recovers from one."""
        try:
            with self.lifecycle_lock, self:
                self.cuda.Context.synchronize()
        except (UserError, self.cuda.Error):
            return False
        return True

    def _pop_leaked_contexts(self) -> None:
        """Pop pushes that SIGINT separated from their block; pycuda aborts if one remains at exit."""
        while getattr(self.cuda.Context.get_current(), "handle", None) == self._context.handle:
            self.cuda.Context.pop()


@lru_cache(maxsize=None)
def open_gpu() -> Gpu:
    """Return the process's :class:`Gpu` singleton."""
    return Gpu()


class CudaResources:
    """A stream and the resources used on it. Every method but :meth:`close` needs the context current."""

    def __init__(self, gpu: Gpu) -> None:
        self.gpu, self.cuda = gpu, gpu.cuda
        self.stream = self.cuda.Stream(NON_BLOCKING)
        self._release_callbacks: List[Callable[[], Any]] = []

    def allocate(self, size: int) -> int:
        """Allocate ``size`` zeroed bytes on the device, and return their address."""
        allocation = self.cuda.mem_alloc(size)
        self.on_close(allocation.free)
        self.cuda.memset_d8_async(int(allocation), 0, size, self.stream)
        return int(allocation)

    def upload(self, address: int, array: np.ndarray) -> None:
        """Copy a contiguous array to the device and wait."""
        self.cuda.memcpy_htod_async(address, array, self.stream)
        self.stream.synchronize()

    def download(self, address: int, array: np.ndarray) -> np.ndarray:
        """Fill a contiguous array from the device and return it."""
        self.cuda.memcpy_dtoh_async(array, address, self.stream)
        self.stream.synchronize()
        return array

    def on_close(self, release: Callable[[], Any]) -> None:
        """Register ``release`` for :meth:`close`, which calls the callbacks in reverse order."""
        self._release_callbacks.append(release)

    def close(self) -> None:
        """Wait for the stream, then free everything while the context is current."""
        with self.gpu.lifecycle_lock, self.gpu:
            try:
                self.stream.synchronize()
            finally:
                while self._release_callbacks:
                    self._release_callbacks.pop()()
                self.stream = None
