"""DuSiamIE's template encoding, and its correlation with a search crop.

Both streams and both templates share each matrix product: streams lie along the batch axis and templates in
block-diagonal matrices. No tensor exceeds rank 4 and no product broadcasts, as :mod:`export.lint` requires.
"""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from models.base import get_cell_centers

VALUE_CHANNELS = 8  # Channels that a matched template cell passes to the head.
PART_COUNT = 8  # Regions of the target whose mean keys are correlated.
# Center x, center y and standard deviation of each part, in units of the target's half size.
PARTS = [(0.0, 0.0, 0.7), (0, 0, 0.3), (0, -0.7, 0.35), (0, 0.7, 0.35)]
PARTS += [(x, y, 0.35) for x in (-0.7, 0.7) for y in (-0.4, 0.4)]


class TemplateEncoder(nn.Module):
    """Encodes two labelled crops as keys, values and a correlation kernel.

    Every cell of a template is a key, background included, so that a distractor that was visible beside the
    target is matched to itself. A key's value encodes its position relative to the target.

    Args:
        grid: The number of cells along a crop's side.
        key_channels: The channel count of each stream's keys.
        refiner_width: The width of a small network that corrects values and part weights from the template's
            appearance, since a box also contains background; 0 for none.
    """

    box_scale: Tensor
    centers: Tensor
    label_weight: Tensor
    label_bias: Tensor
    residual_scale: Tensor
    parts: Tensor
    block_mask: Tensor

    def __init__(self, grid: int, key_channels: int, refiner_width: int) -> None:
        super().__init__()
        self.grid, self.key_channels = grid, key_channels
        constants = {
            "box_scale": torch.tensor([-1, -1, 0.5, 0.5]).view(4, 1),
            "centers": F.pad(get_cell_centers(grid), (0, 0, 0, 2)),
            "label_weight": torch.tensor([2.0, 2, 8, 8, 8, 8]).diag()[..., None],
            "label_bias": torch.tensor([0.0, -1, 0, 0, 0, 0]),
            "residual_scale": torch.tensor([1.0] * VALUE_CHANNELS + [0.05] * PART_COUNT)[:, None],
            "parts": torch.tensor(PARTS).T.reshape(3, PART_COUNT, 1),
            "block_mask": torch.block_diag(*[torch.ones(VALUE_CHANNELS, grid**2)] * 2),
        }
        for name, value in constants.items():
            self.register_buffer(name, value, persistent=False)
        self.label_encoder = nn.Sequential(
            nn.Conv1d(6, 32, 1), nn.ReLU(), nn.Conv1d(32, VALUE_CHANNELS - 6, 1)
        )
        self.logit_scale = nn.Parameter(torch.full((2,), math.log(14.0)))
        self.refiner = None
        if refiner_width:
            output_conv = nn.Conv2d(refiner_width, VALUE_CHANNELS + PART_COUNT, 1, bias=False)
            nn.init.zeros_(output_conv.weight)
            self.refiner = nn.Sequential(
                *(nn.Conv2d(2 * key_channels + VALUE_CHANNELS, refiner_width, 3, padding=1), nn.ReLU()),
                *(nn.Conv2d(refiner_width, refiner_width, 3, padding=1), nn.ReLU()),
                output_conv,
            )

    def forward(self, first: Tensor, recent: Tensor, boxes: Tensor, weights: Tensor) -> tuple[Tensor, ...]:
        """Encode keys ``(B, stream, channels, cells)``, ``boxes`` ``(B, 2, 4)`` and stream ``weights``."""
        grid, cells, channels = self.grid, self.grid**2, self.key_channels
        offset, half = (boxes.reshape(-1, 4, 1) * self.box_scale + self.centers).split(2, 1)
        margin = half - offset.abs()
        # The fraction of each cell that the box covers along each axis, and a softer version.
        inside, near = (margin * grid + 0.5).clamp(0, 1), (margin * (grid / 2) + 1).clamp(0, 1)
        inside, near = inside[:, :1] * inside[:, 1:], near[:, :1] * near[:, 1:]
        label = torch.cat([inside, near, offset * near, half * near], 1)
        label = F.conv1d(label, self.label_weight, self.label_bias)
        values = torch.cat([label, self.label_encoder(label)], 1)

        distance = (
            (offset / half.clamp(min=0.5 / grid)).view(-1, 2, 1, cells) - self.parts[:2]
        ) / self.parts[2]
        pooling = (-0.5 * (distance * distance).sum(1)).softmax(-1)
        if self.refiner:
            crops = torch.cat([first, recent], 1).view(-1, 2 * channels, grid, grid)
            residual = self.refiner(torch.cat([crops, values.view(-1, VALUE_CHANNELS, grid, grid)], 1))
            residual = residual.reshape(-1, VALUE_CHANNELS + PART_COUNT, cells) * self.residual_scale
            values = values + residual[:, :VALUE_CHANNELS]
            pooling = pooling + residual[:, VALUE_CHANNELS:]

        keys, weights = torch.cat([first, recent], 3), 2 * weights.view(-1, 2, 1, 1)
        kernel = (self._build_block_diagonal(pooling) * (3 * weights)) @ keys.transpose(2, 3)
        return (
            keys * self.logit_scale.exp().view(2, 1, 1),
            self._build_block_diagonal(values) * weights,
            kernel,
        )

    def _build_block_diagonal(self, rows: Tensor) -> Tensor:
        """Arrange the two templates' ``(B * 2, 8, cells)`` as ``(B, 1, 2 * 8, 2 * cells)``."""
        rows = rows.view(-1, 1, 2 * VALUE_CHANNELS, self.grid**2)
        return torch.cat([rows, rows], 3) * self.block_mask


class Correlation(nn.Module):
    """The head's input: fused appearance, the values of matching template cells, and part similarities."""

    def __init__(self, grid: int) -> None:
        super().__init__()
        self.grid = grid

    def forward(
        self,
        queries: Tensor,
        appearance: Tensor,
        keys: Tensor,
        values: Tensor,
        kernel: Tensor,
        weights: Tensor,
    ) -> Tensor:
        cells = self.grid**2
        queries, keys, values, kernel = (
            tensor.reshape(-1, int(tensor.shape[2]), int(tensor.shape[3]))
            for tensor in (queries, keys, values, kernel)
        )
        # Each template has its own softmax.
        attention = (queries.transpose(1, 2) @ keys).view(-1, 2 * cells, cells).softmax(-1)
        maps = [
            (weights @ appearance, int(appearance.shape[2]) // cells),
            (values @ attention.view(-1, cells, 2 * cells).transpose(1, 2), 4 * VALUE_CHANNELS),
            (kernel @ queries, 4 * PART_COUNT),
        ]
        return torch.cat([x.view(-1, channels, self.grid, self.grid) for x, channels in maps], 1)
