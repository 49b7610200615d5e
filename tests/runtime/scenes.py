"""Small synthetic scenes with a movable target, for tests of tracking behavior."""

import cv2
import numpy as np

from runtime.boxes import compute_iou


def _generate_texture(seed, size, cell, low, high):
    cells = np.random.RandomState(seed).randint(low, high, (size[1] // cell + 2, size[0] // cell + 2, 3))
    return cv2.resize(cells.astype(np.uint8), size, interpolation=cv2.INTER_CUBIC)


class Scene:
    """A textured ground and a warm, patterned target."""

    def __init__(self, size=(480, 360), target=(36, 48)):
        self.size, self.target = size, target
        self.ground = cv2.addWeighted(
            _generate_texture(0, size, 40, 60, 170), 0.8, _generate_texture(1, size, 5, 0, 200), 0.2, 0
        )
        self.heat = _generate_texture(2, size, 50, 60, 110)[:, :, 0].copy()
        self.random = np.random.RandomState(3)

    def frames(self, *corners, other=None):
        """The target at each top-left corner, and a distractor of another color at ``other``."""
        visible, thermal = self.ground.copy(), self.heat.copy()
        for corner in corners:
            self._draw(visible, thermal, corner, (30, 40, 220), (240, 240, 240), 215)
        if other:
            self._draw(visible, thermal, other, (200, 120, 20), (20, 70, 20), 150)
        return visible, cv2.add(thermal, self.random.randint(0, 3, thermal.shape, np.uint8))

    def _draw(self, visible, thermal, corner, body, stripe, heat):
        (x, y), (w, h) = corner, self.target
        for image, outer, inner in ((visible, body, stripe), (thermal, heat, heat - 50)):
            cv2.ellipse(image, (x + w // 2, y + h // 2), (w // 2, h // 2), 0, 0, 360, outer, -1)
            cv2.rectangle(image, (x + w // 5, y + h // 3), (x + w * 4 // 5, y + h // 2), inner, -1)

    def covered(self, noise):
        """Both lenses covered: black, or dark with sensor noise."""
        width, height = self.size
        frame = self.random.randint(0, noise + 1, (height, width, 4), np.uint8)
        return frame[:, :, :3].copy(), frame[:, :, 3].copy()

    def box(self, corner):
        return (*corner, *self.target)

    def iou(self, result, corner):
        return float(compute_iou(result.box, self.box(corner)))
