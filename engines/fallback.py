"""Trying a precision's build variants in order, and logging each failure."""

import tempfile
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import List, Optional

from calibration.cache import hash_samples
from calibration.reference import Reference
from calibration.samples import Sample
from engines.diagnose import describe_first_difference
from engines.variants import Engines, generate_variants
from engines.verify import TOLERANCES, ParityMetrics, measure_parity
from runtime.backends.cuda import open_gpu
from runtime.backends.engine_cache import EngineCache, EngineSet, FailedAttempt, read_failures, write_failures
from runtime.backends.factory import open_engine_set
from runtime.errors import UnsupportedGraphError, UserError
from runtime.utils.log import logger


def build_first_verified(
    cache: EngineCache, backend: str, precision: str, samples: List[Sample], reference: Reference
) -> Optional[EngineSet]:
    """Store the first variant that builds and passes verification.

    Returns:
        The stored engines, or None if every variant failed; the failure log then has at least one entry.

    Raises:
        UserError: An attempt left the CUDA context unusable. The next call resumes after that attempt.
    """
    failure_log = cache.get_failure_log(precision)
    failures = read_failures(failure_log)
    if not (failures and failures[-1].context_lost):
        failures = []
    for variant in islice(generate_variants(cache, backend, precision, samples), len(failures), None):
        if failures:
            logger.info(f"trying {variant.description}")
        try:
            engines = variant.build_engines()
            metrics = _verify_engines(cache, backend, precision, engines, reference)
        except UserError as error:
            context_lost = backend == "tensorrt" and not open_gpu().is_usable()
            build_name = f"{cache.bundle.model} for {cache.platform_id}"
            failures.append(FailedAttempt(build_name, variant.description, str(error), context_lost))
            write_failures(failure_log, failures)
            logger.warning(f"{variant.description} failed: {error}")
            if context_lost:
                raise UserError(
                    "that attempt left the GPU unusable in this process: run the command again for the next "
                    "one, or track with `--backend onnxruntime` and report the output of `make doctor`"
                ) from error
            if isinstance(error, UnsupportedGraphError):
                break
            continue
        logger.info(f"{precision} for {cache.platform_id} matches the reference ({metrics})")
        _close_failure_log(failure_log, failures)
        if not variant.options.timing_cache:  # The cached timings are the likely cause of the failures.
            with suppress(FileNotFoundError):
                cache.timing_cache_path.unlink()
        return cache.store(precision, hash_samples(samples), engines)
    _close_failure_log(failure_log, failures)
    return None


def _close_failure_log(path: Path, failures: List[FailedAttempt]) -> None:
    """Clear ``context_lost``, so that the next build starts from the first variant."""
    write_failures(path, [failure._replace(context_lost=False) for failure in failures])


def _verify_engines(
    cache: EngineCache, backend: str, precision: str, engines: Engines, reference: Reference
) -> ParityMetrics:
    """Return the metrics of ``engines``, or raise ``UserError`` if they exceed the tolerances."""
    with tempfile.TemporaryDirectory(dir=str(cache.directory)) as temporary_directory:
        engine_set = EngineSet(precision, "", {name: Path(temporary_directory, name) for name in engines})
        for name, path in engine_set.files.items():
            path.write_bytes(engines[name])
        with open_engine_set(cache.bundle, backend, engine_set) as opened:
            metrics = measure_parity(opened, reference)
            if not metrics.is_within(TOLERANCES[precision]):
                difference = describe_first_difference(cache.bundle, opened, reference)
                raise UserError(f"{metrics}, against tolerances of {TOLERANCES[precision]}; {difference}")
    return metrics
