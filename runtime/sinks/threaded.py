"""Running a slow sink concurrently with the tracker."""

from concurrent.futures import Future, ThreadPoolExecutor
from typing import Optional

from runtime.sinks.base import Sink
from runtime.sources import Frame
from runtime.structures import Result


class ThreadedSink(Sink):
    """Writes to ``sink`` on a worker thread, one frame at a time. The next call raises its error."""

    def __init__(self, sink: Sink) -> None:
        self._sink = sink
        self._pool = ThreadPoolExecutor(1, "output")
        self._pending: Optional[Future] = None

    def write(self, frame: Frame, result: Result) -> None:
        """Wait for the previous write, and submit this one."""
        self._wait_for_write()
        self._pending = self._pool.submit(self._sink.write, frame, result)

    def close(self) -> None:
        """Wait for the last write, and close the wrapped sink."""
        self._pool.shutdown()
        self._sink.close()
        self._wait_for_write()

    def _wait_for_write(self) -> None:
        pending, self._pending = self._pending, None
        if pending:
            pending.result()
