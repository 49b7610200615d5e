"""Reference cases from the synthetic sequence, and the check of exported graphs against PyTorch."""

from typing import Any

import numpy as np

from calibration.reference import Reference, list_host_inputs, predict_reference
from calibration.samples import Sample, read_tensors, record_frames
from runtime import Tracker
from runtime.backends.base import Backend
from runtime.bundle import Bundle
from runtime.errors import UserError
from runtime.synthetic import PERIOD_FRAMES, render_sequence
from runtime.tracking.sequence import track_frames

_FRAME_SIZE = (320, 240)
# Each case initializes its own template, so that the target is in the crop for any weights.
_START_FRAMES = (0, 68, 150)  # In daylight, in the dark and on hot asphalt.
_FRAME_OFFSETS = (3, 7)
# The largest difference from PyTorch, as a fraction of the tensor's largest value.
TOLERANCE = 1e-3


def record_reference(backend: Backend, tracking: dict[str, Any]) -> Reference:
    """Track parts of the synthetic sequence, and return the host inputs and the predictions."""
    frames = list(render_sequence(PERIOD_FRAMES, size=_FRAME_SIZE))
    names = list_host_inputs(backend.tensors)
    tracker = Tracker.from_backend(backend, tracking | {"enable_redetection": False})
    rows = []
    for start in _START_FRAMES:
        case = [frames[start + offset] for offset in (0, *_FRAME_OFFSETS)]
        rows += [read_tensors(backend, names) for _ in track_frames(tracker, case, case[0][2])]
    reference = {name: np.stack([row[name] for row in rows]) for name in names}
    reference["learn"] = np.arange(len(rows)) % (1 + len(_FRAME_OFFSETS)) == 0
    return reference | {"prediction": np.stack(list(predict_reference(backend, reference)))}


def record_synthetic(backend: Backend, bundle: Bundle) -> list[Sample]:
    """Record calibration samples across the synthetic sequence, for use without real data."""
    frames = list(render_sequence(PERIOD_FRAMES, size=_FRAME_SIZE, seed=1))
    clips = [(frames[start], frames[start + _FRAME_OFFSETS[0]]) for start in range(0, PERIOD_FRAMES, 12)]
    return [sample for clip in clips for sample in record_frames(backend, bundle, clip, clip[0][2])]


def check_parity(bundle: Bundle, exported: Backend, torch_backend: Backend, reference: Reference) -> None:
    """Raise unless every output of both graphs agrees on the reference's tensors.

    Each input comes from a different frame, which exposes swapped inputs and values frozen by tracing.
    """
    states = [
        read_tensors(torch_backend, bundle.tensors) for _ in predict_reference(torch_backend, reference)
    ]
    for name, graph in bundle.graphs.items():
        for case in range(len(states)):
            results = []
            for backend in (exported, torch_backend):
                for shift, tensor in enumerate(graph.inputs):
                    value = states[(case + shift * len(_FRAME_OFFSETS)) % len(states)][tensor]
                    if tensor in backend.arrays:
                        np.copyto(backend.arrays[tensor], value)
                    else:
                        backend.write(tensor, value)
                backend.run(name)
                results.append(read_tensors(backend, graph.outputs))
            for tensor, expected in results[1].items():
                error = np.abs(results[0][tensor] - expected).max() / max(np.abs(expected).max(), 1)
                if not error <= TOLERANCE:
                    raise UserError(
                        f"the exported {name} graph's {tensor} differs from PyTorch's by {error:.2g} of its "
                        "range: remove branches on tensor values from the network"
                    )
