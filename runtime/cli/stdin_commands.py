"""Pipeline commands from stdin."""

import os
import select
from concurrent.futures import Future
from typing import List, Optional

from runtime.boxes import Box, parse_box
from runtime.errors import UserError
from runtime.pipeline.commands import SetTarget
from runtime.pipeline.runner import Pipeline
from runtime.utils.log import logger

_STDIN = 0
_MAX_LINE_BYTES = 4096


class StdinBoxReader:
    """Reads ``x,y,w,h`` lines from stdin. Invalid lines are logged and skipped."""

    def __init__(self) -> None:
        self._is_open, self._is_terminal = True, os.isatty(_STDIN)
        self._lines: List[bytes] = [b""]  # The last one is incomplete.

    def wait_for_box(self) -> Box:
        """Block until a valid box arrives, and return it."""
        if self._is_terminal:
            logger.info("type the target's box as x,y,w,h")
        while self._is_open or len(self._lines) > 1:
            box = self._read_box(timeout=None)
            if box:
                return box
        raise UserError("stdin ended without a box: send a line of x,y,w,h, or pass --box X,Y,W,H")

    def poll_command(self, pipeline: Pipeline) -> None:
        """Submit the next line to ``pipeline`` as its target, if one is available without blocking."""
        box = self._read_box(timeout=0)
        if box:
            pipeline.submit(SetTarget(box)).add_done_callback(_log_rejection)

    def _read_box(self, timeout: Optional[float]) -> Optional[Box]:
        if len(self._lines) == 1 and self._is_open:
            self._fill_buffer(timeout)
        line = self._lines.pop(0).decode(errors="replace") if len(self._lines) > 1 else ""
        try:
            return parse_box(line, "the line on stdin") if line.strip() else None
        except UserError as error:
            logger.warning(f"ignored: {error}")
            return None

    def _fill_buffer(self, timeout: Optional[float]) -> None:
        try:
            if not select.select([_STDIN], [], [], timeout)[0]:
                return
            # A background job that reads its terminal is stopped by SIGTTIN.
            if timeout == 0 and self._is_terminal and os.tcgetpgrp(_STDIN) != os.getpgrp():
                return
            data = os.read(_STDIN, _MAX_LINE_BYTES)
        except OSError:
            data = b""
        self._is_open = bool(data)
        self._lines = (self._lines[0][:_MAX_LINE_BYTES] + (data or b"\n")).split(b"\n")


def _log_rejection(future: Future) -> None:
    if future.exception():
        logger.warning(f"ignored: {future.exception()}")
