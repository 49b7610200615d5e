"""Precision and success, by each benchmark's protocol."""

from typing import Dict, List, NamedTuple, Sequence

import numpy as np

from runtime.boxes import compute_iou
from runtime.errors import UserError


class MetricProtocol(NamedTuple):
    """Where the benchmarks' toolkits differ.

    Attributes:
        rounds_results: Result files are rounded to whole pixels.
        replaces_first_box: The first result is replaced by the truth.
        precision_threshold: The center error at which precision is reported.
        max_center_error: The center error at which the precision curve ends.
        pools_frames: GTOT's arithmetic: the mean is over frames, not sequences; an error must be
            strictly below its threshold, and success is the area under the curve rather than its mean.
        repairs_results: LasHeR's rules: surplus rows are cut, an empty result repeats the previous one,
            and a truth with a value of zero or less is a precision hit and a success miss.
        has_normalized_precision: Precision is also given relative to the target's size.
    """

    rounds_results: bool = True
    replaces_first_box: bool = False
    precision_threshold: float = 20
    max_center_error: float = 50
    pools_frames: bool = False
    repairs_results: bool = False
    has_normalized_precision: bool = False


PROTOCOLS = {
    "gtot": MetricProtocol(precision_threshold=5, max_center_error=25, pools_frames=True),
    "rgbt210": MetricProtocol(replaces_first_box=True),
    "rgbt234": MetricProtocol(),
    "lasher": MetricProtocol(replaces_first_box=True, repairs_results=True, has_normalized_precision=True),
    "vtuav": MetricProtocol(),
    "folder": MetricProtocol(rounds_results=False),
}
NORMALIZED_THRESHOLD = 0.2


class Curves(NamedTuple):
    """For each metric, the fraction of ``frames`` that pass at each of its :func:`get_thresholds`."""

    frames: int
    pass_rates: Dict[str, np.ndarray]


def get_thresholds(dataset: str) -> Dict[str, np.ndarray]:
    """Return the metrics that ``dataset`` defines, with the thresholds of their curves."""
    protocol = PROTOCOLS[dataset]
    grids = {"pr": np.linspace(0, protocol.max_center_error, 51)}
    if protocol.has_normalized_precision:
        grids["npr"] = np.linspace(0, 0.5, 51)
    grids["sr"] = np.linspace(0, 1, 21)
    return grids


def compute_curves(
    boxes: np.ndarray, truths: Sequence[np.ndarray], dataset: str = "folder", name: str = "a sequence"
) -> Curves:
    """Compare one sequence's ``(N, 4)`` boxes with the better of its truths on each frame."""
    protocol = PROTOCOLS[dataset]
    boxes = np.array(boxes[: len(truths[0])] if protocol.repairs_results else boxes, np.float64)
    for rows in truths:
        if len(rows) != len(boxes):
            raise UserError(
                f"{name} has {len(boxes)} result rows for {len(rows)} annotated frames: "
                "give one row per frame, the first included"
            )
    truth = np.array(truths, np.float64)
    if protocol.replaces_first_box:
        boxes[0] = truth[0, 0]
    with np.errstate(all="ignore"):  # An absent target is NaN or empty, and then passes no threshold.
        if protocol.repairs_results:
            empty = (boxes[:, 2:] <= 0).any(axis=1)
            boxes = boxes[np.maximum.accumulate(np.where(empty, 0, np.arange(len(boxes))))]
        offset = boxes[:, :2] + boxes[:, 2:] / 2 - truth[..., :2] - truth[..., 2:] / 2
        values = {
            "pr": np.fmin.reduce(np.linalg.norm(offset, axis=-1)),
            "npr": np.fmin.reduce(np.linalg.norm(offset / truth[..., 2:], axis=-1)),
            # Rounding can take the IoU of equal boxes past 1, where it would pass the last threshold.
            "sr": np.minimum(np.fmax.reduce(compute_iou(boxes, truth)), 1),
        }
        is_near = np.less if protocol.pools_frames else np.less_equal
        pass_rates = {}
        for metric, grid in get_thresholds(dataset).items():
            if protocol.repairs_results:
                values[metric][(truth[0] <= 0).any(axis=1)] = -1
            passes = np.greater if metric == "sr" else is_near
            pass_rates[metric] = passes(values[metric], grid[:, None]).mean(axis=1)
    return Curves(len(boxes), pass_rates)


def average_curves(sequences: Sequence[Curves], dataset: str = "folder") -> Dict[str, np.ndarray]:
    """Return the mean curves of ``sequences``, in percent."""
    weights = [curves.frames for curves in sequences] if PROTOCOLS[dataset].pools_frames else None
    return {
        metric: 100 * np.average([curves.pass_rates[metric] for curves in sequences], axis=0, weights=weights)
        for metric in get_thresholds(dataset)
    }


def compute_scores(sequences: Sequence[Curves], dataset: str = "folder") -> Dict[str, float]:
    """Return ``pr``, ``sr`` and, where it is defined, ``npr`` of ``sequences``, in percent."""
    protocol, grids = PROTOCOLS[dataset], get_thresholds(dataset)
    reported = {"pr": protocol.precision_threshold, "npr": NORMALIZED_THRESHOLD}
    scores = {}
    for metric, curve in average_curves(sequences, dataset).items():
        if metric == "sr":
            scores[metric] = float(((curve[1:] + curve[:-1]) / 2 if protocol.pools_frames else curve).mean())
        else:
            scores[metric] = float(curve[np.abs(grids[metric] - reported[metric]).argmin()])
    return scores


def score_sequences(
    results: List[np.ndarray], truths: List[List[np.ndarray]], dataset: str = "folder"
) -> Dict[str, float]:
    """Score each sequence's boxes against its one or two truths, row for row.

    Boxes are taken as they are: rounding belongs to reading a result file. Where only every tenth frame
    is annotated, pass ``boxes[::pair.truth_step]``.
    """
    if len(results) != len(truths):
        raise ValueError(f"{len(results)} results for {len(truths)} sequences")
    return compute_scores(
        [compute_curves(boxes, rows, dataset) for boxes, rows in zip(results, truths)], dataset
    )
