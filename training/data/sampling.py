"""Random samples and random fields, created on the default device."""

import torch
from torch import Tensor
from torch.nn import functional as F

VIEW_COUNT = 3  # Of each target: long ago, shortly before, and now.


def sample_uniform(low: float, high: float, *shape: int) -> Tensor:
    """Sample a tensor of ``shape`` uniformly from ``low`` to ``high``."""
    return torch.empty(shape).uniform_(low, high)


def sample_bernoulli(probability: float, *shape: int) -> Tensor:
    """Sample a Bernoulli(``probability``) mask of ``shape``."""
    return torch.rand(shape) < probability


def sample_sign(probability: float, *shape: int) -> Tensor:
    """Sample -1 with ``probability``, else 1."""
    return 1 - 2 * sample_bernoulli(probability, *shape).float()


def sample_indices(probability: float, count: int) -> Tensor:
    """Select each of ``count`` indices with ``probability``."""
    return sample_bernoulli(probability, count).nonzero()[:, 0]


def sample_view_jitter(far_std: float, near_std: float, count: int, *shape: int) -> Tensor:
    """Sample normal noise for each view: ``near_std`` each, plus ``far_std`` that the later views share."""
    first, later = (torch.randn(2, count, 1, *shape) * far_std).unbind()
    return torch.randn(count, VIEW_COUNT, *shape) * near_std + torch.cat(
        [first, *[later] * (VIEW_COUNT - 1)], 1
    )


def build_interpolation_matrix(knot_count: int, side: int) -> Tensor:
    """Return the ``(knot_count, side)`` matrix of linear interpolation; ``interpolate`` is slower."""
    return F.interpolate(torch.eye(knot_count)[None], side, mode="linear", align_corners=True)[0]


def upsample_knots(knots: Tensor, side: int) -> Tensor:
    """Interpolate ``(N, C, k, k)`` ``knots`` to a smooth field of ``side`` pixels."""
    weights = build_interpolation_matrix(knots.shape[-1], side)
    return weights.T @ knots @ weights
