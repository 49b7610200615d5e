"""One round of one benchmark case. It runs in its own process, and imports only what the case needs."""

import time
from contextlib import closing
from itertools import chain, cycle, islice
from pathlib import Path
from typing import Any, Dict, Iterable, Iterator, List, Optional, Tuple

from benchmarks.speed.baselines import OpenCvBaseline
from benchmarks.speed.clip import generate_background_frames, load_frames
from runtime import Tracker
from runtime.backends.factory import open_backend
from runtime.bundle import load_bundle
from runtime.errors import UserError
from runtime.rig import Rig
from runtime.sources import FileSequence, Frame, open_pair
from runtime.tracking.sequence import track_frames
from runtime.utils.system import read_memory_sizes

WARMUP_FRAMES = 10  # Frames, or a quarter of the time budget if that is over sooner.
MIN_FRAMES = 3
LOST_FRAMES = 60


def open_tracker(spec: Dict[str, Any], rig: Optional[Rig]) -> Any:
    """Open the tracker that ``spec`` describes, with default settings.

    Random weights would always be re-detecting, so they use the paper's settings: one network run per frame.
    """
    if spec["backend"] == "opencv":
        return OpenCvBaseline(spec["baseline"], spec["files"])
    if spec["backend"] == "pytorch":
        import torch

        from models.serialization import load_network
        from models.torch_backend import TorchBackend

        network = load_network(Path(spec["weights"])).to("cuda" if torch.cuda.is_available() else "cpu")
        return Tracker.from_backend(TorchBackend(network), network.tracking, rig, spec["random"])
    bundle = load_bundle(spec["bundle"])
    backend = open_backend(bundle, spec["backend"], spec["precision"], cuda_graph=spec["cuda_graph"])
    if spec["cuda_graph"] and not getattr(backend, "cuda_graph", False):
        backend.close()
        raise UserError("CUDA graphs do not work on this GPU")
    return Tracker.from_backend(backend, bundle.tracking, rig, spec["random"])


def measure_round(
    spec: Dict[str, Any], video: str, frames: int, seconds: float, is_scored: bool, start_time: float
) -> Dict[str, Any]:
    """Track from the files, then from memory, then on frames without the target.

    Args:
        spec: See :func:`open_tracker`.
        video: A pair directory.
        frames: How many of its frames to use at most.
        seconds: The time budget of each pass.
        is_scored: Whether the first pass ignores the time budget, so that it can be scored.
        start_time: ``time.monotonic()`` just before this process was started.
    """
    pair = open_pair(Path(video))
    box = pair.start_box()
    source = FileSequence(pair.visible.path, None) if spec["backend"] == "opencv" and pair.visible else pair
    with closing(open_tracker(spec, pair.rig)) as tracker:
        boxes, timestamps = _track_from_files(
            tracker, source, box, frames, float("inf") if is_scored else seconds
        )
        peak_memory = read_memory_sizes(Path("/proc/self/status"))["VmHWM"]
        timed = timestamps[min(WARMUP_FRAMES, len(timestamps) // 4) :]
        clip = load_frames(pair, frames)
        _track_from_memory(tracker, clip, box, seconds / 4, WARMUP_FRAMES)
        window = [time.monotonic()]
        times = _track_from_memory(tracker, clip, box, seconds)
        window.append(time.monotonic())
        is_ours = isinstance(tracker, Tracker)
        can_be_lost = is_ours and not spec["random"]
        return {
            "device": tracker.backend.device if is_ours else tracker.device,
            "first_box_s": timestamps[0] - start_time,
            "fps_end_to_end": (len(timed) - 1) / (timed[-1] - timed[0]),
            "peak_memory_mb": peak_memory,
            "boxes": boxes,
            "window": window,
            "update_s": [total for total, _, _ in times],
            "found_s": [total for total, _, lost in times if not lost],
            "host_s": [host for _, host, lost in times if is_ours and (spec["random"] or not lost)],
            "lost_s": _time_lost_updates(tracker, clip[0], box, seconds / 2) if can_be_lost else [],
        }


def _track_from_files(
    tracker: Any, pair: FileSequence, box: Any, frames: int, seconds: float
) -> Tuple[List[Any], List[float]]:
    """Decode and track as ``runtime.track`` does. Return every box, and each update's end time."""
    boxes, timestamps = [box], []
    for result in islice(track_frames(tracker, pair.ahead(), box), 1, frames):
        boxes.append(tuple(map(float, result.box)))
        timestamps.append(time.monotonic())
        if len(timestamps) >= MIN_FRAMES and timestamps[-1] - timestamps[0] > seconds:
            break
    return boxes, timestamps


def _track_from_memory(
    tracker: Any, clip: List[Frame], box: Any, seconds: float, max_updates: Optional[int] = None
) -> List[Tuple[float, float, bool]]:
    """Return each update's seconds, its seconds outside the network, and its ``lost`` flag.

    ``clip`` is repeated, with a new initialization each time, until ``seconds`` have passed.
    """
    times: List[Tuple[float, float, bool]] = []
    deadline = time.perf_counter() + seconds
    while True:
        for start, end, is_lost in _time_updates(tracker, clip, box):
            network = getattr(tracker, "stage_seconds", {}).get("network", 0)
            times.append((end - start, end - start - network, is_lost))
            if len(times) == max_updates or (end > deadline and (max_updates or len(times) >= MIN_FRAMES)):
                return times


def _time_lost_updates(tracker: Tracker, first: Frame, box: Any, seconds: float) -> List[float]:
    """Return the seconds of each update that reports ``lost``, on frames without the target."""
    frames = chain([first], islice(cycle(generate_background_frames(first)), LOST_FRAMES))
    times = []
    deadline = time.perf_counter() + seconds
    for start, end, is_lost in _time_updates(tracker, frames, box):
        if is_lost:
            times.append(end - start)
        if start > deadline:
            break
    return times


def _time_updates(tracker: Any, frames: Iterable[Frame], box: Any) -> Iterator[Tuple[float, float, bool]]:
    """Yield the start time, the end time and the ``lost`` flag of each update."""
    results = track_frames(tracker, frames, box)
    next(results)
    start = time.perf_counter()
    for result in results:
        yield start, time.perf_counter(), bool(result.lost)
        start = time.perf_counter()
