"""Composing training examples on the training device.

Each target has three views: long ago, shortly before, and now. The features of every view are extracted once
and serve both as a search crop and as a template for the other two, so three crops give three examples.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from runtime.inference.preprocess import THERMAL_STD, VISIBLE_STD, compute_crop_extent
from training.data import compositing
from training.data.compositing import KNOT_COUNT, Pose
from training.data.degradations import (
    Conditions,
    normalize_contrast,
    sample_conditions,
    sample_thumbnails,
    simulate_sensors,
)
from training.data.patches import (
    PATCH_AREA_FACTOR,
    PATCH_ASPECT_ADAPTATION,
    SPRITE_EXTENT,
    SPRITE_SIZE,
    Patch,
    Pool,
)
from training.data.sampling import (
    VIEW_COUNT,
    sample_bernoulli,
    sample_indices,
    sample_sign,
    sample_uniform,
    sample_view_jitter,
)
from training.recipe import SOURCES, Mix

# Rotation and deformation grow a sprite's box by this factor. A bias in size would accumulate over frames.
_BOX_GROWTH = 1.045
MAX_CROP_ENLARGEMENT = 1.5
_MAX_IDENTITY = 2**32


class Batch(NamedTuple):
    """``N`` views, and ``M`` examples that index them: one for each view, then the negatives.

    Attributes:
        visible: uint8 ``(N, 3, side, side)`` crops as the tracker would feed them.
        thermal: uint8 ``(N, 1, side, side)``.
        thumbnail: ``(N, 3, 40, 40)`` the visible crop before contrast normalization.
        first: ``(N,)`` for each view, the index of the view that is its static template.
        recent: ``(N,)`` the index of the view that is its dynamic template.
        template_boxes: ``(N, 2, 4)`` the boxes of those two; the dynamic template's is noisy.
        search: ``(M,)`` the index of each example's search crop.
        template: ``(M,)`` the index of the view whose templates it is searched with.
        box: ``(M, 4)`` the target's center and size, as fractions of the crop.
        present: ``(M,)`` whether the target is visible.
    """

    visible: Tensor
    thermal: Tensor
    thumbnail: Tensor
    first: Tensor
    recent: Tensor
    template_boxes: Tensor
    search: Tensor
    template: Tensor
    box: Tensor
    present: Tensor

    def mirror(self) -> "Batch":
        """Return the batch flipped horizontally."""
        images = {name: getattr(self, name).flip(-1) for name in ("visible", "thermal", "thumbnail")}
        boxes = {name: getattr(self, name).clone() for name in ("template_boxes", "box")}
        for box in boxes.values():
            box[..., 0] = 1 - box[..., 0]
        return self._replace(**images, **boxes)


class Composer:
    """Composes batches from patch pools.

    Args:
        pools: Patches by kind: ``clips``, ``stills``, ``scenes`` and ``cutouts``; some may be missing.
        mix: The shares of each kind of example and of each difficulty.
        side: Pixels a side of a view.
        tracking: The model's tracking settings, which define a crop's extent.
    """

    def __init__(self, pools: dict[str, Pool], mix: Mix, side: int, tracking: dict) -> None:
        self.pools, self.mix, self.side = pools, mix, side
        self.area_factor, self.aspect_adaptation = (
            tracking["search_area_factor"],
            tracking["aspect_adaptation"],
        )

    def compose(self, targets: int, batches: int = 1) -> list[Batch]:
        """Compose ``batches`` batches of ``targets`` times three views."""
        kinds = [kind for kind in self.pools if self.mix.sources.get(kind, 0) > 0]
        if "scenes" not in self.pools and "cutouts" in kinds:
            kinds.remove("cutouts")
        probabilities = torch.tensor([float(self.mix.sources[kind]) for kind in kinds])
        counts = (
            torch.multinomial(probabilities, targets * batches, True).bincount(minlength=len(kinds)).tolist()
        )
        parts = [self._compose_targets(kind, count) for kind, count in zip(kinds, counts) if count]
        columns = [torch.cat(column) for column in zip(*parts)]
        return [
            self._build_batch(*(column[index::batches] for column in columns)) for index in range(batches)
        ]

    def _compose_targets(self, kind: str, count: int) -> tuple[Tensor, ...]:
        """Return the visible and thermal views, boxes, drift, presence and sort keys of ``count`` targets."""
        conditions = sample_conditions(self.mix.conditions, count)
        absent = sample_bernoulli(self.mix.absent, count, 1) & (torch.arange(VIEW_COUNT) == VIEW_COUNT - 1)
        patch = self.pools[kind].sample(count, aspect_bias=1.5 if kind == "cutouts" else 0.3)
        # The tracker's error in center and log size, which the later views share.
        drift = torch.randn(count, 1, 4) * sample_uniform(0, self.mix.drift, count, 1, 1)
        drift = drift * torch.tensor([0.5, 0.5, 1, 1]) * (torch.arange(VIEW_COUNT) > 0)[:, None]
        if kind == "cutouts":
            views, boxes = self._paste_targets(patch, conditions, absent, drift)
        else:
            if kind == "clips":
                absent &= sample_bernoulli(0.4, count, 1)  # Clips also have absent views of their own.
            views, boxes = self._warp_targets(kind, patch, absent, drift)
            absent[:, -1] |= patch.absent
        occlusion = self._occlude(views, boxes)
        covered = absent & sample_bernoulli(0.12, count, 1)
        frames = simulate_sensors(views, conditions, covered, self.mix.blur)
        # Negatives pair targets that are adjacent in this order, so that neither gives itself away.
        condition = sum((index + 1) * mask for index, mask in enumerate(conditions.values()))
        keys = (condition * len(SOURCES) + SOURCES.index(kind)) * _MAX_IDENTITY + patch.identity
        return *frames, boxes, drift, ~absent & (occlusion < 0.8), keys

    def _build_batch(
        self, visible: Tensor, thermal: Tensor, boxes: Tensor, drift: Tensor, present: Tensor, keys: Tensor
    ) -> Batch:
        visible, thermal = visible.flatten(0, 1), thermal.flatten(0, 1)
        crops = normalize_contrast(visible, VISIBLE_STD), normalize_contrast(thermal, THERMAL_STD)
        order = keys.argsort()
        picks = torch.randperm(len(keys))[: round(self.mix.negatives * len(keys))]
        searched, other = order[picks], order.roll(1)[picks]
        # A target that was sampled twice is no negative for itself: that example repeats a positive.
        is_same = keys[searched] % (len(SOURCES) * _MAX_IDENTITY) == keys[other] % (
            len(SOURCES) * _MAX_IDENTITY
        )
        other = torch.where(is_same, searched, other)
        views = torch.arange(len(visible))
        search, template = (torch.cat([views, targets * VIEW_COUNT + 1]) for targets in (searched, other))
        return Batch(
            crops[0].round_().byte(),
            crops[1].round_().byte(),
            sample_thumbnails(visible),
            *_assign_templates(boxes, drift, present),
            search,
            template,
            boxes.flatten(0, 1)[search],
            present.flatten()[search] & (search == template),
        )

    def _sample_layout(self, size: Tensor, drift: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Lay out objects of ``size`` as a tracker with the error ``drift`` would.

        Returns:
            Each object's position in each view, the view's units per its unit along each axis, and the
            part of the object that is the target, for :func:`_compute_part_box`.
        """
        count = len(size)
        # People box a face or a rider, not only whole things, so the template must define the edges.
        margins = (
            sample_uniform(-0.15, 0.4, count, 1, 3)
            * sample_bernoulli(0.6, count, 1, 3)
            * sample_bernoulli(self.mix.parts, count, 1, 1)
        )
        sides, top, bottom = margins.unbind(-1)
        part = torch.stack([0 * sides, (top - bottom) / 2, 1 - sides, (1 - top - bottom).clamp(min=0.45)], -1)
        extent = _compute_extent(
            size * part[..., 2:] * drift[..., 2:].exp(), self.area_factor, self.aspect_adaptation
        )
        max_shift = torch.where(sample_bernoulli(0.35, count, VIEW_COUNT, 1), 0.6, 0.22)
        zoom = torch.randn(count, VIEW_COUNT, 1) * torch.where(
            sample_bernoulli(0.2, count, VIEW_COUNT, 1), 0.25, 0.1
        )
        scale = 2 * (zoom + 0.05 * torch.randn(count, VIEW_COUNT, 2)).exp().clamp(0.5, 1.6) / extent
        # The tracker enlarges the crop of a small target.
        enlargement = sample_uniform(1, MAX_CROP_ENLARGEMENT, count, 1, 1)
        scale = scale / torch.where(sample_bernoulli(self.mix.small, count, 1, 1), enlargement, 1.0)
        offset = (part[..., :2] + drift[..., :2] * part[..., 2:]) * size * scale
        return sample_uniform(-1, 1, count, VIEW_COUNT, 2) * max_shift - offset, scale, part

    def _warp_targets(self, kind: str, patch: Patch, absent: Tensor, drift: Tensor) -> tuple[Tensor, Tensor]:
        """Render targets in their own images. An ``absent`` view is replaced by another scene."""
        count = len(absent)
        pixels, size = compositing.synthesize_missing_stream(patch), patch.size.expand(count, VIEW_COUNT, 2)
        changed = sample_bernoulli(0.4, count) & (kind == "clips") & ~patch.real[:, 1]
        pixels[changed, :, :3] = compositing.randomize_colors(pixels[changed, :, :3])
        center, scale, part = self._sample_layout(size, drift)
        scale = scale * (sample_view_jitter(0.1, 0.04, count, 1) * torch.tensor([1.0, -1.0])).exp()
        mirror = sample_sign(0.5, count, 1) * torch.where(
            torch.arange(VIEW_COUNT) == 0, sample_sign(0.2, count, 1), 1.0
        )
        patch_extent = _compute_extent(size, PATCH_AREA_FACTOR, PATCH_ASPECT_ADAPTATION)
        half = scale * patch_extent / 2 * torch.stack([mirror, torch.ones(count, VIEW_COUNT)], -1)
        deformation = (
            None if kind == "clips" else sample_view_jitter(0.02, 0.008, count, 2, KNOT_COUNT, KNOT_COUNT)
        )
        views = compositing.warp_patches(
            pixels,
            Pose(center, half, sample_view_jitter(0.04, 0.02, count)),
            self.side,
            deformation,
            "border",
        )
        boxes = torch.cat([(center + 1) / 2, size * scale / 2], -1)
        if kind == "stills":
            self._replace_backgrounds(views, boxes)
        copied = sample_indices(self.mix.copies, count)
        if len(copied):
            twin = sample_bernoulli(self.mix.twins, len(copied))
            source = torch.where(twin, copied, (copied + 1) % count)
            sprites = compositing.cut_sprite(views[source, 0], boxes[source, 0])
            sprites[twin, :, :3] = compositing.randomize_colors(sprites[twin, :, :3])
            views[copied] = _paste_beside(views[copied], sprites, center[copied], boxes[copied, :, 2:], 1.5)
        swapped = absent[:, -1].nonzero()[:, 0]
        if len(swapped):
            views[swapped, -1] = self._render_backgrounds("scenes", len(swapped))[:, -1]
        return views, _compute_part_box(boxes, part)

    def _replace_backgrounds(self, views: Tensor, boxes: Tensor) -> None:
        """Replace the background of some targets, in place.

        A still's surroundings move with its target, and a network that relies on that sticks to the
        background when a real target walks away from it.
        """
        selected = sample_indices(self.mix.lifted, len(views))
        if len(selected):
            center, size = boxes[selected].split(2, -1)
            kept = torch.cat([center, size * sample_uniform(1.0, 1.6, len(selected), 1, 2)], -1)
            backgrounds = self._render_backgrounds("scenes", len(selected), 2 * center - 1)
            views[selected] = backgrounds.lerp(
                views[selected], compositing.render_box_mask(kept, self.side, 0.06)[:, :, None]
            )

    def _render_backgrounds(self, kind: str, count: int, center: Tensor | None = None) -> Tensor:
        """Render scenes; with the target's ``center``, the last two move with it or nearly."""
        pixels = compositing.synthesize_missing_stream(self.pools[kind].sample(count))
        shift = sample_view_jitter(0.4, 0.0, count, 2)
        if center is not None:
            shift = shift + center + torch.randn(count, VIEW_COUNT, 2) * sample_uniform(0, 0.25, count, 1, 1)
        half = sample_uniform(1.3, 2.2, count, 1, 1) * sample_view_jitter(0.1, 0.05, count, 1).exp()
        half = half * torch.stack([sample_sign(0.5, count, 1), torch.ones(count, 1)], -1)
        return compositing.warp_patches(
            pixels, Pose(shift, half, torch.zeros(count, VIEW_COUNT)), self.side, None, "reflection"
        )

    def _paste_targets(
        self, cutout: Patch, conditions: Conditions, absent: Tensor, drift: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Render cut-out targets on scenes, among distractors."""
        count = len(absent)
        color, mask = cutout.pixels.split([3, 1], 2)
        aspect_ratio = torch.where(
            sample_bernoulli(0.25, count, 1, 1), sample_uniform(1.2, 3.6, count, 1, 1), 0.0
        )
        size = torch.where(
            aspect_ratio > 0, torch.cat([torch.ones_like(aspect_ratio), aspect_ratio], -1), cutout.size
        )
        size = size * sample_view_jitter(0.13, 0.05, count, 2).exp()
        center, scale, part = self._sample_layout(size, drift)
        half = size * scale / 2 / _BOX_GROWTH
        views = self._render_backgrounds("scenes", count, center)
        moved = sample_bernoulli(0.5, count)
        views[moved, 0] = views[:, 0].roll(1, 0)[moved]

        thermal_level = compositing.sample_thermal_levels(count)
        for share in self.mix.distractors:
            selected = sample_indices(share, count)
            if len(selected):
                like = color[selected], mask[selected], thermal_level[selected]
                views[selected] = self._add_distractor(
                    views[selected], center[selected], half[selected], *like
                )

        unseen = torch.stack([conditions["unseen_in_visible"], conditions["unseen_in_thermal"]], -1)
        opacity = torch.where(unseen, sample_uniform(0, 0.15, count, 2), 1.0)
        faint = sample_bernoulli(0.2, count, 2) & ~unseen
        opacity = torch.where(faint, sample_uniform(0.5, 1, count, 2), opacity)[:, None] * ~absent[..., None]
        rotation_factor = torch.where(sample_bernoulli(0.12, count, 1), 4.0, 1.0)
        mirror = torch.ones(count, VIEW_COUNT, 2)
        mirror[:, 0, 0] = sample_sign(0.35, count)
        pose = Pose(center, half * mirror, sample_view_jitter(0.13, 0.06, count) * rotation_factor)
        masks = compositing.paste_sprites(
            views,
            compositing.build_sprite(color, mask, thermal_level, self.mix.settled),
            pose,
            opacity,
            self.mix.deformation,
        )
        return views, _compute_part_box(compositing.compute_mask_box(masks), part)

    def _add_distractor(
        self, views: Tensor, center: Tensor, half: Tensor, color: Tensor, mask: Tensor, thermal_level: Tensor
    ) -> Tensor:
        """Paste a distractor: another object, or the target in other colors; often just as warm."""
        count = len(views)
        other = self.pools["cutouts"].sample(count, aspect_bias=1.5).pixels
        twin = sample_bernoulli(self.mix.twins, count, 1, 1, 1, 1)
        color = torch.where(twin, compositing.randomize_colors(color), other[:, :, :3])
        mask = torch.where(twin, mask, other[:, :, 3:])
        thermal_level = torch.where(
            sample_bernoulli(0.6, count), thermal_level, compositing.sample_thermal_levels(count)
        )
        sprites = compositing.build_sprite(color, mask, thermal_level, self.mix.settled)
        return _paste_beside(views, sprites, center, half, 0.8)

    def _occlude(self, views: Tensor, boxes: Tensor) -> Tensor:
        """Move objects in front of some targets, in place. Return the fraction of each box that they hide."""
        occlusion = torch.zeros(boxes.shape[:2])
        selected = sample_indices(self.mix.occluded, len(views))
        count = len(selected)
        if not count:
            return occlusion
        if "cutouts" in self.pools:
            color, mask = self.pools["cutouts"].sample(count, aspect_bias=1.5).pixels.split([3, 1], 2)
        else:
            color = self.pools["scenes"].sample(count).pixels[:, :, :3]
            color = color[..., :SPRITE_SIZE, :SPRITE_SIZE]
            mask = 255 * compositing.render_box_mask(
                torch.tensor([0.5, 0.5, *[1 / SPRITE_EXTENT] * 2]), SPRITE_SIZE
            )
            mask = mask.expand(count, 1, 1, -1, -1)
        center, half = 2 * boxes[selected, :, :2] - 1, boxes[selected, :, 2:]
        direction = sample_uniform(0, 6.3, count, 1) + sample_view_jitter(1.5, 0.2, count)
        # It is beside the target in the template views, and closes in on it in the last.
        distance = torch.stack(
            [sample_uniform(1.2, 3, count), sample_uniform(1.2, 2.6, count), sample_uniform(0, 1.5, count)], 1
        )
        offset = torch.stack([direction.cos(), direction.sin()], -1) * distance[..., None] * half
        pose = Pose(
            center + offset,
            half * sample_uniform(0.7, 1.6, count, 1, 2),
            sample_view_jitter(0.2, 0.05, count),
        )
        opacity = torch.ones(count, VIEW_COUNT, 2)
        opacity[:, 0] = sample_bernoulli(0.3, count, 1)
        some = views[selected]
        masks = compositing.paste_sprites(
            some,
            compositing.build_sprite(color, mask, compositing.sample_thermal_levels(count)),
            pose,
            opacity,
            0.2,
        )
        views[selected] = some
        inside = compositing.render_box_mask(boxes[selected], self.side)
        occlusion[selected, -1] = ((masks * inside).sum((2, 3)) / inside.sum((2, 3)).clamp(min=1))[:, -1]
        return occlusion


def _compute_extent(size: Tensor, area_factor: float, aspect_adaptation: float) -> Tensor:
    return torch.stack(compute_crop_extent(size[..., 0], size[..., 1], area_factor, aspect_adaptation), -1)


def _compute_part_box(boxes: Tensor, part: Tensor) -> Tensor:
    """Return the box of a ``part``, whose shift and size are fractions of the whole."""
    center, size = boxes.split(2, -1)
    return torch.cat([center + part[..., :2] * size, part[..., 2:] * size], -1)


def _paste_beside(views: Tensor, sprites: Tensor, center: Tensor, half: Tensor, nearest: float) -> Tensor:
    """Paste sprites of about the target's size at least ``nearest`` half sizes from it."""
    count = len(views)
    direction = sample_uniform(0, 6.3, count, 1) + sample_view_jitter(1.5, 0.25, count)
    distance = (sample_uniform(1.0, 3.2, count, 1) + sample_view_jitter(0.3, 0.3, count)).clamp(min=nearest)
    offset = torch.stack([direction.cos(), 0.7 * direction.sin()], -1) * distance[..., None] * half
    half = half * (torch.randn(count, 1, 2) * 0.15 + torch.randn(count, 1, 1) * 0.15).exp()
    half = half * torch.stack([sample_sign(0.5, count, 1), torch.ones(count, 1)], -1)
    opacity = torch.ones(count, VIEW_COUNT, 2)
    opacity[:, 0] = sample_bernoulli(0.5, count, 1)
    pose = Pose(center + offset, half, sample_view_jitter(0.1, 0.05, count))
    compositing.paste_sprites(views, sprites, pose, opacity, deformation=0.25)
    return views


def _assign_templates(boxes: Tensor, drift: Tensor, present: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return the two templates of every view and their boxes. Only the last view can lack the target."""
    count = len(boxes)
    usable = present[:, 2]
    first = torch.tensor([1, 0, 0]).repeat(count, 1)
    recent = torch.stack(
        [
            torch.where(usable & sample_bernoulli(0.4, count), 2, 1),
            torch.where(usable & sample_bernoulli(0.7, count), 2, 0),
            torch.where(sample_bernoulli(0.85, count), 1, 0),
        ],
        1,
    )
    start = VIEW_COUNT * torch.arange(count)[:, None]
    first, recent = (first + start).flatten(), (recent + start).flatten()
    boxes = boxes.flatten(0, 1)
    # Some dynamic templates have left the target, and the static template must overrule them.
    outlier = torch.where(sample_bernoulli(0.06, len(boxes), 1), torch.tensor([0.5, 0.35, 0.15, 0.15]), 0.0)
    noise = sample_uniform(0.01, 0.1, len(boxes), 1) * torch.tensor([0.7, 0.7, 1, 1]) + outlier
    error = (drift.flatten(0, 1)[recent] + torch.randn(len(boxes), 4) * noise) * (first != recent)[:, None]
    center, size = boxes[recent].split(2, 1)
    noisy = torch.cat([center + error[:, :2] * size, size * error[:, 2:].exp()], 1)
    return first, recent, torch.stack([boxes[first], noisy], 1)
