import json

import numpy as np
import pytest

from runtime.errors import UserError
from runtime.rig import ALIGNED, Rig, load_rig, project_points, save_rig

RIG = Rig(np.array([[0.3, 0.01, -9], [-0.01, 0.3, -4], [1e-5, 0, 1]]), (640, 480), (160, 120))


def test_rig_round_trips_with_bom_and_crlf(tmp_path):
    path = tmp_path / "rig.json"
    save_rig(RIG, path)
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    rig = load_rig(path)
    assert rig[1:] == RIG[1:] and np.array_equal(rig.homography, RIG.homography)


def test_aligned_rig_maps_outer_edges_onto_each_other():
    edges = np.array([(-0.5, -0.5), (639.5, 479.5)])
    assert np.allclose(
        project_points(ALIGNED.get_homography((640, 480), (160, 120)), edges), [(-0.5, -0.5), (159.5, 119.5)]
    )


def test_rig_is_rescaled_to_another_resolution():
    point = np.array([(100.0, 50.0)])
    doubled = project_points(RIG.get_homography((1280, 960), (320, 240)), 2 * point + 0.5)
    assert np.allclose(doubled, 2 * project_points(RIG.homography, point) + 0.5)


@pytest.mark.parametrize(
    "change, message",
    [
        ({"format": 2}, "format 2.*upgrade"),
        ({"homography": [[1, 0], [0, 1]]}, "not a rig"),
        ({"homography": [[1, 1, 0], [1, 1, 0], [0, 0, 1]]}, "no inverse"),
        ({"homography": [[float("nan")] * 3] * 3}, "no inverse"),
        ({"thermal_size": [0, 120]}, "0x120"),
        ({"visible_size": None}, "runtime.align"),
    ],
)
def test_invalid_rig_is_rejected(change, message, tmp_path):
    path = tmp_path / "rig.json"
    save_rig(RIG, path)
    path.write_text(json.dumps({**json.loads(path.read_text()), **change}))
    with pytest.raises(UserError, match=message):
        load_rig(path)
