"""A read timeout for captures that can block indefinitely."""

import queue
import threading
from contextlib import closing
from typing import Any, Generator, Iterator

import numpy as np

from runtime.errors import UserError

_CLOSE_TIMEOUT_SECONDS = 1


def read_with_timeout(
    images: Generator[np.ndarray, None, None], first_timeout: float, timeout: float
) -> Iterator[np.ndarray]:
    """Yield from ``images``, which is advanced on a daemon thread.

    A blocked OpenCV call cannot be interrupted, so after a timeout the thread is abandoned. It closes
    ``images`` if the call returns.

    Raises:
        UserError: The first image took over ``first_timeout`` seconds, or a later one over ``timeout``.
    """
    requests: "queue.Queue[bool]" = queue.Queue()
    results: "queue.Queue[Any]" = queue.Queue()

    def serve_requests() -> None:
        with closing(images):
            while requests.get():
                try:
                    results.put(next(images, None))
                except Exception as error:
                    results.put(error)

    reader = threading.Thread(target=serve_requests, daemon=True)
    reader.start()
    seconds = first_timeout
    try:
        while True:
            requests.put(True)
            result = results.get(timeout=seconds)
            if isinstance(result, Exception):
                raise result
            if result is None:
                return
            yield result
            seconds = timeout
    except queue.Empty:
        raise UserError(f"sent no frame for {seconds:g} s: check the network and the camera") from None
    finally:
        requests.put(False)
        reader.join(_CLOSE_TIMEOUT_SECONDS)
