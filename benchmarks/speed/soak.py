"""A soak test: throughput, temperature and memory over a long run."""

import time
from collections import deque
from itertools import chain, cycle, islice
from pathlib import Path
from typing import Any, Dict, List

from tqdm import tqdm

from benchmarks.speed.clip import generate_background_frames
from benchmarks.speed.telemetry import Telemetry
from runtime import Tracker
from runtime.sources import Frame
from runtime.tracking.sequence import track_frames
from runtime.utils.system import read_memory_sizes

WINDOW_COUNT = 20
ABSENT_FRAMES = 20  # Frames without the target in each cycle, to exercise re-detection.


def run_soak_test(tracker: Tracker, clip: List[Frame], box: Any, frames: int) -> List[Dict[str, Any]]:
    """Play ``clip`` forward and backward without reinitializing, and return each window's metrics.

    Ctrl-C ends the run and keeps the finished windows.
    """
    background = islice(cycle(generate_background_frames(clip[0])), ABSENT_FRAMES)
    source = cycle([*clip[1:], *clip[-2::-1], *background, clip[0]])
    results = track_frames(tracker, chain(clip[:1], source), box)
    next(results)
    windows: List[Dict[str, Any]] = []
    frame_count, start_time = 0, time.monotonic()
    with Telemetry() as telemetry, tqdm(total=frames, unit="frame", disable=None, leave=False) as progress:
        try:
            for window_end in sorted(
                {max(frames * (number + 1) // WINDOW_COUNT, 1) for number in range(WINDOW_COUNT)}
            ):
                start = time.monotonic()
                deque(islice(results, window_end - frame_count), maxlen=0)
                end = time.monotonic()
                memory = read_memory_sizes(Path("/proc/self/status"))["VmRSS"]
                fps = (window_end - frame_count) / (end - start)
                metrics = {"seconds": end - start_time, "frames": window_end, "fps": fps}
                windows.append(dict(metrics, memory_mb=memory, **telemetry.summarize_interval(start, end)))
                progress.update(window_end - frame_count)
                frame_count = window_end
        except KeyboardInterrupt:
            if not windows:
                raise
    return windows
