from dataclasses import replace

import numpy as np
import pytest
import torch

from models.serialization import build_network
from runtime.inference.preprocess import VISIBLE_STD
from runtime.inference.preprocess import normalize_contrast as normalize_crop
from training.data.composer import Composer
from training.data.compositing import render_box_mask
from training.data.degradations import normalize_contrast
from training.data.patches import PATCH_SIZE, SPRITE_EXTENT, SPRITE_SIZE, Patch, Pool
from training.recipe import Mix

PLAIN = Mix(conditions={}, distractors=(), copies=0, parts=0, occluded=0, absent=0, blur=0, negatives=0)


def build_pools(device="cpu", identity_count=50):
    """Black scenes, white cut-outs, and clips and stills with a white square target."""
    patch = torch.zeros(1, 4, PATCH_SIZE, PATCH_SIZE, dtype=torch.uint8)
    square = patch.clone()
    square[..., 122:167, 122:167] = 255
    sprite = torch.zeros(1, 4, SPRITE_SIZE, SPRITE_SIZE, dtype=torch.uint8)
    margin = round(SPRITE_SIZE * (1 - 1 / SPRITE_EXTENT) / 2)
    sprite[..., margin:-margin, margin:-margin] = 255
    pools = {}
    kinds = {"scenes": patch, "stills": square, "clips": square.repeat(3, 1, 1, 1), "cutouts": sprite}
    for kind, pixels in kinds.items():
        patch = Patch(pixels, torch.ones(len(pixels), 2), torch.tensor([True, True]))
        patches = Patch(
            *map(torch.stack, zip(*(patch._replace(identity=torch.tensor(i)) for i in range(identity_count))))
        )
        pools[kind] = Pool(patches, identity_count, torch.device(device))
        pools[kind].add(patches)
    return pools


def compose(mix, targets=12, identity_count=50):
    torch.manual_seed(0)
    return Composer(
        build_pools(identity_count=identity_count), mix, 160, build_network("dusiamie").tracking
    ).compose(targets)[0]


@pytest.mark.parametrize("kind", ["clips", "stills", "cutouts"])
def test_boxes_lie_on_the_targets(kind):
    batch = compose(replace(PLAIN, sources={kind: 1}))
    bright = batch.visible.float().mean(1) > batch.visible.amax((1, 2, 3), True)[:, 0] / 2 + 64
    inside = render_box_mask(batch.box, 160).bool()
    ious = (bright & inside).sum((1, 2)) / (bright | inside).sum((1, 2))
    assert ious.median() > 0.7


def test_an_absent_target_is_not_drawn_and_never_remembered():
    batch = compose(replace(PLAIN, sources={"cutouts": 1, "stills": 1}, absent=1))
    assert batch.present.view(-1, 3).tolist() == [[True, True, False]] * 12
    assert batch.present[batch.first].all()
    assert batch.present[batch.recent].all()
    assert batch.thumbnail[~batch.present].max() < 50


def test_a_view_never_remembers_itself():
    batch = compose(Mix())
    assert (torch.stack([batch.first, batch.recent]) != torch.arange(36)).all()
    assert (batch.first // 3 == torch.arange(36) // 3).all()


def test_negatives_pair_a_crop_with_another_targets_template():
    batch = compose(replace(PLAIN, negatives=1), identity_count=200)
    assert len(batch.box) == 36 + 12
    assert (batch.search[36:] // 3 != batch.template[36:] // 3).all()
    assert not batch.present[36:].any()


def test_a_target_sampled_twice_is_not_its_own_negative():
    batch = compose(replace(PLAIN, sources={"clips": 1}, negatives=1), identity_count=1)
    assert batch.present.all()


def test_mirrored_boxes_lie_on_the_mirrored_targets():
    batch = compose(PLAIN)
    mirrored = batch.mirror()
    assert torch.equal(mirrored.thermal, batch.thermal.flip(-1))
    for boxes, original in ((mirrored.box, batch.box), (mirrored.template_boxes, batch.template_boxes)):
        torch.testing.assert_close(
            render_box_mask(boxes, 160, 0.1), render_box_mask(original, 160, 0.1).flip(-1)
        )


def test_batches_made_together_are_whole_and_differ():
    one, other = Composer(build_pools(), Mix(), 160, build_network("dusiamie").tracking).compose(4, 2)
    assert len(one.visible) == len(other.visible) == 12
    assert other.first.max() < 12
    assert not torch.equal(one.box, other.box)


def test_a_missing_camera_is_the_flat_grey_that_the_tracker_feeds():
    batch = compose(replace(PLAIN, conditions={"no_thermal": 1}))
    assert (batch.thermal == 128).all()


@pytest.mark.parametrize("top", [12, 255])
def test_training_stretches_contrast_as_the_tracker_does(top):
    frame = np.random.default_rng(0).integers(0, top, (160, 160, 3), np.uint8)
    expected = normalize_contrast(torch.tensor(frame).permute(2, 0, 1).float(), VISIBLE_STD).permute(1, 2, 0)
    normalize_crop(frame, np.zeros((40, 40, 3), np.uint8), VISIBLE_STD)
    np.testing.assert_allclose(frame, expected, atol=0.51)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
def test_a_batch_is_composed_on_the_gpu():
    with torch.device("cuda"):
        batch = Composer(build_pools("cuda"), Mix(), 160, build_network("dusiamie").tracking).compose(64, 2)[
            1
        ]
    assert all(tensor.is_cuda and tensor.isfinite().all() for tensor in batch)
