"""Context managers that change the handling of SIGINT and SIGTERM."""

import signal
import threading
from contextlib import contextmanager
from typing import Any, Callable, Iterator, List


@contextmanager
def override_signals(handler: Any, *numbers: int) -> Iterator[None]:
    """Install ``handler`` for those of the signal ``numbers`` that would raise ``KeyboardInterrupt``.

    Outside the main thread, and for a signal that is ignored or has another handler, nothing changes.
    """
    is_main_thread = threading.current_thread() is threading.main_thread()
    overridden = [n for n in numbers if is_main_thread and signal.getsignal(n) is signal.default_int_handler]
    for number in overridden:
        signal.signal(number, handler)
    try:
        yield
    finally:
        for number in overridden:
            signal.signal(number, signal.default_int_handler)


@contextmanager
def defer_interrupts(on_signal: Callable[[], None]) -> Iterator[None]:
    """Call ``on_signal`` on SIGINT or SIGTERM, and raise ``KeyboardInterrupt`` only after the block.

    A ``KeyboardInterrupt`` inside the standard library's queues corrupts their locks, and so the outputs.
    A second signal raises immediately. ``on_signal`` runs in the signal handler, so it must take no lock.
    """
    received: List[int] = []

    def handle_signal(number: int, _: Any) -> None:
        if received:
            raise KeyboardInterrupt
        received.append(number)
        on_signal()

    with override_signals(handle_signal, signal.SIGINT, signal.SIGTERM):
        yield
    if received:
        raise KeyboardInterrupt
