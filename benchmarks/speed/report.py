"""Formatting speed results for the terminal, as Markdown and as JSON."""

import json
import os
import platform
from pathlib import Path
from typing import Any, Dict, List, Sequence

import cv2

from benchmarks.tables import escape_markdown, format_table
from runtime.utils import system
from runtime.utils.files import write_atomically

# DuSiamIE on a Jetson Nano, as its authors report it (Electronics 2024, 13(23), 4721).
PUBLISHED_RESULTS = [
    {"tracker": "DuSiamIE (paper)", "runs_on": "Jetson Nano, PyTorch, GTOT", "fps": 18.4},
    {"tracker": "DuSiamIE (paper)", "runs_on": "Jetson Nano, TensorRT, GTOT", "fps": 40.3},
    {"tracker": "DuSiamIE (paper)", "runs_on": "Jetson Nano, TensorRT, RGBT234", "fps": 34.7},
]
# Each metric's heading and format. A column that no row fills is omitted.
COLUMNS = {
    "seconds": ("seconds", "{:.0f}"),
    "frames": ("frames", "{}"),
    "fps": ("FPS", "{:.1f}"),
    "fps_range": ("spread", "{0[0]:.1f}-{0[1]:.1f}"),
    "fps_end_to_end": ("end to end", "{:.1f}"),
    "p50_ms": ("p50 ms", "{:.2f}"),
    "p99_ms": ("p99 ms", "{:.2f}"),
    "host_ms": ("host ms", "{:.3f}"),
    "lost_cost": ("lost cost", "{:.2f}x"),
    "first_box_s": ("first box s", "{:.2f}"),
    "memory_mb": ("memory MB", "{:.1f}"),
    "peak_memory_mb": ("peak MB", "{:.0f}"),
    "size_mb": ("model MB", "{:.1f}"),
    "success": ("success", "{:.1f}"),
    "watts": ("W", "{:.2f}"),
    "millijoules_per_frame": ("mJ/frame", "{:.1f}"),
    "celsius": ("deg C", "{:.1f}"),
    "cpu_mhz": ("CPU MHz", "{:.0f}"),
    "gpu_mhz": ("GPU MHz", "{:.0f}"),
    "throttled": ("throttled", "{:.0f}"),
    **{other: (f"vs {other}", "{:.2f}x") for other in ("TrackerNano", "TrackerVit", "PyTorch")},
}


def describe_machine(root: Path = system.ROOT) -> Dict[str, Any]:
    """Return the hardware and software that a measurement ran on."""
    properties = {
        "board": system.get_board_name(root),
        "cores": len(os.sched_getaffinity(0)),
        "python": platform.python_version(),
        "opencv": cv2.__version__,
    }
    if system.is_jetson(root):
        properties.update(jetpack=system.get_jetpack_version(root), power_mode=system.get_power_mode(root))
    return properties


def build_table(
    rows: List[Dict[str, Any]], labels: Sequence[str] = (), synthetic: bool = False
) -> List[List[str]]:
    """Return a table of the ``labels`` and the formatted metrics of ``rows``."""
    rows = [dict(row, **row.get("speedup", {})) for row in rows]
    keys = [key for key in COLUMNS if any(key in row for row in rows)]
    header = [label.replace("_", " ") for label in labels]
    header += [COLUMNS[key][0] + " (synthetic)" * (synthetic and key == "success") for key in keys]
    body = [
        [row[label] for label in labels]
        + [COLUMNS[key][1].format(row[key]) if key in row else "-" for key in keys]
        for row in rows
    ]
    return [header, *body]


def list_case_notes(rows: List[Dict[str, Any]]) -> List[str]:
    """Return a note on each backend's processor, and one for each reason that skipped a row."""
    devices = sorted({(row["backend"], row["device"]) for row in rows if "device" in row})
    notes = (
        ["Processors: " + "; ".join(f"{backend} on {device}" for backend, device in devices)]
        if devices
        else []
    )
    reasons: Dict[str, List[Dict[str, Any]]] = {}
    for row in rows:
        if "skipped" in row:
            reasons.setdefault(row["skipped"], []).append(row)
    for reason, group in reasons.items():
        trackers, variants = (
            ", ".join(dict.fromkeys(row[key] for row in group)) for key in ("tracker", "runs_on")
        )
        notes.append(f"Not run: {trackers} on {variants}: {reason}")
    return notes


def write_report(
    path: Path, report: Dict[str, Any], table: List[List[str]], label_count: int, notes: List[str]
) -> None:
    """Print a table with its notes, and write it to ``path`` with the suffixes ``.md`` and ``.json``."""
    parts = [part for part in ("machine", "clip") if part in report]
    properties = [", ".join(f"{key} {value}" for key, value in report[part].items()) for part in parts]
    notes = [*(f"{part.title()}: {text}" for part, text in zip(parts, properties)), *notes]
    bullets = [f"- {escape_markdown(note)}" for note in notes]
    lines = [format_table(table, label_count, markdown=True), "", *bullets, ""]
    write_atomically(path.with_suffix(".md"), "\n".join(lines).encode("utf-8", "surrogateescape"))
    write_atomically(path.with_suffix(".json"), json.dumps(report, indent=1).encode() + b"\n")
    print("\n".join([format_table(table, label_count), "", *notes]))
