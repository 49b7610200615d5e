"""The throughput and latency of a run, in constant memory."""

import math
from collections import defaultdict
from typing import Any, DefaultDict, Dict, Optional

from runtime.sources import FrameSource
from runtime.structures import Result
from runtime.tracking.tracker import Tracker

_BINS_PER_LOG_UNIT = 200  # Neighboring bins are 0.5% apart.
_MIN_SECONDS = 1e-7


class LatencyHistogram:
    """A histogram of durations with logarithmic bins."""

    def __init__(self) -> None:
        self.count = 0
        self.total_seconds = 0.0
        self._bins: DefaultDict[int, int] = defaultdict(int)

    def add(self, seconds: float) -> None:
        """Count one duration."""
        self._bins[round(math.log(max(seconds, _MIN_SECONDS)) * _BINS_PER_LOG_UNIT)] += 1
        self.count += 1
        self.total_seconds += seconds

    def get_percentile_ms(self, percentile: float) -> float:
        """Return the ``percentile``-th percentile of the durations, in milliseconds."""
        cumulative_count = 0
        for bin_index in sorted(self._bins):
            cumulative_count += self._bins[bin_index]
            if 100 * cumulative_count >= percentile * self.count:
                break
        return round(1000 * math.exp(bin_index / _BINS_PER_LOG_UNIT), 3)


class RunStatistics:
    """Frame counts and stage latencies. Frames that initialize a target are counted, but not timed.

    Attributes:
        stages: A histogram for each stage of a frame; ``track`` is the tracker's whole update, and
            ``frame`` is everything from the end of one frame to the end of the next.
    """

    def __init__(self, source: FrameSource, tracker: Tracker) -> None:
        self._source, self._tracker = source, tracker
        self.frame_count = self.lost_count = 0
        self.stages: DefaultDict[str, LatencyHistogram] = defaultdict(LatencyHistogram)

    def count_result(self, result: Result) -> None:
        """Count one frame with ``result``."""
        self.frame_count += 1
        self.lost_count += result.lost

    def get_fps(self, stage: str = "track") -> Optional[float]:
        """Return the frames per second spent in ``stage``; None before the first timed frame."""
        latency = self.stages.get(stage)
        return round(latency.count / latency.total_seconds, 2) if latency and latency.total_seconds else None

    def build_report(self) -> Dict[str, Any]:
        """Return the content of ``run.json``."""
        backend = self._tracker.backend
        return {
            "model": self._tracker.model,
            "backend": backend.name,
            "precision": backend.precision,
            "device": backend.device,
            "streams": self._source.names,
            "frames": self.frame_count,
            "lost_frames": self.lost_count,
            "dropped_frames": self._source.dropped,
            "fps": self.get_fps(),
            "fps_end_to_end": self.get_fps("frame"),
            "latency_ms": {
                stage: {"p50": latency.get_percentile_ms(50), "p99": latency.get_percentile_ms(99)}
                for stage, latency in self.stages.items()
                if latency.count
            },
        }


def format_summary(report: Dict[str, Any]) -> str:
    """Format the result of :meth:`RunStatistics.build_report` for a terminal."""
    counts = "{frames} frames, {lost_frames} lost, {dropped_frames} dropped".format(**report)
    if len(report["streams"]) == 1:
        counts += "; one camera, {} only".format(*report["streams"])
    lines = ["{model} on {backend}, {precision}, {device}".format(**report), counts]
    if report["fps_end_to_end"]:
        lines.append(
            "{fps:.1f} FPS for the tracker alone, {fps_end_to_end:.1f} FPS end to end".format(**report)
        )
        lines.append(f"{'ms':<16}{'p50':>8}{'p99':>8}")
        lines += [f"{name:<16}{ms['p50']:8.2f}{ms['p99']:8.2f}" for name, ms in report["latency_ms"].items()]
    return "\n".join(lines)
