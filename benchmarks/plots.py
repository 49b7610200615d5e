"""The plots of ``make eval`` and ``make bench``. Without matplotlib, each is skipped with a warning."""

import sys
from pathlib import Path
from typing import Any, Callable, Dict, List

import numpy as np

from runtime.utils.files import atomic_path
from runtime.utils.log import logger
from runtime.utils.system import is_jetson

SUFFIXES = (".png", ".pdf", ".svg")
_CURVES = {
    "pr": ("Precision", "center error (pixels)"),
    "npr": ("Normalized precision", "center error / target size"),
    "sr": ("Success", "IoU"),
}
_PRIMARY_COLOR, _BASELINE_COLOR = "#1f6fb4", "#9a9a9a"


def plot_curves(
    path: Path,
    title: str,
    grids: Dict[str, np.ndarray],
    curves: Dict[str, np.ndarray],
    scores: Dict[str, float],
) -> None:
    """Plot precision and success against their thresholds."""

    def draw_axes(figure: Any) -> None:
        for axes, metric in zip(figure.subplots(1, len(grids)), grids):
            name, threshold = _CURVES[metric]
            axes.plot(grids[metric], curves[metric], color=_PRIMARY_COLOR)
            axes.set(title=f"{name} {scores[metric]:.1f}", xlabel=threshold, ylabel="% of frames")
            axes.set(xlim=(0, grids[metric][-1]), ylim=(0, 101))
            axes.grid(alpha=0.3)

    _save_figure(path, title, (4.5 * len(grids), 4), draw_axes)


def plot_speeds(path: Path, title: str, rows: List[Dict[str, Any]]) -> None:
    """Plot a bar for each row's frame rate, with its range over the rounds."""

    def draw_axes(figure: Any) -> None:
        axes = figure.subplots()
        for index, row in enumerate(rows):
            low, high = row["fps_range"]
            color = _BASELINE_COLOR if row["backend"] in ("opencv", "pytorch") else _PRIMARY_COLOR
            axes.barh(index, row["fps"], xerr=[[row["fps"] - low], [high - row["fps"]]], color=color)
            axes.annotate(f"  {row['fps']:.1f}", (high, index), va="center")
        axes.set_yticks(range(len(rows)))
        axes.set_yticklabels([_escape_mathtext(f"{row['tracker']}, {row['runs_on']}") for row in rows])
        axes.set(
            xlabel="frames per second, tracker alone", xlim=(0, 1.15 * max(r["fps_range"][1] for r in rows))
        )
        axes.invert_yaxis()

    _save_figure(path, title, (10, 1.6 + 0.35 * len(rows)), draw_axes)


def plot_soak(path: Path, title: str, windows: List[Dict[str, Any]], labels: Dict[str, str]) -> None:
    """Plot each metric in ``labels`` over time."""

    def draw_axes(figure: Any) -> None:
        for axes, key in zip(figure.subplots(len(labels), 1, sharex=True), labels):
            values = np.array([window.get(key) for window in windows], float)
            axes.plot([window["seconds"] for window in windows], values, color=_PRIMARY_COLOR)
            axes.set(ylabel=labels[key], ylim=(0, 1.15 * np.nanmax(values)))
            axes.grid(alpha=0.3)
        axes.set_xlabel("seconds")

    _save_figure(path, title, (9, 1 + 1.8 * len(labels)), draw_axes)


def _escape_mathtext(text: str) -> str:
    return text.replace("$", r"\$")


def _save_figure(path: Path, title: str, inches: Any, draw_axes: Callable[[Any], None]) -> None:
    try:
        from matplotlib.backends.backend_agg import FigureCanvasAgg
        from matplotlib.figure import Figure
    except ImportError:
        on_jetpack_4 = is_jetson() and sys.version_info < (3, 7)
        command = "sudo apt install python3-matplotlib" if on_jetpack_4 else "pip install matplotlib"
        logger.warning(f"{path} was not drawn: run `{command}`")
        return
    # JetPack 4 has matplotlib 2.1, which has no default canvas and no constrained layout.
    figure = Figure(inches, dpi=120)
    FigureCanvasAgg(figure)
    figure.suptitle(_escape_mathtext(title), y=1 - 0.1 / inches[1])
    draw_axes(figure)
    figure.tight_layout(rect=(0, 0, 1, 1 - 0.3 / inches[1]))
    with atomic_path(path) as temporary_path:
        figure.savefig(str(temporary_path))
