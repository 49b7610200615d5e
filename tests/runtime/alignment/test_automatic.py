import tarfile

import cv2
import numpy as np
import pytest

from runtime.alignment.automatic import fit_frames
from runtime.errors import UserError
from runtime.rig import get_image_size
from runtime.sources import Frame
from runtime.synthetic import render_sequence
from tests.runtime.clips import build_lepton_homography, compute_rig_error, simulate_lepton


def render_pair(seed):
    return next(render_sequence(1, (320, 240), seed))[:2]


@pytest.mark.parametrize("view_fraction, roll", [(0.5, -6), (0.95, 3)])
def test_known_warp_is_recovered_with_inverted_polarity(view_fraction, roll):
    visible, thermal = render_pair(0)
    matrix = build_lepton_homography((320, 240), view_fraction, (-0.02, 0.02), roll)
    assert (
        compute_rig_error(fit_frames([Frame(visible, 255 - simulate_lepton(thermal, matrix))]).rig, matrix)
        < 1
    )


def test_thermal_view_may_be_wider_than_the_visible():
    visible, thermal = render_pair(0)
    fit = fit_frames([Frame(visible[30:210, 20:260], thermal)])
    assert compute_rig_error(fit.rig, np.array([[1, 0, 20], [0, 1, 30], [0, 0, 1]])) < 2


BLANK = np.zeros((240, 320), np.uint8)
TILES = np.kron(np.indices((12, 16)).sum(0) % 2 * 200, np.ones((20, 20))).astype(np.uint8)


@pytest.mark.parametrize(
    "frame",
    [Frame(BLANK, BLANK), Frame(TILES, TILES[40:160, 40:200]), Frame(TILES[:4, :4], TILES)],
    ids=["blank", "repeating", "tiny"],
)
def test_ambiguous_scene_is_rejected(frame):
    with pytest.raises(UserError, match="ambiguous"):
        fit_frames([frame])


def test_real_pairs_are_aligned_or_rejected_and_mismatched_pairs_are_rejected(real_data):
    with tarfile.open(str(real_data / "train/rgbt-scenes.tar")) as archive:
        names = sorted(name for name in archive.getnames() if ".visible." in name)[::20]
        pairs = [
            [cv2.imdecode(np.frombuffer(archive.extractfile(n).read(), np.uint8), 1) for n in name_pair]
            for name_pair in ((name, name.replace(".visible.", ".thermal.")) for name in names)
        ]
    errors = []
    for visible, thermal in pairs:
        matrix = build_lepton_homography(get_image_size(visible), 0.7)
        try:
            errors.append(
                compute_rig_error(fit_frames([Frame(visible, simulate_lepton(thermal, matrix))]).rig, matrix)
            )
        except UserError as error:
            assert "ambiguous" in str(error)
    assert len(errors) > len(pairs) / 2 and max(errors) < 4
    for (visible, _), (_, thermal) in zip(pairs[:4], pairs[5:]):
        with pytest.raises(UserError, match="ambiguous"):
            fit_frames([Frame(visible, thermal)])
