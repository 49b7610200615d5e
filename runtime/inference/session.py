"""One backend shared by any number of targets."""

from time import perf_counter
from typing import NamedTuple, Optional, Tuple

import numpy as np

from runtime.backends.base import Backend
from runtime.bundle import RESIDENT
from runtime.inference.frames import RegisteredFrame
from runtime.inference.preprocess import CropRegion, CropStatistics, Point, Preprocessor
from runtime.inference.template import TemplateState

Crops = Tuple[np.ndarray, np.ndarray]


class SearchRequest(NamedTuple):
    """The inputs of one search; see :meth:`Preprocessor.extract_crops` for ``thermal_lag``."""

    frame: RegisteredFrame
    region: CropRegion
    template: TemplateState
    thermal_lag: Optional[Point] = (0.0, 0.0)


class SearchOutput(NamedTuple):
    """The result of ``request``. ``prediction`` is ``(5, cells)`` and belongs to the caller."""

    request: SearchRequest
    prediction: np.ndarray
    statistics: CropStatistics


class InferenceSession:
    """Owns the buffers of ``backend``. No result depends on which target used them before.

    Attributes:
        crop_size: The side of a crop in pixels.
        uses_thumbnail: Whether a template's encoding depends on the lighting.
        crop_seconds: Accumulated time in preprocessing; the caller resets it.
        network_seconds: Accumulated time in the backend; the caller resets it.
    """

    def __init__(self, backend: Backend) -> None:
        self._backend, arrays = backend, backend.arrays
        self._preprocessor = Preprocessor(arrays["visible"], arrays["thermal"])
        self.crop_size, self.uses_thumbnail = len(arrays["visible"]), "thumbnail" in arrays
        self.crop_seconds = self.network_seconds = 0.0
        self._template_names = [
            name for name, tensor in backend.tensors.items() if tensor.kind == RESIDENT and name != "features"
        ]
        # The template whose tensors are on the device, and the search whose crops and features are.
        self._bound_template: Optional[TemplateState] = None
        self._latest_request: Optional[SearchRequest] = None

    def search(self, request: SearchRequest) -> SearchOutput:
        """Run the network on one crop."""
        frame, region, template, thermal_lag = request
        start = perf_counter()
        statistics = self._preprocessor.extract_crops(frame, region, template.agc, thermal_lag)
        cropped = perf_counter()
        if template is not self._bound_template:
            for name, value in template.tensors.items():
                self._backend.write(name, value)
            self._bound_template = template
        self._backend.run("search")
        self._latest_request = request
        self.crop_seconds += cropped - start
        self.network_seconds += perf_counter() - cropped
        return SearchOutput(request, self._backend.arrays["prediction"][0].copy(), statistics)

    def update_template(self, output: SearchOutput, box: Optional[np.ndarray]) -> None:
        """Encode the template of a search again, under the lighting of its crop.

        Args:
            output: The search.
            box: The target's center and size as fractions of the crop, which then becomes the dynamic
                template, and the static one if there is none yet. None keeps both.
        """
        self._restore_search(output)
        start = perf_counter()
        backend, template = self._backend, output.request.template
        if box is not None:
            for slot, name in enumerate(("first", "recent")):
                if name == "recent" or not template.tensors:
                    template.boxes[slot] = box
                    backend.copy("features", name)
        backend.arrays["boxes"][0] = template.boxes
        if self.uses_thumbnail:
            np.copyto(backend.arrays["thumbnail"], self._preprocessor.thumbnail)
        backend.run("template")
        template.tensors = {name: backend.read(name) for name in self._template_names}
        self.network_seconds += perf_counter() - start

    def get_crops(self, output: SearchOutput) -> Crops:
        """Return the visible and thermal crops of a search. They are valid until the session's next call."""
        self._restore_search(output)
        return self._preprocessor.visible, self._preprocessor.thermal

    def extract_crops(self, request: SearchRequest) -> Crops:
        """Return crops like :meth:`get_crops`, without running the network."""
        self._latest_request = None
        self._preprocessor.extract_crops(
            request.frame, request.region, request.template.agc, request.thermal_lag
        )
        return self._preprocessor.visible, self._preprocessor.thermal

    def _restore_search(self, output: SearchOutput) -> None:
        if output.request is not self._latest_request:
            self.search(output.request)
