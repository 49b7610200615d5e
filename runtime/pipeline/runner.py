"""The frame loop."""

import _thread
from collections import deque
from concurrent.futures import Future
from time import monotonic
from typing import Callable, Deque, Optional, Sequence, Tuple

from runtime.errors import UserError
from runtime.pipeline.commands import Command
from runtime.pipeline.statistics import RunStatistics
from runtime.sinks.base import Sink
from runtime.sources import Frame, FrameSource
from runtime.structures import Result
from runtime.tracking.tracker import Tracker


class Pipeline:
    """Reads frames from ``source``, applies queued commands, updates ``tracker`` and writes to sinks.

    Other threads may call :meth:`submit` and :meth:`stop`. The caller closes the source, tracker and sinks.
    """

    def __init__(self, source: FrameSource, tracker: Tracker) -> None:
        self.source, self.tracker = source, tracker
        self.statistics = RunStatistics(source, tracker)
        self._frames = source.ahead()
        self._commands: Deque[Tuple[Command, Future]] = deque()
        self._is_stopped = False
        # The frame that was read but not yet written, and its result if a command set the target on it.
        self._frame: Optional[Frame] = None
        self._result: Optional[Result] = None

    def submit(self, command: Command) -> Future:
        """Queue ``command`` for the next frame. The future gets its result, or its ``UserError``."""
        future: Future = Future()
        self._commands.append((command, future))
        return future

    def stop(self) -> None:
        """Make :meth:`run` return after the current frame. A signal handler may call this."""
        self._is_stopped = True
        # Interrupted code may hold a lock that closing, or starting a `threading.Thread`, needs.
        _thread.start_new_thread(self.source.close, ())

    def peek_frame(self) -> Optional[Frame]:
        """Return the frame that is processed next, waiting for it if necessary; None at the end."""
        if self._frame is None:
            self._frame = next(self._frames, None)
        return self._frame

    def apply_commands(self) -> None:
        """Apply the queued commands to the next frame. A command that fails changes nothing."""
        frame = self.peek_frame()
        while frame and self._commands:
            command, future = self._commands.popleft()
            if not future.set_running_or_notify_cancel():
                continue
            try:
                self.tracker.init(frame.visible, frame.thermal, command.box)
            except UserError as error:
                future.set_exception(error)
            else:
                self._result = Result(command.box, 1.0, False)
                future.set_result(None)

    def run(
        self,
        sinks: Sequence[Sink],
        max_frames: Optional[int] = None,
        on_frame: Optional[Callable[[], None]] = None,
    ) -> None:
        """Process frames until the source ends, ``max_frames`` are written, or :meth:`stop` is called.

        ``on_frame`` is called after each read and before the commands, so that it can poll for some.
        """
        while not self._is_stopped and self.statistics.frame_count != max_frames:
            start_time = monotonic()
            if self.peek_frame() is None or self._is_stopped:
                return
            if on_frame:
                on_frame()
            self.apply_commands()
            self._process_frame(sinks, start_time)

    def _process_frame(self, sinks: Sequence[Sink], start_time: float) -> None:
        frame, initial_result, self._frame, self._result = self._frame, self._result, None, None
        assert frame
        read_time = monotonic()
        result = initial_result or self.tracker.update(frame.visible, frame.thermal)
        track_time = monotonic()
        self.statistics.count_result(result)
        for sink in sinks:
            sink.write(frame, result)
        if initial_result:
            return
        end_time = monotonic()
        seconds = {"read": read_time - start_time, **self.tracker.stage_seconds}
        seconds.update(
            track=track_time - read_time, output=end_time - track_time, frame=end_time - start_time
        )
        if frame.captured is not None:
            seconds["capture_to_box"] = track_time - frame.captured
        for stage, duration in seconds.items():
            self.statistics.stages[stage].add(duration)
