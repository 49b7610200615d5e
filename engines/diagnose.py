"""Locating the first graph output at which an engine differs from the bundle's ONNX graphs."""

from typing import Dict, Iterator, Tuple

import numpy as np

from calibration.reference import Reference, run_reference
from calibration.samples import read_tensors
from engines.verify import make_blank_reference
from runtime.backends.base import Backend
from runtime.backends.onnxruntime import OnnxRuntimeBackend
from runtime.bundle import RESIDENT, Bundle
from runtime.errors import UserError

# The largest relative L2 error of an output that rounding explains, by precision.
OUTPUT_TOLERANCES = {"fp32": 0.005, "fp16": 0.08, "int8": 0.4}

Output = Tuple[str, int, np.ndarray]


def describe_first_difference(bundle: Bundle, backend: Backend, reference: Reference) -> str:
    """Name the first output of ``backend``, in execution order, that is non-finite or beyond tolerance.

    The expected values come from ONNX Runtime on the CPU. Without it, only non-finite outputs are found.
    """
    actual = list(_iterate_outputs(bundle, backend, reference))
    try:
        with OnnxRuntimeBackend(bundle, threads=1) as baseline:
            expected = [value for _, _, value in _iterate_outputs(bundle, baseline, reference)]
    except UserError:
        expected = []
    worst_errors: Dict[str, float] = {}
    for index, (label, frame, value) in enumerate(actual):
        prefix = f"first differing output: {label}, reference frame {frame}"
        if not np.isfinite(value).all():
            return f"{prefix}, NaN or infinity"
        if expected:
            difference = np.linalg.norm(value.astype(np.float64) - expected[index])
            error = float(difference / max(float(np.linalg.norm(expected[index])), 1e-6))
            if error > OUTPUT_TOLERANCES[backend.precision]:
                return f"{prefix}, relative error {error:.2g}"
            worst_errors[label] = max(error, worst_errors.get(label, 0))
    for color, level in (("black", 0), ("white", 255)):
        blank = make_blank_reference(backend, reference, level)
        for label, _, value in _iterate_outputs(bundle, backend, blank):
            if not np.isfinite(value).all():
                return f"first differing output: {label}, {color} frame, NaN or infinity"
    if not expected:
        return "all outputs are finite; install onnxruntime to locate the first that differs"
    errors = ", ".join(f"{label} {error:.2g}" for label, error in worst_errors.items())
    return f"relative errors in execution order: {errors}"


def _iterate_outputs(bundle: Bundle, backend: Backend, reference: Reference) -> Iterator[Output]:
    """Yield ``("graph.tensor", frame index, value)`` for each output that tracking uses."""
    for frame, graph in run_reference(backend, reference):
        names = bundle.graphs[graph].outputs
        # Before the template graph has run, the search graph's host outputs depend on stale inputs.
        if graph == "search" and reference["learn"][frame]:
            names = [name for name in names if bundle.tensors[name].kind == RESIDENT]
        names = sorted(names, key=lambda name: bundle.tensors[name].kind != RESIDENT)
        for name, value in read_tensors(backend, names).items():
            yield f"{graph}.{name}", frame, value
