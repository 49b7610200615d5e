"""An inference session whose outputs come from a script instead of a network."""

import numpy as np

from runtime.inference.preprocess import CropStatistics
from runtime.inference.session import SearchOutput

GRID = 10


class ScriptedSession:
    """Predicts those ``objects`` (center x, center y, width, height, score) that a crop contains."""

    crop_size, uses_thumbnail = 160, True

    def __init__(self):
        self.objects, self.statistics = [], CropStatistics(100, 40, 30)
        self.regions, self.template_boxes = [], []
        self._crops = np.zeros((160, 160, 3), np.uint8), np.zeros((160, 160), np.uint8)

    def search(self, request):
        region = request.region
        self.regions.append(region)
        prediction = np.full((5, GRID**2), 0.001, np.float32)
        for x, y, width, height, score in self.objects:
            u, v = (x - region.x) / region.width + 0.5, (y - region.y) / region.height + 0.5
            if 0 <= u < 1 and 0 <= v < 1:
                cell = int(v * GRID) * GRID + int(u * GRID)
                prediction[:, cell] = score, u, v, width / region.width, height / region.height
        return SearchOutput(request, prediction, self.statistics)

    def update_template(self, output, box):
        self.template_boxes.append(box)

    def get_crops(self, _):
        return self._crops

    extract_crops = get_crops
