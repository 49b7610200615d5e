"""The project's logger, and the redirection of what native libraries print."""

import logging
import os
import sys
import threading
from contextlib import contextmanager
from typing import Iterator, List, Optional

from runtime.utils.urls import redact_credentials

logger = logging.getLogger("rgbt_tracker")


class _StderrHandler(logging.Handler):
    """Looks ``sys.stderr`` up for each record, because :func:`redirect_native_logs` replaces it."""

    def emit(self, record: logging.LogRecord) -> None:
        print(self.format(record), file=sys.stderr, flush=True)


def configure_logging() -> None:
    """Print records from level INFO to stderr. Commands call this; library code does not."""
    logger.setLevel(logging.INFO)
    logger.handlers, logger.propagate = [_StderrHandler()], False


@contextmanager
def redirect_native_logs(
    verbose: bool, stream: str = "stderr", lines: Optional[List[str]] = None
) -> Iterator[None]:
    """Discard what native libraries write to ``stream``, or with ``verbose`` log it without credentials.

    Decoders print a line for every corrupt packet, and may print their URL; a Jetson's camera driver prints
    to stdout. Python's own output is unaffected. Logged lines are also appended to ``lines``.
    """
    import ctypes

    descriptor = {"stdout": 1, "stderr": 2}[stream]
    python_stream = getattr(sys, stream)
    with open(os.dup(descriptor), "w", 1, python_stream.encoding, "backslashreplace") as original:
        if python_stream is getattr(sys, f"__{stream}__"):
            setattr(sys, stream, original)
        if verbose:
            read_end, write_end = os.pipe()
            reader = threading.Thread(target=_log_lines, args=(read_end, lines), daemon=True)
            reader.start()
        else:
            write_end = os.open(os.devnull, os.O_WRONLY)
        os.dup2(write_end, descriptor)
        os.close(write_end)
        try:
            yield
        finally:
            ctypes.CDLL(None).fflush(None)
            os.dup2(original.fileno(), descriptor)
            if verbose:
                reader.join(1)
            setattr(sys, stream, python_stream)


def _log_lines(descriptor: int, lines: Optional[List[str]]) -> None:
    with open(descriptor, errors="replace") as pipe:
        for line in pipe:
            if lines is not None:
                lines.append(line)
            logger.warning(redact_credentials(line.rstrip()))
