import numpy as np
import pytest

from runtime.alignment.points import fit_points
from runtime.errors import UserError
from runtime.rig import project_points
from tests.runtime.clips import build_lepton_homography, compute_rig_error

SIZES = (640, 480), (160, 120)
VISIBLE = np.array([(120, 80), (560, 90), (550, 380), (130, 370), (300, 200), (420, 300), (200, 260)], float)
SIMILARITY = build_lepton_homography(SIZES[0])


def make_point_pairs(matrix, visible=VISIBLE):
    return np.hstack([visible, project_points(matrix, visible)])


@pytest.mark.parametrize("count", [4, 7])
@pytest.mark.parametrize(
    "change",
    [
        np.eye(3),
        np.diag([1, 0.8, 1]),
        [[-1, 0, 159], [0, 1, 0], [0, 0, 1]],
        [[1, 0, 0], [0, 1, 0], [8e-4, 0, 1]],
    ],
    ids=["plain", "stretched", "mirrored", "keystoned"],
)
def test_exact_points_give_the_exact_rig(change, count):
    fit = fit_points(make_point_pairs(change @ SIMILARITY)[:count], *SIZES)
    assert compute_rig_error(fit.rig, change @ SIMILARITY) < 0.01 and fit.residual < 0.01


def test_noisy_points_do_not_overfit_the_rig():
    random = np.random.RandomState(0)
    fits = [
        fit_points(make_point_pairs(SIMILARITY) + random.normal(0, 0.6, (7, 4)), *SIZES) for _ in range(20)
    ]
    assert np.mean([compute_rig_error(fit.rig, SIMILARITY) for fit in fits]) < 0.7
    assert all(0.2 < fit.residual < 1.5 for fit in fits)


def make_modified_pairs(row, column, value):
    points = make_point_pairs(SIMILARITY)
    points[row, column] = value
    return points


@pytest.mark.parametrize(
    "points, message",
    [
        (make_point_pairs(SIMILARITY)[:3], "too few"),
        (make_point_pairs(SIMILARITY, VISIBLE[:, :1] * (0.9, 0.6)), "collinear"),
        (make_point_pairs(SIMILARITY)[[0, 0, 0, 0]], "coincident"),
        (make_point_pairs(SIMILARITY)[:, [2, 3, 0, 1]], "outside"),
        (make_modified_pairs(2, 0, np.nan), "pair 3"),
        (make_modified_pairs(4, 2, 10), "disagree.*pair 5"),
    ],
)
def test_invalid_points_are_rejected(points, message):
    with pytest.raises(UserError, match=message):
        fit_points(points, *SIZES)


def test_four_points_in_the_wrong_order_are_rejected():
    points = make_point_pairs(SIMILARITY)[:4]
    points[:2, 2:] = points[1::-1, 2:].copy()
    with pytest.raises(UserError, match="disagree"):
        fit_points(points, *SIZES)
