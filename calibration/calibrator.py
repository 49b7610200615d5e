"""The INT8 entropy calibrator of TensorRT 8 to 10."""

from typing import Any, Dict, List, Optional

from calibration.samples import Sample, to_graph_inputs
from runtime.backends.cuda import CudaResources
from runtime.bundle import Tensor
from runtime.errors import UnsupportedGraphError, UserError


class CalibrationBatchProvider:
    """The methods of ``IInt8EntropyCalibrator2``, over recorded samples or a cache.

    An exception inside a callback aborts TensorRT 8.2, and TensorRT 10 treats it as the end of the data.
    So it is stored, and :meth:`finish_build` raises it after the build.

    Attributes:
        cache: The cache that was given, or after a build the one that TensorRT wrote.
    """

    def __init__(
        self,
        resources: CudaResources,
        tensors: Dict[str, Tensor],
        samples: List[Sample],
        cache: Optional[bytes],
    ) -> None:
        if not samples and not cache:
            raise UserError("INT8 needs ranges and there are none: pass CALIB=DIR")
        self.cache = cache
        self._resources, self._tensors, self._samples = resources, tensors, samples
        self._addresses: Dict[str, int] = {}
        self._sample_index = 0
        self._error: Optional[Exception] = None

    def get_batch_size(self) -> int:
        """Return 1: the batch size is part of an ONNX graph's shapes."""
        return 1

    def get_batch(self, names: List[str]) -> Optional[List[int]]:
        """Return the device addresses of the next sample's tensors, ordered by ``names``; None at the end."""
        try:
            if not self._samples:
                raise UnsupportedGraphError(
                    "this TensorRT does not accept the bundle's INT8 ranges: pass CALIB=DIR"
                )
            if self._sample_index == len(self._samples):
                return None
            with self._resources.gpu:
                for name, value in to_graph_inputs(self._samples[self._sample_index], self._tensors).items():
                    if name not in self._addresses:
                        self._addresses[name] = self._resources.allocate(value.nbytes)
                    self._resources.upload(self._addresses[name], value)
            self._sample_index += 1
            return [self._addresses[name] for name in names]
        except Exception as error:
            self._error = error
            return None

    def read_calibration_cache(self) -> Optional[bytes]:
        """Return the cache; with one, TensorRT skips calibration."""
        return self.cache

    def write_calibration_cache(self, cache: Any) -> None:
        """Store a copy of ``cache``, which TensorRT owns."""
        self.cache = bytes(cache)

    def finish_build(self) -> None:
        """Rewind for another build, and raise the exception of a callback if there was one."""
        self._sample_index = 0
        if self._error:
            raise self._error


def create_entropy_calibrator(
    trt: Any,
    resources: CudaResources,
    tensors: Dict[str, Tensor],
    samples: List[Sample],
    cache: Optional[bytes],
) -> CalibrationBatchProvider:
    """Create a :class:`CalibrationBatchProvider` that subclasses ``trt.IInt8EntropyCalibrator2``."""
    base = trt.IInt8EntropyCalibrator2

    class Calibrator(CalibrationBatchProvider, base):  # type: ignore[misc, valid-type]
        def __init__(self) -> None:
            base.__init__(self)
            CalibrationBatchProvider.__init__(self, resources, tensors, samples, cache)

    return Calibrator()
