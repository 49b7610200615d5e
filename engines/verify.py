"""Verifying an engine on the outputs that tracking uses: the peak cell, its box and its score."""

from typing import NamedTuple

import numpy as np

from calibration.reference import Reference, predict_reference
from runtime.backends.base import Backend
from runtime.boxes import compute_iou
from runtime.bundle import IMAGE

# As a fraction of the crop. Smaller boxes are enlarged, so that a one-pixel error cannot fail the IoU.
MIN_BOX_SIDE = 0.1


class ParityMetrics(NamedTuple):
    """The worst-case metrics over the reference frames.

    Attributes:
        iou: IoU of the peak's box with the reference's.
        score_error: The difference between the two peaks' scores.
        finite: Whether every output was a number, on black and on white frames too.
    """

    iou: float
    score_error: float
    finite: bool = True

    def is_within(self, tolerance: "ParityMetrics") -> bool:
        """Return whether these metrics are at least as good as ``tolerance``."""
        return self.finite and self.iou >= tolerance.iou and self.score_error <= tolerance.score_error

    def __str__(self) -> str:
        if not self.finite:
            return "outputs contain NaN or infinity"
        return f"box IoU {self.iou:.3f}, score error {self.score_error:.3f}"


TOLERANCES = {
    "fp32": ParityMetrics(0.99, 0.01),
    "fp16": ParityMetrics(0.95, 0.04),
    "int8": ParityMetrics(0.9, 0.1),
}


def measure_parity(backend: Backend, reference: Reference) -> ParityMetrics:
    """Run the reference frames through a backend and compare with PyTorch's predictions."""
    actual, expected = np.stack(list(predict_reference(backend, reference))), reference["prediction"]
    if not (np.isfinite(actual).all() and _is_finite_on_blank_frames(backend, reference)):
        return ParityMetrics(0, 1, finite=False)
    return compare_predictions(actual, expected, TOLERANCES[backend.precision].score_error)


def compare_predictions(actual: np.ndarray, expected: np.ndarray, tie_tolerance: float) -> ParityMetrics:
    """Compare predictions of shape ``(frames, 5, cells)``.

    If the reference scores the actual peak's cell within ``tie_tolerance`` of its own peak, the box is
    compared with that cell's, and otherwise with that of the reference's peak.
    """
    frames = np.arange(len(actual))
    peaks = actual[:, 0].argmax(1)
    actual_peak, same_cell = actual[frames, :, peaks], expected[frames, :, peaks]
    expected_peak = expected[frames, :, expected[:, 0].argmax(1)]
    matched = np.where(expected_peak[:, :1] - same_cell[:, :1] <= tie_tolerance, same_cell, expected_peak)
    return ParityMetrics(
        float(compute_iou(_to_boxes(actual_peak), _to_boxes(matched)).min()),
        float(np.abs(actual_peak[:, 0] - expected_peak[:, 0]).max()),
    )


def _to_boxes(rows: np.ndarray) -> np.ndarray:
    sizes = np.maximum(rows[:, 3:], MIN_BOX_SIDE)
    return np.hstack([rows[:, 1:3] - sizes / 2, sizes])


def make_blank_reference(backend: Backend, reference: Reference, level: int) -> Reference:
    """Return the first two frames of ``reference``, with every pixel set to ``level``."""
    blank = {name: values[:2].copy() for name, values in reference.items()}
    for name, tensor in backend.tensors.items():
        if tensor.kind == IMAGE:
            blank[name].fill(level)
    return blank


def _is_finite_on_blank_frames(backend: Backend, reference: Reference) -> bool:
    """Check black and white frames, on which FP16 can divide by zero or overflow."""
    return all(
        np.isfinite(prediction).all()
        for level in (0, 255)
        for prediction in predict_reference(backend, make_blank_reference(backend, reference, level))
    )
