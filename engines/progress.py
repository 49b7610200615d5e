"""Progress display and SIGINT handling during a blocking TensorRT call."""

import signal
import threading
from contextlib import contextmanager
from typing import Iterator

from tqdm import tqdm

from runtime.utils.interrupts import override_signals
from runtime.utils.log import logger


@contextmanager
def show_elapsed_time(label: str) -> Iterator[None]:
    """Show ``label`` and the elapsed time on a terminal; otherwise log ``label`` once.

    Python handles no signal until the call returns, minutes later on a Nano. So inside the block Ctrl-C
    ends the process at once, and nothing may be half-written there.
    """
    finished = threading.Event()
    bar = tqdm(desc=label, bar_format="{desc} [{elapsed}]", disable=None)
    if bar.disable:
        logger.info(label)

    def refresh_bar() -> None:
        while not finished.wait(1):
            bar.refresh()

    thread = threading.Thread(target=refresh_bar, daemon=True)
    thread.start()
    try:
        with override_signals(signal.SIG_DFL, signal.SIGINT):
            yield
    finally:
        finished.set()
        thread.join()
        bar.close()
