"""Images of a run: a sheet of examples, and the curves."""

from pathlib import Path

import cv2
import numpy as np
from matplotlib.figure import Figure

from runtime.utils.files import atomic_path, write_atomically
from training.data.composer import Batch
from training.data.sampling import VIEW_COUNT


def write_preview(batch: Batch, path: Path) -> None:
    """Draw each target's three views, color above thermal. A red box marks an absent target."""
    side = batch.visible.shape[-1]
    tiles = []
    for visible, thermal, box, present in list(zip(*batch[:2], batch.box, batch.present))[: 16 * VIEW_COUNT]:
        corners = np.rint((box[:2].cpu().numpy() + np.outer([-0.5, 0.5], box[2:].cpu())) * side).astype(int)
        views = [
            view.expand(3, -1, -1).permute(1, 2, 0).byte().cpu().numpy().copy() for view in (visible, thermal)
        ]
        for view in views:
            cv2.rectangle(
                view, corners[0].tolist(), corners[1].tolist(), (0, 255, 0) if present else (0, 0, 255)
            )
        tiles.append(np.vstack(views))
    column_count = min(len(tiles), 4 * VIEW_COUNT)
    rows = [
        np.hstack(tiles[start : start + column_count])
        for start in range(0, len(tiles) - column_count + 1, column_count)
    ]
    write_atomically(path, cv2.imencode(".png", np.vstack(rows))[1].tobytes())


def write_curves(history: list[dict[str, float]], path: Path) -> None:
    """Plot each loss term and the validation scores against the step."""
    figure = Figure(figsize=(10, 4), layout="constrained")
    losses, scores = figure.subplots(1, 2)
    for name in sorted({name for row in history for name in row} - {"step"}):
        rows = [row for row in history if name in row]
        axes, style = (scores, "o-") if name == "success" else (losses, "-")
        axes.plot([row["step"] for row in rows], [row[name] for row in rows], style, label=name)
    losses.set(xlabel="step", title="Training loss", yscale="log")
    losses.legend()
    scores.set(xlabel="step", title="Validation success (%)")
    with atomic_path(path) as temporary_path:
        figure.savefig(temporary_path)
