"""Sensor degradation of composed views, and the tracker's contrast normalization."""

import torch
from torch import Tensor
from torch.nn import functional as F

from runtime.inference import preprocess
from training.data.sampling import (
    VIEW_COUNT,
    sample_bernoulli,
    sample_indices,
    sample_uniform,
    sample_view_jitter,
    upsample_knots,
)
from training.recipe import CONDITIONS

Conditions = dict[str, Tensor]  # A mask for each of CONDITIONS; at most one is true for a target.


def sample_conditions(shares: dict[str, float], count: int) -> Conditions:
    """Sample each target's condition by ``shares``; the remainder has two undegraded streams."""
    probabilities = torch.tensor([float(shares.get(name, 0)) for name in CONDITIONS])
    indices = torch.multinomial(
        torch.cat([probabilities, (1 - probabilities.sum(0, True)).clamp(min=0)]), count, True
    )
    return {name: indices == index for index, name in enumerate(CONDITIONS)}


def _add_smoke(visible: Tensor) -> Tensor:
    """Hide part or all of ``visible`` behind smoke, more often in the later views."""
    count, _, _, side, _ = visible.shape
    smoke = upsample_knots(sample_view_jitter(0.5, 0.15, count, 1, 4, 4), side)
    detail = upsample_knots(sample_view_jitter(1.0, 0.5, count, 1, 12, 12), side)
    thickness = sample_uniform(0.4, 1.5, count, VIEW_COUNT, 1, 1, 1)
    present = torch.rand(count, 1) < torch.tensor([0.35, 0.65, 0.9])
    density = (thickness + smoke + 0.1 * detail).clamp_(0, 1) * present.view(count, VIEW_COUNT, 1, 1, 1)
    color = sample_uniform(70, 220, count, 1, 1, 1, 1) + 10 * torch.randn(count, 1, 3, 1, 1)
    return visible.lerp(color + 30 * smoke + sample_uniform(2, 12, count, 1, 1, 1, 1) * detail, density)


def _reduce_resolution(images: Tensor, factors: Tensor) -> None:
    """Downsample and upsample each of ``(N, VIEW_COUNT, C, side, side)`` in place, by its integer factor."""
    side = images.shape[-1]
    for factor in factors.unique().tolist():
        if factor > 1:
            selected = factors == factor
            subset = images[selected]
            shrink = F.adaptive_avg_pool1d(torch.eye(side)[None], side // factor)[0]
            grow = F.interpolate(torch.eye(side // factor)[None], side, mode="linear")[0]
            images[selected] = grow.T @ (shrink.T @ (subset @ shrink)) @ grow


def _apply_motion_blur(views: Tensor) -> Tensor:
    """Blur each of ``(N, C, side, side)`` along one axis, as fast motion does."""
    count, _, side, _ = views.shape
    steps = torch.arange(side)
    weights = (-(((steps[:, None] - steps) / sample_uniform(1.5, 7, count, 1, 1, 1)) ** 2)).softmax(-1)
    return torch.where(sample_bernoulli(0.35, count, 1, 1, 1), weights @ views, views @ weights.mT)


def _shift_thermal(thermal: Tensor) -> Tensor:
    """Shift thermal views by a few pixels: parallax, and a slow camera's lag."""
    count, _, _, side, _ = thermal.shape
    shift = torch.randn(count, 1, 2) * 2.0 + torch.randn(count, VIEW_COUNT, 2) * 0.8
    shift = (shift * sample_bernoulli(0.5, count, 1, 1)).round().long()
    x, y = ((torch.arange(side) + shift[..., i, None]).clamp(0, side - 1) for i in (0, 1))
    rows = thermal.gather(3, y[:, :, None, :, None].expand_as(thermal))
    return rows.gather(4, x[:, :, None, None, :].expand_as(thermal))


def _apply_exposure(images: Tensor, gain: Tensor, level: Tensor, noise: Tensor) -> Tensor:
    """Scale about black, lift by ``level``, add sensor noise and round to eight bits."""
    unit_noise = torch.randn(VIEW_COUNT, *images.shape[2:])
    return (images * gain).add_(level).add_(unit_noise * noise).clamp_(0, 255).round_()


def simulate_sensors(
    views: Tensor, conditions: Conditions, covered: Tensor, blur: float
) -> tuple[Tensor, Tensor]:
    """Turn clean views into a visible and a thermal camera's frames.

    Args:
        views: The composed views; changed in place.
        conditions: The degradation of each target's streams.
        covered: ``(N, VIEW_COUNT)`` the views in which both lenses are covered.
        blur: The share of targets that are far away, and so seen at a low resolution.
    """
    count = len(views)
    per_target, per_view = (count, 1, 1, 1, 1), (count, VIEW_COUNT, 1, 1, 1)
    blurred = sample_bernoulli(0.07, count, VIEW_COUNT)
    views[blurred] = _apply_motion_blur(views[blurred])
    visible, thermal = views[:, :, :3], views[:, :, 3:]
    shaded = sample_indices(0.3, count)
    visible[shaded] *= upsample_knots(
        sample_view_jitter(0.3, 0.08, len(shaded), 1, 6, 6).exp(), views.shape[-1]
    )
    visible[conditions["smoke"]] = _add_smoke(visible[conditions["smoke"]])
    gray = sample_bernoulli(0.08, count)
    visible[gray] = visible[gray].mean(2, keepdim=True).expand(-1, -1, 3, -1, -1)

    downscale = torch.where(sample_bernoulli(blur, count, 1), torch.randint(2, 5, (count, 1)), 1)
    defocus = sample_bernoulli(0.08, count, VIEW_COUNT) * torch.randint(1, 3, (count, VIEW_COUNT))
    _reduce_resolution(visible, downscale + defocus)
    _reduce_resolution(thermal, downscale + torch.randint(0, 3, (count, 1)).expand(count, VIEW_COUNT))

    uncovered = ~covered.view(per_view)
    dark = conditions["dark"].view(per_target) & (
        torch.rand(per_target) < torch.tensor([0.6, 0.9, 1.0]).view(-1, 1, 1, 1)
    )
    gain = (
        sample_view_jitter(0.25, 0.08, count, 1, 1, 1) + sample_view_jitter(0.05, 0.015, count, 3, 1, 1) - 0.1
    ).exp()
    gain = gain * torch.where(sample_bernoulli(0.1, *per_view), sample_uniform(0.2, 0.6, *per_view), 1.0)
    gain = gain * torch.where(dark, sample_uniform(0, 0.3, *per_target) ** 2, 1.0) * uncovered
    level = torch.where(
        dark & sample_bernoulli(0.25, *per_target),
        sample_uniform(60, 240, *per_target),
        sample_uniform(0, 15, *per_target),
    )
    has_visible = ~conditions["no_visible"].view(per_target)
    visible = _apply_exposure(
        visible, gain * has_visible, level, sample_uniform(0, 2.2, *per_target) ** 2 * has_visible
    )

    # A thermal stream may also drop out for a moment, as when its shutter closes.
    dropout = sample_bernoulli(0.05, count, 1) & (torch.arange(VIEW_COUNT) == VIEW_COUNT - 1)
    undegraded = ~torch.stack(list(conditions.values())).any(0)
    has_thermal = ~(conditions["no_thermal"][:, None] | dropout & undegraded[:, None]).view(per_view)
    gain = torch.where(
        conditions["flat_thermal"].view(per_target),
        sample_uniform(0, 0.08, *per_target),
        sample_uniform(0.3, 1.1, *per_target),
    )
    gain = gain * torch.where(sample_bernoulli(0.08, *per_target), -1, 1) * has_thermal * uncovered
    noise = sample_uniform(0, 1.8, *per_target) ** 2 * has_thermal
    return visible, _apply_exposure(_shift_thermal(thermal), gain, 128 - 128 * gain, noise)


def sample_thumbnails(images: Tensor) -> Tensor:
    """Subsample ``images`` as the tracker does to measure a crop's contrast."""
    indices = torch.arange(preprocess.THUMBNAIL_SIZE) * images.shape[-1] // preprocess.THUMBNAIL_SIZE
    return images[..., indices, :][..., indices]


def normalize_contrast(images: Tensor, target_std: float) -> Tensor:
    """Apply the tracker's contrast normalization to a batch of ``images`` on their device."""
    std, mean = torch.std_mean(sample_thumbnails(images), (-3, -2, -1), correction=0, keepdim=True)
    gain = target_std / std.clamp(min=target_std / preprocess.MAX_CONTRAST_GAIN)
    return (images * gain).add_(preprocess.NORMALIZED_MEAN - gain * mean).clamp_(0, 255)
