"""A box for every frame, as text or JSON lines."""

import json
import os
import sys
from contextlib import suppress
from pathlib import Path

from runtime.boxes import format_box_row
from runtime.sinks.base import Sink
from runtime.sources import Frame
from runtime.structures import Result

STDOUT = Path("-")
_TRUNCATE_FLAGS = os.O_WRONLY | os.O_CREAT | os.O_TRUNC


class BoxFileSink(Sink):
    """Writes complete rows without buffering, so that a reader sees every box so far, also after a crash."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._is_json = path == STDOUT or path.suffix.lower() in (".jsonl", ".json", ".ndjson")
        self._row_count = self._byte_count = 0
        path.parent.mkdir(parents=True, exist_ok=True)
        self._descriptor = (
            os.dup(sys.stdout.fileno()) if path == STDOUT else os.open(path, _TRUNCATE_FLAGS, 0o666)
        )

    def write(self, frame: Frame, result: Result) -> None:
        """Append the row of ``result``. After a failed write, the file is truncated to its complete rows."""
        row = (self._format_json_row(result) if self._is_json else format_box_row(result.box)).encode()
        remaining = row
        try:
            while remaining:
                remaining = remaining[os.write(self._descriptor, remaining) :]
        except OSError as error:
            if self._path != STDOUT:
                with suppress(OSError):
                    os.ftruncate(self._descriptor, self._byte_count)
            error.filename = str(self._path)
            raise
        self._row_count += 1
        self._byte_count += len(row)

    def close(self) -> None:
        """Close the file."""
        os.close(self._descriptor)

    def _format_json_row(self, result: Result) -> str:
        box = [round(float(value), 2) for value in result.box]
        score, lost = round(float(result.score), 4), bool(result.lost)
        return json.dumps({"frame": self._row_count, "box": box, "score": score, "lost": lost}) + "\n"
