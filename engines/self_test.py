"""The doctor's self-test. It prints one line: its measurements, or the error."""

import sys
import time
from itertools import islice

from engines.build import build
from runtime import Tracker
from runtime.boxes import compute_iou
from runtime.bundle import DEFAULT_MODEL, load_bundle
from runtime.errors import UserError
from runtime.synthetic import render_sequence
from runtime.tracking.sequence import track_frames
from runtime.utils.log import configure_logging

FRAME_COUNT, WARMUP_FRAMES = 50, 10
MIN_MEAN_IOU = 0.3


def run_self_test() -> str:
    """Build and verify FP16 without changing the default engine, track, and return a summary."""
    precision = build(load_bundle(DEFAULT_MODEL), "fp16", make_default=False)
    frames = list(render_sequence(FRAME_COUNT))
    with Tracker(precision=precision) as tracker:
        boxes = (result.box for result in track_frames(tracker, frames, frames[0][2]))
        warmup_boxes = list(islice(boxes, WARMUP_FRAMES))
        start = time.perf_counter()
        timed_boxes = list(boxes)
        fps = len(timed_boxes) / (time.perf_counter() - start)
        description = f"{tracker.model} on {tracker.backend.name} {precision} ({tracker.backend.device})"
    mean_iou = compute_iou(warmup_boxes + timed_boxes, [frame[2] for frame in frames])[1:].mean()
    if not mean_iou >= MIN_MEAN_IOU:
        raise UserError(f"{description} lost the synthetic target: mean IoU {mean_iou:.2f}")
    return f"{description}: verified, {fps:.1f} FPS, mean IoU {mean_iou:.2f} on synthetic frames"


if __name__ == "__main__":
    configure_logging()
    try:
        print(run_self_test())
    except (UserError, OSError) as error:
        print(error)
        sys.exit(1)
