"""Decoding on a worker thread, concurrently with tracking."""

from collections import deque
from concurrent.futures import ThreadPoolExecutor
from typing import Iterable, Iterator

import numpy as np

QUEUE_BYTES = 8 << 20
QUEUE_FRAMES = 4


def prefetch_images(stream: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
    """Yield the images of ``stream`` while later ones are decoded: at least one, within the queue limits.

    An error is raised in order, after every image before it.
    """
    images = iter(stream)
    with ThreadPoolExecutor(1, "decode") as pool:
        queue = deque([pool.submit(lambda: next(images, None))])
        while True:
            image = queue.popleft().result()
            if image is None:
                return
            while len(queue) < min(max(QUEUE_BYTES // image.nbytes, 1), QUEUE_FRAMES):
                queue.append(pool.submit(lambda: next(images, None)))
            yield image
