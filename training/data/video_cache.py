"""Random access to video files: each is unpacked once into the user's cache directory."""

import hashlib
import os
from pathlib import Path

import cv2

from runtime.errors import UserError
from runtime.utils.files import get_cache_directory, write_atomically


def unpack_video(video: Path) -> list[Path]:
    """Return a JPEG file for each frame of a video."""
    stat = video.stat()
    key = hashlib.sha256(os.fsencode(f"{video.resolve()} {stat.st_size} {stat.st_mtime_ns}")).hexdigest()
    directory = get_cache_directory() / "frames" / key[:16]
    done = directory / "count"
    if not done.exists():
        capture, count = cv2.VideoCapture(str(video)), 0
        while (frame := capture.read()[1]) is not None:
            write_atomically(directory / f"{count}.jpg", cv2.imencode(".jpg", frame)[1].tobytes())
            count += 1
        if not count:
            raise UserError(
                f"{video} is not a readable video: replace it or remove it from the training data"
            )
        write_atomically(done, str(count).encode())
    return [directory / f"{index}.jpg" for index in range(int(done.read_text()))]
