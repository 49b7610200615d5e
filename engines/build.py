"""Building a bundle's engines, and caching them only after verification."""

import hashlib
from contextlib import suppress
from pathlib import Path
from typing import List, Optional

from calibration.cache import hash_samples
from calibration.reference import Reference, load_reference, make_corrupt_file_error
from calibration.samples import Sample, record_pairs, select_pairs
from engines.fallback import build_first_verified
from engines.verify import TOLERANCES, ParityMetrics, measure_parity
from runtime.backends.cuda import has_gpu, open_gpu
from runtime.backends.engine_cache import (
    DEFAULT_RECORD,
    PRECISIONS,
    EngineCache,
    EngineSet,
    check_precision,
    read_failures,
)
from runtime.backends.factory import find_engines, open_backend, open_cache, open_engine_set, resolve_backend
from runtime.backends.tensorrt_compat import open_tensorrt
from runtime.bundle import Bundle
from runtime.errors import UserError
from runtime.utils.log import logger
from runtime.utils.system import read_memory_sizes

MEMINFO = Path("/proc/meminfo")
RECOMMENDED_MEMORY_MB = 1500


def build(
    bundle: Bundle,
    precision: str,
    calib: Optional[Path] = None,
    backend: str = "auto",
    make_default: bool = True,
) -> str:
    """Ensure that verified engines of ``bundle`` exist for this machine.

    Args:
        bundle: The model.
        precision: ``fp32``, ``fp16`` or ``int8``. Where the hardware lacks it, or TensorRT gives no
            verified engines in it, the next higher one is built.
        calib: Sequences to calibrate INT8 on, in place of the bundle's ranges.
        backend: ``auto``, ``tensorrt`` or ``onnxruntime``.
        make_default: Whether TensorRT runs these engines when no precision is named.

    Returns:
        The precision that was actually built.
    """
    check_precision(precision)
    pairs = select_pairs(calib) if calib else []
    for graph in bundle.graphs.values():
        if not graph.path.is_file() or hashlib.sha256(graph.path.read_bytes()).hexdigest() != graph.sha256:
            raise make_corrupt_file_error(graph.path)
    reference = load_reference(bundle.directory)
    resolved_backend = resolve_backend(backend)
    if backend == "auto" and resolved_backend == "onnxruntime":
        cause = (
            "TensorRT or pycuda is not installed (docs/engines.md)" if has_gpu() else "there is no NVIDIA GPU"
        )
        logger.warning(f"{cause}, so this prepares the model for ONNX Runtime on the CPU")
    actual_precision = _resolve_precision(resolved_backend, precision)
    if pairs and actual_precision != "int8":
        logger.warning(f"{actual_precision} needs no calibration, so {calib} is not used")
    if resolved_backend == "onnxruntime" and actual_precision == "fp32":
        metrics = _measure_engines(
            bundle, resolved_backend, find_engines(bundle, resolved_backend, actual_precision), reference
        )
        if not metrics.is_within(TOLERANCES[actual_precision]):
            raise UserError(
                f"fp32 does not match the reference ({metrics}): "
                "copy the bundle again, or report the output of `make doctor`"
            )
        logger.info(f"the bundle's fp32 graphs run as they are, and match the reference ({metrics})")
        return actual_precision
    samples = _record_samples(bundle, resolved_backend, pairs) if pairs and actual_precision == "int8" else []
    cache = open_cache(bundle, resolved_backend)
    with cache.acquire_lock():
        engine_set = _get_or_build(cache, resolved_backend, actual_precision, samples, reference)
        for name in {precision, DEFAULT_RECORD} if make_default else {precision}:
            cache.register(name, engine_set)
    return engine_set.precision


def _resolve_precision(backend: str, precision: str) -> str:
    """Return the lowest precision, from ``precision`` up, that the hardware supports."""
    if backend == "onnxruntime":
        device, actual_precision = "ONNX Runtime's CPU provider", "int8" if precision == "int8" else "fp32"
    else:
        api, gpu = open_tensorrt(), open_gpu()
        with gpu:
            options = PRECISIONS[: PRECISIONS.index(precision) + 1]
            device, actual_precision = (
                gpu.name,
                [option for option in options if api.supports_precision(gpu, option)][-1],
            )
    if actual_precision != precision:
        logger.warning(f"{device} has no {precision} arithmetic, so {actual_precision} is built instead")
    return actual_precision


def _record_samples(bundle: Bundle, backend: str, pairs: List[Path]) -> List[Sample]:
    """Record calibration samples from ``pairs`` in floating point, on a board with FP16 engines."""
    precision = build(bundle, "fp16", None, backend, make_default=False) if backend == "tensorrt" else "fp32"
    with open_backend(bundle, backend, precision) as opened:
        return record_pairs(opened, bundle, pairs)


def _get_or_build(
    cache: EngineCache, backend: str, precision: str, samples: List[Sample], reference: Reference
) -> EngineSet:
    """Register and return verified engines for ``precision``: cached, new, or of a higher precision."""
    engine_set = _load_verified(cache, backend, precision, samples, reference)
    if not engine_set:
        if backend == "tensorrt":
            _warn_if_low_memory()
        engine_set = build_first_verified(cache, backend, precision, samples, reference)
    if not engine_set:
        reason = read_failures(cache.get_failure_log(precision))[-1].reason
        if backend == "onnxruntime":
            raise UserError(
                f"int8 failed verification ({reason}): calibrate with CALIB=DIR, or use PRECISION=fp32"
            )
        if precision == "fp32":
            raise UserError(
                f"no TensorRT engine of {cache.bundle.model} works here ({reason}): "
                "track on the CPU with `--backend onnxruntime`, and report the output of `make doctor`"
            )
        higher = PRECISIONS[PRECISIONS.index(precision) - 1]
        hint = " (CALIB=DIR calibrates on your own sequences)" * (precision == "int8" and not samples)
        logger.warning(f"every {precision} attempt failed{hint}; falling back to {higher}")
        engine_set = _get_or_build(cache, backend, higher, [], reference)
        engine_set = engine_set._replace(calibration=hash_samples(samples))
    cache.register(precision, engine_set)
    return engine_set


def _load_verified(
    cache: EngineCache, backend: str, precision: str, samples: List[Sample], reference: Reference
) -> Optional[EngineSet]:
    """Return the cached engines, if they have the same calibration and still pass verification.

    A fallback to a higher precision is kept only while the failure log of ``precision`` exists.
    """
    failure_log = cache.get_failure_log(precision)
    with suppress(UserError):
        cached = cache.load(precision)
        is_fallback = cached.precision != precision
        if cached.calibration == hash_samples(samples) and (not is_fallback or failure_log.exists()):
            metrics = _measure_engines(cache.bundle, backend, cached, reference)
            if metrics.is_within(TOLERANCES[cached.precision]):
                if is_fallback:
                    logger.warning(
                        f"{precision} failed in an earlier build; to try it again, delete {failure_log}"
                    )
                logger.info(f"{cached.precision} for {cache.platform_id} is up to date ({metrics})")
                return cached
    return None


def _measure_engines(bundle: Bundle, backend: str, engines: EngineSet, reference: Reference) -> ParityMetrics:
    with open_engine_set(bundle, backend, engines) as opened:
        return measure_parity(opened, reference)


def _warn_if_low_memory() -> None:
    free_mb = read_memory_sizes(MEMINFO).get("MemAvailable", RECOMMENDED_MEMORY_MB)
    if free_mb < RECOMMENDED_MEMORY_MB:
        logger.warning(
            f"only {free_mb:.0f} MB of memory is free, so TensorRT may skip its fastest kernels: "
            "close the desktop and other programs, or add swap (docs/engines.md)"
        )
