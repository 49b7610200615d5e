"""The per-target inputs of the network."""

from typing import Dict

import numpy as np

from runtime.inference.thermal_agc import ThermalAgc


class TemplateState:
    """One target's appearance. An :class:`~runtime.inference.session.InferenceSession` fills and reads it.

    Attributes:
        tensors: Host copies of the static and dynamic templates' features, and of their encoding.
        boxes: ``(2, 4)``, the target's center and size in each template, as fractions of the crop.
        agc: The target's thermal gain.
    """

    def __init__(self) -> None:
        self.tensors: Dict[str, np.ndarray] = {}
        self.boxes = np.zeros((2, 4), np.float32)
        self.agc = ThermalAgc()
