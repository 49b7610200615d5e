"""Writers of tiny data sets in the layouts that training reads."""

import cv2
import numpy as np

BOX = [20, 12, 24, 30]


def image(path, frame=0):
    """A dark image with a white target in ``BOX``; its background tells the frame number."""
    image = np.full((60, 80, 3), 10 * frame, np.uint8)
    image[12:42, 20:44] = 255
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(cv2.imencode(path.suffix.lower(), image)[1].tobytes())


def frames(directory, count=3, name="{:04d}.jpg"):
    for frame in range(count):
        image(directory / name.format(frame), frame)


def rows(path, count=3, values=BOX, separator=","):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text((separator.join(map(str, values)) + "\n") * count)


def lasher_sequence(directory):
    frames(directory / "visible", name="v{}.jpg")
    frames(directory / "infrared", name="i{}.jpg")
    for name in ("init.txt", "visible.txt", "infrared.txt"):
        rows(directory / name)
