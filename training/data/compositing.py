"""Compositing patches into views: warps, pasted sprites and synthesized streams.

Views are ``(targets, VIEW_COUNT, 4, side, side)`` floats from 0 to 255: B, G, R, thermal. Coordinates in a
view run from -1 to 1, as in ``grid_sample``.
"""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from training.data.patches import SPRITE_EXTENT, SPRITE_SIZE, Patch
from training.data.sampling import (
    VIEW_COUNT,
    build_interpolation_matrix,
    sample_bernoulli,
    sample_sign,
    sample_uniform,
    sample_view_jitter,
    upsample_knots,
)

KNOT_COUNT = 9


class Pose(NamedTuple):
    """Where a patch lies in each view.

    Attributes:
        center: ``(N, VIEW_COUNT, 2)`` the position of its center.
        half: ``(N, VIEW_COUNT, 2)`` half its width and height; a negative width mirrors it.
        angle: ``(N, VIEW_COUNT)`` radians.
    """

    center: Tensor
    half: Tensor
    angle: Tensor


def warp_patches(pixels: Tensor, pose: Pose, side: int, deformation: Tensor | None, padding: str) -> Tensor:
    """Sample ``pixels`` ``(N, 1 or views, C, h, w)`` at ``pose``, with knots shifted by ``deformation``."""
    count, views, channels = pixels.shape[:3]
    steps = torch.linspace(-1 + 1 / side, 1 - 1 / side, KNOT_COUNT)
    x, y = (
        steps.view(1, -1) - pose.center[..., 0, None, None],
        steps.view(-1, 1) - pose.center[..., 1, None, None],
    )
    cos, sin = pose.angle.cos()[..., None, None], pose.angle.sin()[..., None, None]
    knots = torch.stack([cos * x + sin * y, cos * y - sin * x], 2)
    knots = (knots if deformation is None else knots + deformation) / pose.half[..., None, None]
    # The views of one patch are stacked into one tall grid, so the patch is not copied.
    weights = build_interpolation_matrix(KNOT_COUNT, side)
    rows = weights.T @ knots.permute(0, 1, 3, 4, 2).flatten(3)
    grid = (rows @ torch.kron(weights, torch.eye(2))).view(count * views, -1, side, 2)
    sampled = F.grid_sample(pixels.flatten(0, 1), grid, padding_mode=padding, align_corners=False)
    if views == 1:
        return sampled.view(count, channels, VIEW_COUNT, side, side).transpose(1, 2)
    return sampled.view(count, VIEW_COUNT, channels, side, side)


def synthesize_thermal(color: Tensor, base: Tensor, amplitude: Tensor) -> Tensor:
    """Synthesize a thermal image for ``color`` ``(N, V, 3, h, w)``: the same edges, other levels."""
    count = len(color)
    mix = torch.randn(count, 1, 1, 3) * sample_uniform(0.003, 0.012, count, 1, 1, 1)
    wave = (mix @ color.flatten(3)).add_(sample_uniform(0, 6.3, count, 1, 1, 1)).sin_()
    return wave.mul_(amplitude.view(-1, 1, 1, 1)).add_(base.view(-1, 1, 1, 1)).view_as(color[:, :, :1])


def synthesize_missing_stream(patch: Patch) -> Tensor:
    """Return the pixels of ``patch``, with the stream that its source lacks synthesized."""
    pixels = patch.pixels
    lacks_thermal = (~patch.real[:, 1]).nonzero()[:, 0]
    base, amplitude = sample_uniform(70, 150, len(lacks_thermal)), sample_uniform(20, 90, len(lacks_thermal))
    pixels[lacks_thermal, :, 3:] = synthesize_thermal(pixels[lacks_thermal, :, :3], base, amplitude)
    lacks_visible = (~patch.real[:, 0]).nonzero()[:, 0]
    shape = (len(lacks_visible), 1, 1, 1, 1)
    phase = sample_uniform(0, 6.3, *shape) + torch.randn(len(lacks_visible), 1, 3, 1, 1) * 0.15
    pixels[lacks_visible, :, :3] = 110 + 70 * torch.sin(
        pixels[lacks_visible, :, 3:] * sample_uniform(0.01, 0.04, *shape) + phase
    )
    return pixels


def randomize_colors(color: Tensor) -> Tensor:
    """Mix the channels of each of ``(N, V, 3, h, w)`` at random, and invert some."""
    count = len(color)
    flip = sample_sign(0.4, count, 1, 1, 1)
    mix = (torch.randn(count, 1, 3, 3) * 2).softmax(-1) * sample_uniform(0.5, 1.2, count, 1, 3, 1) * flip
    return (mix @ color.flatten(3) + (flip < 0) * 230).view_as(color)


def sample_thermal_levels(count: int) -> Tensor:
    """Sample thermal levels for ``count`` objects, most of them warmer than their surroundings."""
    return torch.where(
        sample_bernoulli(0.65, count), sample_uniform(145, 220, count), sample_uniform(30, 200, count)
    )


def _build_sprite_grid() -> Tensor:
    """Return ``(SPRITE_SIZE, SPRITE_SIZE, 2)``: x and y of each pixel, where the object spans -1 to 1."""
    steps = torch.linspace(-SPRITE_EXTENT, SPRITE_EXTENT, SPRITE_SIZE)
    return torch.stack(torch.meshgrid(steps, steps, indexing="xy"), -1)


def build_sprite(color: Tensor, mask: Tensor, thermal_level: Tensor, settled: float = 0.0) -> Tensor:
    """Return six channels: B, G, R, thermal, the mask from 0 to 1, and the visible stream's alpha.

    The fraction ``settled`` of the sprites include an irregular piece of their own photo. Their outlines are
    real, so the network cannot find objects by compositing artifacts.
    """
    count, mask = len(color), mask / 255
    thermal = synthesize_thermal(color, thermal_level, sample_uniform(10, 75, count))
    edge_distance = SPRITE_EXTENT - _build_sprite_grid().abs().amax(-1)
    context = edge_distance * upsample_knots(sample_uniform(0.5, 5, count, 1, 1, 5, 5), SPRITE_SIZE)
    alpha = mask.maximum(context.clamp_(0, 1) * sample_bernoulli(settled, count, 1, 1, 1, 1))
    return torch.cat([color, thermal, mask, alpha], 2)


def cut_sprite(views: Tensor, boxes: Tensor) -> Tensor:
    """Cut sprites from ``(N, 4, side, side)`` views at their boxes, with a soft oval edge."""
    square = _build_sprite_grid()
    grid = 2 * boxes[:, None, None, :2] - 1 + square * boxes[:, None, None, 2:]
    mask = (4 * (1.2 - square.norm(dim=-1))).clamp(0, 1).expand(len(views), 2, -1, -1)
    pixels = F.grid_sample(views, grid, padding_mode="border", align_corners=False)
    return torch.cat([pixels, mask], 1)[:, None]


def paste_sprites(views: Tensor, sprites: Tensor, pose: Pose, opacity: Tensor, deformation: float) -> Tensor:
    """Draw sprites over views in place, and return their masks.

    Args:
        views: The views to change.
        sprites: One per target, from :func:`build_sprite`.
        pose: Where each lies.
        opacity: ``(N, VIEW_COUNT, 2)`` the opacity of each in the visible and in the thermal stream.
        deformation: The largest displacement, as a fraction of its size.
    """
    count = len(views)
    displacement = sample_view_jitter(1.0, 0.45, count, 2, KNOT_COUNT, KNOT_COUNT) * sample_uniform(
        0.2 * deformation, deformation, count, 1, 1, 1, 1
    )
    sprite_pose = pose._replace(half=pose.half * SPRITE_EXTENT)
    warped = warp_patches(
        sprites, sprite_pose, views.shape[-1], displacement * pose.half.abs()[..., None, None], "zeros"
    )
    mask, alpha = warped[:, :, 4:5], warped[:, :, 5:]
    light = (
        sample_view_jitter(0.12, 0.03, count, 1, 1, 1) + sample_view_jitter(0.04, 0.01, count, 3, 1, 1)
    ).exp()
    views[:, :, :3].lerp_(warped[:, :, :3].mul_(light), alpha * opacity[..., 0, None, None, None])
    views[:, :, 3:].lerp_(warped[:, :, 3:4], mask * opacity[..., 1, None, None, None])
    return mask[:, :, 0]


def compute_mask_box(mask: Tensor) -> Tensor:
    """Return the center and size of ``(..., side, side)`` masks, as fractions of the view."""
    side = mask.shape[-1]
    covered = torch.stack([mask.amax(-2), mask.amax(-1)], -2) > 0.5
    index = torch.arange(side)
    low, high = torch.where(covered, index, side).amin(-1), torch.where(covered, index + 1, 0).amax(-1)
    return torch.cat([(low + high) / 2, (high - low).clamp(min=2)], -1) / side


def render_box_mask(boxes: Tensor, side: int, edge: float = 1e-6) -> Tensor:
    """Return ``(..., side, side)``: 1 inside each center-and-size box, fading over ``edge`` of the view."""
    steps = (torch.arange(side) + 0.5) / side
    depths = (boxes[..., i + 2, None] / 2 - (steps - boxes[..., i, None]).abs() for i in (0, 1))
    x, y = ((depth / edge + 0.5).clamp(0, 1) for depth in depths)
    return y[..., :, None] * x[..., None, :]
