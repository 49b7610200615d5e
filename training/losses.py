"""The training losses."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from models.base import STRIDE, Network, Prediction, get_cell_centers
from models.ddfnet import DDFNet
from models.predictor import compute_gaussian_label
from training.data.composer import Batch


def compute_iou_and_giou(boxes: Tensor, truth: Tensor) -> tuple[Tensor, Tensor]:
    """Return IoU and generalized IoU of ``(N, 4, cells)`` center-and-size boxes."""
    low, high = boxes[:, :2] - boxes[:, 2:] / 2, boxes[:, :2] + boxes[:, 2:] / 2
    true_low, true_high = truth[:, :2] - truth[:, 2:] / 2, truth[:, :2] + truth[:, 2:] / 2
    intersection = (high.minimum(true_high) - low.maximum(true_low)).clamp(min=0)
    hull = high.maximum(true_high) - low.minimum(true_low)
    intersection, hull = intersection[:, 0] * intersection[:, 1], hull[:, 0] * hull[:, 1]
    union = boxes[:, 2] * boxes[:, 3] + truth[:, 2] * truth[:, 3] - intersection
    return intersection / union, intersection / union - (hull - union) / hull


def _compute_weighted_mean(values: Tensor, weights: Tensor) -> Tensor:
    return (values * weights).sum() / weights.sum().clamp(min=1)


def compute_quality_loss(
    prediction: Prediction, truth: Tensor, present: Tensor, offset: Tensor, grid: int
) -> dict:
    """DuSiamIE's loss: the score near the target's center learns the IoU of that cell's own box."""
    radius = (0.3 * truth[:, 2:]).clamp(min=0.8 / grid)
    distance = (offset / radius).square().sum(1)
    positive = (distance < 1) * present
    weights = positive + 0.15 * (distance < 3) * present
    # Every example has the same weight: weighting by cell count would make tracked boxes grow.
    weights = weights / weights.sum(1, keepdim=True).clamp(min=1)
    boxes = prediction.table[:, 1:]
    iou, giou = compute_iou_and_giou(boxes, truth)
    error = ((boxes - truth).abs() / truth[:, 2:].repeat(1, 2, 1).clamp(min=0.1)).mean(1)
    quality = iou.detach() * positive
    focus = (prediction.table[:, 0] - quality).square()
    entropy = F.binary_cross_entropy_with_logits(prediction.raw, quality, reduction="none")
    return {
        "score": 4 * (focus * entropy).sum() / positive.sum().clamp(min=1),
        "box": _compute_weighted_mean(2 * (1 - giou) + 2 * error, weights),
    }


def compute_tomp_loss(
    prediction: Prediction, truth: Tensor, present: Tensor, offset: Tensor, grid: int, sigma: float
) -> dict:
    """DDFNet's loss: the score regresses a Gaussian, and is unbounded below far from it."""
    label = compute_gaussian_label(offset * grid, sigma) * present
    error = torch.where(label >= 0.05, prediction.raw - label, prediction.raw.relu())
    # A target under one cell wide may hold no cell's center, so the nearest cell always counts.
    radius = (truth[:, 2:] / 2).clamp(0.5 / grid, 1 / grid)
    positive = (offset.abs() <= radius).all(1) * present
    return {
        "score": 100 * error.square().mean(),
        "box": _compute_weighted_mean(1 - compute_iou_and_giou(prediction.table[:, 1:], truth)[1], positive),
    }


def compute_light_loss(weights: Tensor, thumbnail: Tensor) -> Tensor:
    """Ties LIFA's visible weight to contrast. Under the tracking loss alone it learns a constant."""
    contrast = thumbnail.std((2, 3)).mean(1)
    return 0.5 * (weights[:, 0, 0] - 0.2 - 0.35 * (contrast / 16).clamp(max=1)).abs().mean()


class Objective(nn.Module):
    """A network with its losses: a batch in, named loss terms out."""

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        network = self.network
        crops = (
            crop.contiguous(memory_format=torch.channels_last).to(batch.box.dtype)
            for crop in (batch.visible, batch.thermal)
        )
        features, _ = network.extract_features(*crops)
        first, recent = (features[0].index_select(0, index) for index in (batch.first, batch.recent))
        thumbnail = batch.thumbnail[batch.recent]
        template = network.encode_template(first, recent, batch.template_boxes, thumbnail)
        prediction = network.predict(
            [tensor.index_select(0, batch.search) for tensor in features],
            *(tensor.index_select(0, batch.template) for tensor in template),
        )
        grid = network.crop // STRIDE
        truth, present = batch.box[:, :, None], batch.present[:, None]
        offset = get_cell_centers(grid, truth.device) - truth[:, :2]
        with torch.autocast(truth.device.type, enabled=False):
            if isinstance(network, DDFNet):
                return compute_tomp_loss(prediction, truth, present, offset, grid, network.predictor.sigma)
            losses = compute_quality_loss(prediction, truth, present, offset, grid)
            if network.uses_thumbnail:
                losses["light"] = compute_light_loss(template[-1].float(), thumbnail)
        return losses
