"""The interface that every tracking network provides to training, export and the PyTorch backend."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from models.backbones import Backbone
from runtime.errors import UserError

STRIDE = 16


@dataclass
class Prediction:
    """A network's output at every cell of the search crop.

    Attributes:
        raw: ``(B, cells)`` scores in the form that the model's loss takes.
        table: ``(B, 5, cells)`` confidence from 0 to 1, then center x, center y, width and height as
            fractions of the crop.
    """

    raw: Tensor
    table: Tensor


class Network(nn.Module, ABC):
    """A stateless tracker in three steps: extract features, encode a template, predict.

    Crops are BGR and gray, 0 to 255. Boxes are center x, center y, width and height as fractions of
    their crop. Every reshape leaves the batch size as -1, so that one graph serves any batch size.

    Attributes:
        config: The constructor's arguments; stored with the weights.
        tracking: The fields of :class:`runtime.settings.Settings`; stored with the weights.
        crop: The side of a crop in pixels.
        uses_thumbnail: Whether :meth:`encode_template` reads ``thumbnail``.
        template_names: The names of the tensors that :meth:`encode_template` returns.
        diagnostic_labels: For each diagnostic output, the labels along each of its axes.
        sensitive: For ``fp16`` and ``int8``, substrings of the paths of modules that must run at a higher
            precision.
    """

    template_names: ClassVar[tuple[str, ...]]
    diagnostic_labels: ClassVar[dict[str, list[list[str]]]] = {}
    sensitive: ClassVar[dict[str, tuple[str, ...]]]
    name: str
    config: dict[str, Any]
    tracking: dict[str, Any]
    crop: int
    uses_thumbnail: bool

    def configure(self, **settings: Any) -> None:
        """Apply ``settings`` that need no other weights, as the stages of a recipe do."""
        if settings:
            raise UserError(f"{self.name} has no setting {next(iter(settings))!r}: remove it from the stage")

    def get_backbones(self) -> list[Backbone]:
        """Return the visible stream's backbone, then the thermal's if it has its own."""
        return [module for module in self.modules() if isinstance(module, Backbone)]

    @abstractmethod
    def fuse_layers(self) -> "Network":
        """Return an inference-only copy that computes the same predictions with fewer kernels."""

    @abstractmethod
    def extract_features(self, visible: Tensor, thermal: Tensor) -> tuple[list[Tensor], dict[str, Tensor]]:
        """Return a crop's feature tensors and named diagnostics. Templates are encoded from the first."""

    @abstractmethod
    def encode_template(
        self, first: Tensor, recent: Tensor, boxes: Tensor, thumbnail: Tensor | None
    ) -> tuple[Tensor, ...]:
        """Encode the target from the features of two crops.

        Args:
            first: The features of the static template, which is the first frame's crop.
            recent: The features of the dynamic template, which is a later crop.
            boxes: ``(B, 2, 4)``, the target in each. Until the first update, both are the static template's.
            thumbnail: The latest visible crop before contrast normalization, 40 pixels a side.
        """

    @abstractmethod
    def predict(self, features: list[Tensor], *template: Tensor) -> Prediction:
        """Locate the target of ``template`` in a crop's ``features``."""


def get_cell_centers(grid: int, device: torch.device | None = None) -> Tensor:
    """Return ``(2, cells)``: x and y of each cell's center as fractions of the crop, in row-major order."""
    steps = (torch.arange(grid, device=device) + 0.5) / grid
    return torch.stack([steps.expand(grid, -1), steps[:, None].expand(-1, grid)]).flatten(1)
